package agent

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys"
)

var (
	errStandBy   = errors.New("the rank is not free yet")
	errNotNeeded = errors.New("the rank needs nothing from this job")
	errNotOwner  = errors.New("the attempt is no longer this agent's")
)

// claim makes this agent the rank's owner, and reports whether it did.
func (a *Agent) claim() bool {
	const shortestPause = 100 * time.Millisecond
	// Even a halted agent must claim an attempt that the agent before it has left live, to end it.
	mayInheritAttempt := a.Restarted || a.Machine.OutlivesAgent()
	start := a.now()
	for {
		s := a.readState()
		token := a.Run.Home.Nonce()
		if a.halted() && !mayInheritAttempt {
			return false
		}
		claimed, err := a.tryClaim(s, token)
		if !errors.Is(err, errStandBy) {
			if err != nil && !errors.Is(err, errNotNeeded) {
				a.Log.WithError(err).Error("cannot claim the rank")
			}
			return claimed
		}
		// Only a tick can free the rank, by asking a remote worker to hand it back or by explaining a signal.
		justArrived := a.since(start) < shortestPause
		if justArrived || a.since(s.Watched) > a.Config.Beat() {
			a.startTick(true)
		}
		if !a.sleep(sys.Backoff(a.since(start), shortestPause)) {
			return false
		}
	}
}

func (a *Agent) tryClaim(s *record.State, token string) (claimed bool, err error) {
	err = a.retry(a.untilHalted, "claim the rank", func() error {
		v, err := a.Run.Worker(a.ID).Update(func(w *record.Worker) error { return a.applyClaim(s, w, token) })
		claimed = err == nil && v.Value.Last().Live()
		if claimed {
			a.setAttempt(*v.Value.Last())
		}
		return err
	})
	return claimed, err
}

func (a *Agent) asClaimant(token string) claimant {
	return claimant{
		run: &a.Run.Run, id: a.ID, job: a.Job, token: token,
		inSlot: a.slot != nil, requeued: a.Requeued, ownRank: a.ownRank(),
		restarted: a.Restarted, halted: a.halted(),
		outlivesAgent: a.Machine.OutlivesAgent(), remote: a.Machine.Remote(),
	}
}

// applyClaim changes the worker's record as the rule for claims says.
func (a *Agent) applyClaim(s *record.State, w *record.Worker, token string) error {
	last := w.Last()
	switch a.asClaimant(token).decide(s, w) {
	case beginAttempt:
		a.appendAttempt(s, w, token)
	case alreadyOwner:
	case takeUpAttempt:
		last.Token, last.PID = token, a.Run.Home.Self.PID
		markAlive(last, a.now())
	case endKilledAttempt:
		last.Finish(a.now(), record.Lost, "its agent was killed")
		a.retryInPlace(s, w, token)
	case beginAgain:
		if last.Live() || last.Cause == record.Signalled {
			last.Finish(a.now(), record.Stopped, "its job was requeued")
		}
		a.appendAttempt(s, w, token)
	case standBy:
		return errStandBy
	case notNeeded:
		return errNotNeeded
	}
	return nil
}

// retryInPlace begins a new attempt after the one that has just ended, if the worker may have one.
func (a *Agent) retryInPlace(s *record.State, w *record.Worker, token string) {
	if a.asClaimant(token).mayRetryInPlace(s, w) {
		a.appendAttempt(s, w, token)
	}
}

func (a *Agent) appendAttempt(s *record.State, w *record.Worker, token string) {
	job, now := s.Job(a.Job), a.now()
	attempt := &record.Attempt{
		N: len(w.Attempts) + 1, Life: s.Life, Job: a.Job, Backend: job.Backend, JobID: job.ID, Token: token,
		Host: a.Host, PID: a.Run.Home.Self.PID, GPUs: a.GPUs, Start: now, Beat: now,
		MemoryMiB: a.Run.MemoryIn(job, a.ID.Group),
	}
	firstInJob := w.In(a.Job) == nil
	if firstInJob {
		attempt.Queued, attempt.Booted = job.Created, job.Running
	}
	if a.slot != nil {
		attempt.ShortOfTime = a.slot.shortOfTime
		if a.ID.Rank != a.slot.ownRank {
			attempt.InPlaceOf = new(a.slot.ownRank)
		}
	}
	if s.Rounds != nil {
		attempt.Round = s.Rounds.Committed()
	}
	w.Attempts = append(w.Attempts, attempt)
}

// changeAttempt changes the record of this agent's attempt. If that has been ended or taken up by
// another, the agent halts and the error is errNotOwner.
func (a *Agent) changeAttempt(change func(*record.Attempt)) error {
	mine := a.currentAttempt()
	_, err := a.Run.Worker(a.ID).Update(func(w *record.Worker) error {
		if err := a.checkOwnership(w, mine); err != nil {
			return err
		}
		change(w.Last())
		return nil
	})
	return err
}

// checkOwnership checks a worker's record against mine, the attempt that this agent had before it
// read that record. It halts the agent if the rank is no longer its own.
func (a *Agent) checkOwnership(w *record.Worker, mine record.Attempt) error {
	if len(w.Attempts) < mine.N {
		return fmt.Errorf("attempt %d: %w", mine.N, syscall.ESTALE)
	}
	recorded := w.Attempts[mine.N-1]
	if liveUnder(recorded, mine.Token) {
		return nil
	}
	// This agent's own retry ends one attempt and begins the next, under the same token.
	retriedInPlace := liveUnder(w.Last(), mine.Token)
	if !retriedInPlace {
		a.Log.Debugf("attempt %d is over: %s", mine.N, recorded.Reason)
		takenUpByAnother := recorded.Live() && a.Machine.OutlivesAgent()
		a.halt(ending{detach: takenUpByAnother})
	}
	return errNotOwner
}

// liveUnder reports that the attempt is live, and belongs to the claim with that token.
func liveUnder(attempt *record.Attempt, token string) bool {
	return attempt.Live() && attempt.Token == token
}
