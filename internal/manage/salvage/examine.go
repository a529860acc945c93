// Package salvage is the way out of a run whose records are damaged. It stops the run's jobs and
// processes by their names alone, and finds the model from which a new run can go on.
package salvage

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// stoppingFile is in a run's folder from before its damaged cells are replaced until its jobs are
// confirmed gone. Without it, a stop that was cut short would leave a run that looks whole.
const stoppingFile = "stopping"

// ErrUnrecorded means that a run's folder has no record and has had no job, so that the run is
// being submitted, or its submit was killed.
var ErrUnrecorded = errors.New("the run is not on record")

// Remains is what can still be read of a run.
type Remains struct {
	// Run has only its id, its home and its storage unless HasRecord.
	Run       *store.Run
	HasRecord bool
	// RecordLost means that the record is missing, rather than garbled.
	RecordLost bool
	// State is nil if it is damaged.
	State *record.State
	// Workers has an entry for every worker, which is nil if that one's cell is damaged.
	Workers record.Workers
	// Damage says what is wrong, and is empty for a whole run.
	Damage []string

	stopping, indexed bool
}

// Examine reads what it can of a run. A read that merely fails is an error, and never damage.
// storage is where large files are at present, in case the run's record cannot say.
func Examine(home *store.Home, id, storage string) (*Remains, error) {
	return examine(home, id, storage, true)
}

// ExamineUnlessClean is Examine, but reads no worker of a run that is known to have nothing left.
func ExamineUnlessClean(home *store.Home, id, storage string) (*Remains, error) {
	return examine(home, id, storage, false)
}

func examine(home *store.Home, id, storage string, evenIfClean bool) (*Remains, error) {
	remains := &Remains{}
	if err := remains.readRecord(home, id, storage); err != nil {
		return nil, err
	}
	if err := remains.readState(); err != nil {
		return nil, err
	}
	if !evenIfClean && !remains.NeedsStop() && remains.State.Clean {
		return remains, nil
	}
	if err := remains.readWorkers(); err != nil {
		return nil, err
	}
	return remains, nil
}

func (m *Remains) readRecord(home *store.Home, id, storage string) error {
	r, err := home.RunOrDamage(id)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w: %w", ErrUnrecorded, err)
	}
	if err != nil && !m.noteDamage(err) {
		return err
	}
	m.RecordLost = errors.Is(err, store.ErrRecordLost)
	names, err := home.FS.List(home.Path("runs", id))
	if err != nil {
		return err
	}
	m.stopping = slices.Contains(names, stoppingFile)
	if r != nil {
		m.Run, m.HasRecord = r, true
		return nil
	}
	m.Run = &store.Run{Home: home, Run: record.Run{ID: id}}
	if !slices.Contains(names, "data") {
		m.Run.Config.Storage = storage
	}
	active, err := home.Active()
	m.indexed = len(active[id]) > 0
	return err
}

func (m *Remains) readState() error {
	v, err := m.Run.State().Inspect()
	switch {
	case err == nil && m.fits(v.Value):
		m.State = v.Value
	case err == nil:
		m.Damage = append(m.Damage, m.Run.Path("state")+" is damaged: it is not this run's state")
	case !m.noteDamage(err):
		return err
	}
	return nil
}

// fits reports that a state has all that the run's spec calls for.
func (m *Remains) fits(s *record.State) bool {
	for _, g := range m.Run.Spec.Groups {
		if s.Groups[g.Name] == nil {
			return false
		}
	}
	lacksRounds := m.Run.Spec.Federate != nil && s.Rounds == nil
	return s.Groups != nil && !lacksRounds
}

func (m *Remains) readWorkers() error {
	ids, err := m.workerIDs()
	if err != nil {
		return err
	}
	m.Workers = record.Workers{}
	for _, id := range ids {
		v, err := m.Run.Worker(id).Inspect()
		switch {
		case err == nil:
			m.Workers[id] = v.Value
		case m.noteDamage(err):
			m.Workers[id] = nil
		default:
			return err
		}
	}
	return nil
}

// workerIDs goes by the names of the workers' cells if there is no spec to go by.
func (m *Remains) workerIDs() ([]record.WorkerID, error) {
	if m.HasRecord {
		return m.Run.Workers(), nil
	}
	names, err := m.listPackable("workers")
	var ids []record.WorkerID
	for _, name := range names {
		if group, rank, ok := cutNumber(name); ok {
			ids = append(ids, record.WorkerID{Group: group, Rank: rank})
		}
	}
	return ids, err
}

// cutNumber splits a name such as train.3.
func cutNumber(name string) (before string, n int, ok bool) {
	dot := strings.LastIndexByte(name, '.')
	n, err := strconv.Atoi(name[dot+1:])
	if dot <= 0 || err != nil {
		return "", 0, false
	}
	return name[:dot], n, true
}

// list takes a folder that has been purged for an empty one.
func (m *Remains) list(dir string) ([]string, error) {
	names, err := m.Run.Home.FS.List(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return names, err
}

// listPackable is list for one of the run's folders that gc may have packed.
func (m *Remains) listPackable(folder string) ([]string, error) {
	names, err := m.Run.ListPackable(folder)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, store.ErrDamaged) {
		return m.list(m.Run.Path(folder))
	}
	return names, err
}

// noteDamage reports whether an error is damage, and if so adds it to the list.
func (m *Remains) noteDamage(err error) bool {
	if !errors.Is(err, store.ErrDamaged) {
		return false
	}
	var advised *store.DamageError
	if errors.As(err, &advised) {
		err = advised.Err
	}
	m.Damage = append(m.Damage, err.Error())
	return true
}

// NeedsStop reports that ticks cannot end the run, and that it is not known to have been stopped
// by name. A damaged record is never replaced, so for that the index tells.
func (m *Remains) NeedsStop() bool {
	cellDamaged := m.State == nil || slices.Contains(slices.Collect(maps.Values(m.Workers)), nil)
	if cellDamaged || m.stopping {
		return true
	}
	return !m.HasRecord && (m.indexed || !m.State.Clean)
}

// LostRounds reports that a state was written in the place of a federated run's damaged one, and
// names none of the run's models. A real state's serial is at least 1.
func LostRounds(s *record.State) bool { return s.Rounds != nil && s.Rounds.Serial == 0 }

// Resumable reports whether the run's records still hold all that a resume needs.
func (m *Remains) Resumable() bool { return m.HasRecord && m.State != nil && !LostRounds(m.State) }

// Problem says in one line why the run needs a stop.
func (m *Remains) Problem() string {
	switch len(m.Damage) {
	case 0:
		return fmt.Sprintf("%s was damaged, and its jobs are not all confirmed gone", m.Run.ID)
	case 1:
		return m.Damage[0]
	}
	return fmt.Sprintf("%s, and so are %d more of the run's records", m.Damage[0], len(m.Damage)-1)
}

// NextStep tells the user how to go on from a run that has been stopped.
func (m *Remains) NextStep() string {
	id := m.Run.ID
	switch {
	case m.Resumable():
		return fmt.Sprintf("`fedsub resume %s` continues it", id)
	case m.HasRecord:
		return fmt.Sprintf("`fedsub recover %s` starts a new run from its newest model", id)
	}
	return fmt.Sprintf("if it was training, `fedsub recover %s --spec FILE` starts a new run from its newest model", id)
}

// lastAttempts returns the highest attempt number that each worker's files bear.
func (m *Remains) lastAttempts() (map[string]int, error) {
	logs, logsErr := m.listPackable("logs")
	scratch, scratchErr := m.list(m.Run.Data("work"))
	if err := errors.Join(logsErr, scratchErr); err != nil {
		return nil, err
	}
	last := map[string]int{}
	for _, name := range append(logs, scratch...) {
		if worker, n, ok := cutNumber(strings.TrimSuffix(name, ".log")); ok {
			last[worker] = max(last[worker], n)
		}
	}
	return last, nil
}
