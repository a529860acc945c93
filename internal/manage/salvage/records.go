package salvage

import (
	"errors"
	"io/fs"
	"math"
	"strconv"
	"syscall"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

const (
	abortReason   = "its records were damaged, so it was stopped by the names of its jobs"
	attemptReason = "its record was damaged"

	// unseenJobs is added to the highest job number that has left a trace. Agents and sweeps take
	// a job with a higher number than the state's for one that the state does not show yet.
	unseenJobs = 1000
)

// recordAbort gives the run a whole state that says it was aborted. Its agents and ferries then
// leave by themselves, on any host and of any build, and no tick requests another job.
func (m *Remains) recordAbort(signal syscall.Signal) error {
	err := m.Run.Home.FS.Create(m.Run.Path(stoppingFile), nil, 0o600)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if m.State == nil {
		if err := m.replaceState(signal); err != nil {
			return err
		}
	}
	s, err := m.Run.Change(func(s *record.State) error {
		m.abort(s, signal)
		return nil
	})
	if err != nil {
		return err
	}
	m.State = s
	return nil
}

func (m *Remains) abort(s *record.State, signal syscall.Signal) {
	for _, g := range s.Groups {
		if g.Outcome == "" {
			g.Signal = int(signal)
		}
	}
	reason := abortReason
	if m.HasRecord && LostRounds(s) {
		reason += "; " + m.NextStep()
	}
	s.Enter(m.Run.Home.Now(), record.Aborted, reason)
}

// replaceState writes a state that is Clean from the start, since a tick that cleaned up after it
// would delete the models that it does not name.
func (m *Remains) replaceState(signal syscall.Signal) error {
	r := m.Run
	s := &record.State{Clean: true, Host: r.Host, Since: r.Created, Budget: r.Burst().Budget, Groups: map[string]*record.Group{}}
	s.Revision, s.Life = r.Revision, r.Revision.Life()
	for id, w := range m.Workers {
		s.Groups[id.Group] = &record.Group{}
		if w != nil && w.Last() != nil {
			s.Life = max(s.Life, w.Last().Life)
			s.LastJob = max(s.LastJob, w.Last().Job)
		}
	}
	jobs, err := m.listPackable("jobs")
	if err != nil {
		return err
	}
	for _, name := range jobs {
		n, _ := strconv.Atoi(name) // any other name counts as 0
		s.LastJob = max(s.LastJob, n)
	}
	s.LastJob += unseenJobs
	journal, err := m.journal()
	if err != nil {
		return err
	}
	if len(journal) > 0 {
		s.LastEntry = journal[len(journal)-1].N
	}
	if r.Spec.Federate != nil {
		s.Rounds = &record.Rounds{Target: r.Spec.Federate.Rounds}
	} else if !m.HasRecord {
		s.Rounds = &record.Rounds{} // it may be federated, and then its agents expect this
	}
	m.abort(s, signal)
	return unlessDone(r.State().Replace(s))
}

// unlessDone drops the error that says that another process has replaced a cell first.
func unlessDone(err error) error {
	if errors.Is(err, store.ErrConflict) {
		return nil
	}
	return err
}

// recordStopped brings the records into line once nothing of the run is left, and takes the run
// off the index unless ticks are able to finish with it.
func (m *Remains) recordStopped() error {
	if err := m.endAttempts(); err != nil {
		return err
	}
	r := m.Run
	if err := r.RemoveSecrets(math.MaxInt); err != nil { // which life it was in may be lost
		return err
	}
	s, err := r.Change(func(s *record.State) error {
		s.Jobs, s.Troubles, s.Holds, s.Clean = nil, nil, nil, true
		return nil
	})
	if err != nil {
		return err
	}
	m.State = s
	if !m.HasRecord || len(s.Notices) == 0 {
		if err := r.Home.RetireAll(r.ID); err != nil {
			return err
		}
	}
	if err := r.Home.FS.Remove(r.Path(stoppingFile)); err != nil {
		return err
	}
	m.stopping, m.indexed = false, false
	return nil
}

// endAttempts ends the attempts whose agents did not get to, and replaces the damaged cells.
func (m *Remains) endAttempts() error {
	last, err := m.lastAttempts()
	if err != nil {
		return err
	}
	now := m.Run.Home.Now()
	for id, w := range m.Workers {
		if w == nil {
			// The lost attempts keep their numbers, so that a resume writes over none of their logs.
			w = &record.Worker{}
			for n := 1; n <= last[id.String()]; n++ {
				w.Attempts = append(w.Attempts, &record.Attempt{
					N: n, Life: m.State.Life, Start: now, Beat: now, End: now, Cause: record.Stopped, Reason: attemptReason,
				})
			}
			if err := unlessDone(m.Run.Worker(id).Replace(w)); err != nil {
				return err
			}
		}
		v, err := m.Run.Worker(id).Update(func(w *record.Worker) error {
			if a := w.Last(); a != nil && (a.Live() || a.Cause == record.Signalled) {
				a.Finish(now, record.Stopped, abortReason)
			}
			return nil
		})
		if err != nil {
			return err
		}
		m.Workers[id] = v.Value
	}
	return nil
}
