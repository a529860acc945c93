package agent

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/sys"
)

var (
	errStandBy   = errors.New("the rank is not free yet")
	errNotNeeded = errors.New("the rank needs nothing from this job")
	errFenced    = errors.New("the attempt is no longer this agent's")
)

// claim makes this agent the rank's owner, and reports whether it did.
func (a *Agent) claim() bool {
	home := a.Run.Home
	for start := home.Now(); ; {
		s, token := a.look(), home.Nonce()
		if a.stopped.Err() != nil && !a.Restarted && !a.Machine.OutlivesAgent() {
			return false
		}
		var mine *record.Attempt
		err := a.persist(a.stopped, "claim the rank", func() error {
			v, err := a.Run.Worker(a.ID).Update(func(w *record.Worker) error { return a.take(s, w, token) })
			if err == nil && v.Value.Last().Live() {
				mine = new(*v.Value.Last())
			}
			return err
		})
		if !errors.Is(err, errStandBy) {
			if err != nil && !errors.Is(err, errNotNeeded) {
				a.Log.WithError(err).Error("cannot claim the rank")
			}
			a.mu.Lock()
			defer a.mu.Unlock()
			a.attempt = mine
			return mine != nil
		}
		// A tick is what asks a rental to hand the rank back.
		if home.Now().Sub(start) < time.Millisecond*100 || home.Now().Sub(s.Watched) > a.Config.Beat() {
			a.watch(s, true)
		}
		if !a.pause(sys.Backoff(home.Now().Sub(start), 100*time.Millisecond)) {
			return false
		}
	}
}

// take is the rule for claims.
func (a *Agent) take(s *record.State, w *record.Worker, token string) error {
	last, now := w.Last(), a.Run.Home.Now()
	switch {
	case last.Live() && last.Token == token:
		return nil // an earlier try at this claim did commit
	case last.Live() && last.Job == a.Job && a.Machine.OutlivesAgent():
		last.Token, last.PID, last.Beat, last.Doubted = token, a.Run.Home.Self.PID, now, time.Time{}
		return nil
	case last.Live() && last.Job == a.Job && a.Restarted:
		last.Finish(now, record.Lost, "its agent was killed")
		a.follow(s, w, token)
		return nil
	case w.In(a.Job) != nil || a.stopped.Err() != nil:
		return errNotNeeded
	case last.Live() && a.Run.Trains(a.ID.Group) && !a.Machine.Remote() && (last.Backend == spec.Vast || last.Backend == spec.SSH):
		return errStandBy
	case last != nil && last.Cause == record.Signalled:
		return errStandBy
	case last != nil && last.Cause == record.Cancelled && last.Life == s.Life:
		return errNotNeeded
	}
	if phase, _ := a.Run.Standing(s, a.ID, w); phase != record.Pending {
		return errNotNeeded
	}
	a.begin(s, w, token)
	return nil
}

// follow begins a new attempt in the place of one that has just ended, if the worker may have
// one. A Slurm job keeps a dead task's GPU, so a retry that went to the queue could wait on its
// own job for ever. A gang starts again together, in a new job.
func (a *Agent) follow(s *record.State, w *record.Worker, token string) {
	phase, _ := a.Run.Standing(s, a.ID, w)
	if phase == record.Pending && a.Run.Spec.Group(a.ID.Group).Gang == "" && a.stopped.Err() == nil {
		a.begin(s, w, token)
	}
}

func (a *Agent) begin(s *record.State, w *record.Worker, token string) {
	job, now := s.Job(a.Job), a.Run.Home.Now()
	attempt := &record.Attempt{
		N: len(w.Attempts) + 1, Life: s.Life, Job: a.Job, Backend: job.Backend, JobID: job.ID, Token: token,
		Host: a.Host, PID: a.Run.Home.Self.PID, GPUs: a.GPUs, Start: now, Beat: now,
	}
	if w.In(a.Job) == nil {
		attempt.Queued, attempt.Booted = job.Created, job.Running
	}
	if s.Rounds != nil {
		attempt.Round = s.Rounds.Committed()
	}
	w.Attempts = append(w.Attempts, attempt)
}

// amend changes this agent's attempt. If that has been ended or taken up by another, the agent halts.
func (a *Agent) amend(change func(*record.Attempt)) error {
	mine := a.current()
	_, err := a.Run.Worker(a.ID).Update(func(w *record.Worker) error {
		if err := a.owns(w, mine); err != nil {
			return err
		}
		change(w.Last())
		return nil
	})
	return err
}

// owns checks a worker's record against the attempt that this agent had when it began to read.
func (a *Agent) owns(w *record.Worker, mine record.Attempt) error {
	if len(w.Attempts) < mine.N {
		return fmt.Errorf("attempt %d: %w", mine.N, syscall.ESTALE)
	}
	recorded := w.Attempts[mine.N-1]
	if recorded.Live() && recorded.Token == mine.Token {
		return nil
	}
	// This agent's own retry ends one attempt and begins the next, under the same token.
	if last := w.Last(); last.Token != mine.Token || !last.Live() {
		a.Log.Debugf("attempt %d is over: %s", mine.N, recorded.Reason)
		a.halt(ending{detach: recorded.Live() && a.Machine.OutlivesAgent()})
	}
	return errFenced
}
