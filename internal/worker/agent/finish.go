package agent

import (
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/round/clients"
)

// finish records the attempt's end and removes its scratch folder. It reports whether a retry has
// begun in its place.
func (a *Agent) finish(end ending) (retrying bool) {
	if end.detach {
		return false
	}
	mine := a.currentAttempt()
	var recorded *record.Worker
	if end.cause != "" {
		recorded = a.recordEnd(a.readState(), a.ID, mine, end)
	}
	// An attempt that is still live on record may be, or come to be, another agent's, and the folder with it.
	endedByAnother := end.cause == ""
	endedOnRecord := recorded != nil && !recorded.Attempts[mine.N-1].Live()
	if endedByAnother || endedOnRecord || !a.Machine.OutlivesAgent() {
		_ = a.Run.Home.FS.Remove(a.scratch())
	}
	if recorded == nil {
		return false
	}
	a.freeClients(a.cachedState())
	if !liveUnder(recorded.Last(), mine.Token) {
		return false
	}
	a.setAttempt(*recorded.Last())
	return true
}

// recordEnd returns the worker's record after the change, or nil if that could not be made.
func (a *Agent) recordEnd(s *record.State, id record.WorkerID, mine record.Attempt, end ending) *record.Worker {
	if end.cause != record.Done {
		a.Log.WithField("worker", id.String()).Infof("attempt %d ended: %s", mine.N, end.reason)
	}
	// Losing this record could run the command again, so a full disk is waited out. An agent that
	// has been halted waits only to record a finished batch command.
	ctx := a.untilGone
	finishedBatch := end.cause == record.Done && a.Run.Batch(id.Group)
	if a.halted() && !finishedBatch {
		ctx = a.untilHalted
	}
	const tries = 5
	for range tries {
		var recorded *record.Worker
		err := a.retry(ctx, "record the attempt's end", func() error {
			v, err := a.Run.Worker(id).Update(func(w *record.Worker) error { return a.applyEnd(s, w, mine, end) })
			recorded = v.Value
			return err
		})
		if err == nil {
			return recorded
		}
		a.Log.WithError(err).Error("cannot record the attempt's end")
		if a.Run.Home.Clock.Sleep(a.untilGone, 200*time.Millisecond) != nil {
			break
		}
	}
	return nil
}

// applyEnd ends the attempt in the worker's record, unless another has ended it or taken it up.
func (a *Agent) applyEnd(s *record.State, w *record.Worker, mine record.Attempt, end ending) error {
	if len(w.Attempts) < mine.N {
		return syscall.ESTALE
	}
	attempt := w.Attempts[mine.N-1]
	if !liveUnder(attempt, mine.Token) {
		return nil
	}
	attempt.Finish(a.now(), end.cause, end.reason)
	attempt.ExitCode, attempt.Final = end.exitCode, end.final
	attempt.Progress = attempt.Progress || mine.Progress
	attempt.Versions, attempt.Effort = mine.Versions, mine.Effort
	if end.cause == record.Failed {
		if end.outOfMemory {
			attempt.NoteOutOfMemory()
		}
		a.retryInPlace(s, w, mine.Token)
	}
	return nil
}

// freeClients lets other workers have the clients that ended attempts had taken. If that fails,
// the next tick does it.
func (a *Agent) freeClients(s *record.State) {
	if !a.Run.Trains(a.ID.Group) {
		return
	}
	clientsAreTaken := clients.Pooled(&a.Run.Spec) || s.Rounds.Open() == 0
	if !clientsAreTaken {
		return
	}
	_ = round.FreeClients(a.Run, s.Rounds)
}
