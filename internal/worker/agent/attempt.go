package agent

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// serve runs one attempt.
func (a *Agent) serve() (end ending) {
	a.look() // the claim may have been decided long ago
	attempt := a.current()
	scratch := a.Run.Scratch(a.ID, attempt.N)
	err := a.persist(a.stopped, "make a scratch folder", func() error { return store.MkdirAll(a.Run.Home.FS, scratch) })
	if err != nil {
		return a.or(ending{cause: record.Lost, reason: err.Error()})
	}
	exec := a.Machine.Open(&attempt)
	a.mu.Lock()
	a.exec, a.closing = exec, false
	a.mu.Unlock()
	switch err := a.watched(nil, exec.Check); {
	case err != nil:
		end = a.or(mishap(err, record.Unfit, fmt.Sprintf("%s failed the GPU check: ", a.Host)))
	case a.Run.Trains(a.ID.Group):
		end = a.train(exec)
	case a.Run.Evaluates(a.ID.Group):
		end = a.evaluate(exec)
	default:
		end = a.batch(exec)
	}
	a.mu.Lock()
	a.closing = true
	a.mu.Unlock()
	// A resident program gets time to end by itself only if it has done all its tasks.
	closing, hurry := context.WithCancelCause(a.stopped)
	if end.cause != record.Done && end.cause != record.Moved && !end.detach {
		hurry(command.Stop{Signal: end.signal})
	}
	if err := exec.Close(closing); err != nil && end.cause == record.Done {
		end = a.or(mishap(err, record.Failed, "its outputs could not be fetched: "))
		end.final = end.cause == record.Failed && a.Run.Batch(a.ID.Group)
	}
	hurry(nil)
	// A ferry that has been replaced without knowing it shares the folder with the next, so finish decides.
	if !end.detach && (!a.Machine.OutlivesAgent() || end.cause == "") {
		_ = a.Run.Home.FS.Remove(scratch)
	}
	return end
}

// or returns why the agent was halted, or else end.
func (a *Agent) or(end ending) ending {
	if halted := a.halting(); halted != nil {
		return ending{halted.cause, halted.reason, end.exitCode, halted.signal, halted.detach, false}
	}
	return end
}

// mishap explains an executor's error.
func mishap(err error, otherwise record.Cause, prefix string) ending {
	switch {
	case errors.Is(err, executor.ErrLost):
		return ending{cause: record.Lost, reason: err.Error()}
	case errors.Is(err, executor.ErrStopped):
		return ending{cause: record.Stopped, reason: err.Error()}
	case errors.Is(err, executor.ErrSync):
		return ending{cause: record.Failed, reason: err.Error()}
	}
	return ending{cause: otherwise, reason: prefix + err.Error()}
}

// finish records the attempt's end. It reports whether the next one has begun in its place.
func (a *Agent) finish(end ending) (again bool) {
	if end.cause == "" {
		return false
	}
	s, mine, home := a.look(), a.current(), a.Run.Home
	if end.cause != record.Done {
		a.Log.Infof("attempt %d ended: %s", mine.N, end.reason)
	}
	// Losing this record could run the command again, so a full disk is waited out.
	patience := context.WithoutCancel(a.stopped)
	if finished := end.cause == record.Done && a.Run.Batch(a.ID.Group); a.stopped.Err() != nil && !finished {
		patience = a.stopped
	}
	var w *record.Worker
	for try := 0; try < 5 && w == nil; try++ {
		err := a.persist(patience, "record the attempt's end", func() error {
			v, err := a.Run.Worker(a.ID).Update(func(w *record.Worker) error {
				if len(w.Attempts) < mine.N {
					return syscall.ESTALE
				}
				if attempt := w.Attempts[mine.N-1]; attempt.Live() && attempt.Token == mine.Token {
					attempt.Finish(home.Now(), end.cause, end.reason)
					attempt.ExitCode, attempt.Progress, attempt.Versions = end.exitCode, attempt.Progress || mine.Progress, mine.Versions
					attempt.Final = end.final
					if end.cause == record.Failed {
						a.follow(s, w, mine.Token)
					}
				}
				return nil
			})
			if err == nil {
				w = v.Value
			}
			return err
		})
		if err != nil {
			a.Log.WithError(err).Error("cannot record the attempt's end")
			_ = home.Clock.Sleep(context.WithoutCancel(patience), 200*time.Millisecond)
		}
	}
	if w == nil {
		return false
	}
	if a.Machine.OutlivesAgent() && !w.Attempts[mine.N-1].Live() {
		_ = home.FS.Remove(a.Run.Scratch(a.ID, mine.N))
	}
	a.free(s)
	last := w.Last()
	if !last.Live() || last.Token != mine.Token {
		return false
	}
	a.mu.Lock()
	a.attempt = new(*last)
	a.mu.Unlock()
	return true
}

// free lets others have the clients of attempts that have ended.
func (a *Agent) free(s *record.State) {
	if a.Run.Trains(a.ID.Group) && (clients.Pooled(&a.Run.Spec) || s.Rounds.Open() == 0) {
		if in, err := round.List(a.Run, s.Rounds); err == nil {
			_ = in.Free() // the next tick tries again
		}
	}
}

// progressed notes that the attempt has delivered something, and with which versions.
func (a *Agent) progressed(versions map[string]string) {
	a.mu.Lock()
	news := !a.attempt.Progress
	a.attempt.Progress, a.attempt.Versions = true, versions
	a.mu.Unlock()
	if news {
		_ = a.amend(func(attempt *record.Attempt) { attempt.Progress, attempt.Versions = true, versions }) // or at its end
	}
}
