package round

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/store"
)

// Source hands out tasks, and collects their reports. It is one listing of a folder: the inbox of a
// round, that of a model's scores, or the buffer of async.
type Source interface {
	// Progress counts the reports that have come, and those that are wanted.
	Progress() (reported, wanted int)
	// Owing lists the clients that are yet to report, ascending.
	Owing() []int
	// OwingRanks lists the ranks that the source waits for, ascending.
	OwingRanks() []int
	// IdleRanks has the ranks that would find no task if they started on a rental now.
	IdleRanks() map[int]bool
	// Contributions returns the reports that wait, but for any that cannot be read.
	Contributions() []record.Contribution
	// Take finds a worker's next task, or nil. After an error it may have taken one, which Held finds.
	Take(Taker) (*Task, error)
	// Held returns the task that an attempt has taken and not yet delivered, or nil.
	Held(Taker) (*Task, error)
	// Awaits reports that a task is one of this source's, and has not been delivered.
	Awaits(*Task) bool
	// Free lets others have the tasks of attempts that have ended.
	Free() error
}

// Taker is an attempt that asks for a task.
type Taker struct {
	Rank, Attempt int
	Place         clients.Place
}

// Open lists where the open round's updates go. The error matches fs.ErrNotExist if that has been retired.
func Open(r *store.Run, rounds *record.Rounds) (Source, error) { return openIntake(r, rounds) }

// Sources lists all that has tasks for trainers, the most urgent first: the scoring of models, and then training.
func Sources(r *store.Run, rounds *record.Rounds) (sources []Source, err error) {
	for _, model := range scoredByClients(r, rounds) {
		scores, err := listScores(r, model)
		if err != nil {
			return nil, err
		}
		sources = append(sources, scores)
	}
	if rounds.Complete() {
		return sources, nil
	}
	training, err := Open(r, rounds)
	return append(sources, training), err
}

// FreeClients is Free for all sources.
func FreeClients(r *store.Run, rounds *record.Rounds) error {
	sources, err := Sources(r, rounds)
	if err != nil {
		return err
	}
	for _, source := range sources {
		err = errors.Join(err, source.Free())
	}
	return err
}

// Task is one client's work on one model.
type Task struct {
	Round, Client int
	Seed          int64
	// Model is what the task begins with. It is nil in round 0.
	Model *record.Model
	// Scores means that the task evaluates Model, which is then that of Round.
	Scores bool
	// Selected are all the round's clients.
	Selected []int
	// OthersOwed means that its source has further clients which the same worker could take.
	OthersOwed bool
	// NextIsReady means that the worker's next task does not wait for anybody.
	NextIsReady bool

	inbox folder
	// name begins the names of the task's records, and filePrefix those of its other files.
	name, filePrefix string
	// emptyKind is the ending of a report that has no file.
	emptyKind string
}

// Key names the task. It is the same for every process that looks.
func (t *Task) Key() string { return t.inbox.Name + "." + t.name + ".task" }

// Obsolete reports that nothing would come of the task any more.
func (t *Task) Obsolete(s *record.State) bool {
	if t.Scores {
		return !slices.ContainsFunc(s.Rounds.Models, func(m *record.Model) bool { return m.File == t.Model.File && m.Unscored })
	}
	return s.Rounds.Inbox != t.inbox.Name || s.Rounds.Complete()
}

// Update is a client's report.
type Update struct {
	record.Contribution
	// File is empty if the client had no samples, or has only scored.
	File    string         `json:"file,omitempty"`
	Digest  weights.Digest `json:"digest,omitzero"`
	Buffers []string       `json:"buffers,omitempty"`
	// Out is the folder with what the task has handed in beside its model, if anything.
	Out       string         `json:"out,omitempty" format:"2"`
	OutDigest weights.Digest `json:"out_digest,omitzero" format:"2"`
	// StateInPlace names the client's next state, if that has stayed on the worker's machine.
	StateInPlace string `json:"state_in_place,omitempty" format:"2"`
	// MayHelp means that its agent has a node of its own to average on.
	MayHelp bool `json:"may_help,omitempty" format:"2"`
}

// Deliver moves a checked update's output, and the folder out, into the inbox, and publishes its
// record. Either path may be empty. If the task has been delivered already, the first report stands.
func (t *Task) Deliver(u *Update, output, out string) error {
	// The names are noted in u, so that a second call, after a failure, carries on where this one was.
	if err := t.moveIn(output, ".update"+filepath.Ext(output), &u.File); err != nil {
		return err
	}
	if err := t.moveIn(out, ".out", &u.Out); err != nil {
		return err
	}
	kind := "done"
	if u.File == "" {
		kind = t.emptyKind
	}
	if err := t.inbox.publish(t.name+"."+kind, u); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (t *Task) moveIn(path, ending string, name *string) error {
	if path == "" || *name != "" {
		return nil
	}
	home := t.inbox.run.Home
	fresh := t.filePrefix + home.Nonce() + ending
	err := home.FS.Rename(path, t.inbox.path(fresh))
	if err == nil {
		*name = fresh
	}
	return err
}
