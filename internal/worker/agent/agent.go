// Package agent is what runs for each worker of a job. It claims the rank, keeps its heartbeat,
// runs the command task after task, closes rounds, and records how the attempt ended.
//
// Work shows the steps in order: join.go, claim.go, attempt.go, finish.go and leave.go. An attempt
// is one of batch.go, train.go and evaluate.go, with heartbeat.go running beside it.
// In a slot, slot.go repeats the steps from the claim on for rank after rank.
package agent

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// ErrSignalled is the cause with which to cancel an agent's context on SIGTERM.
var ErrSignalled = errors.New("it was sent SIGTERM")

// Agent serves one worker in one job.
type Agent struct {
	Run    *store.Run
	Config spec.Config
	Job    int
	ID     record.WorkerID
	// JobID, if set, is the id that this job must have. It is recorded if the submitter did not get to.
	JobID string
	// Host and GPUs say where the command runs.
	Host string
	GPUs []string
	// Restarted means that an agent for this worker and job was killed, and its command with it.
	Restarted bool
	// Requeued means that the backend has started this job over, as a script may ask it to.
	Requeued bool

	Machine executor.Machine
	Weights round.Weights
	// OpenStrategy returns an executor for the user's strategy, on the agent's own host. It starts nothing.
	OpenStrategy func(*record.Attempt) (executor.Executor, error)
	// Tick ticks for this run.
	Tick func(ctx context.Context, eager bool) error
	// FreePort finds the port for a gang's rendezvous.
	FreePort func() int
	Log      logrus.FieldLogger

	// untilGone is cancelled once the run has been deleted. It bounds the waits that outlast a halt.
	untilGone context.Context
	// untilHalted is cancelled by halt. Its cause tells the executor how to stop the command.
	untilHalted context.Context
	cancel      context.CancelCauseFunc

	ticking, tidying backgroundWork
	// slot is nil unless the job is one. The agent then changes the rank of its ID as it goes.
	slot *slot
	// finishedModel is the file of the last model, once that has been found to match its checksums.
	finishedModel string
	// longestPause, if set, bounds the pause between two polls of the state after so much idle time.
	longestPause func(idle time.Duration) time.Duration
	// failure is why the last of its workers to fail for good did so.
	failure string

	// mu guards the fields below, which the heartbeat and the state's poller share with Work.
	// suspension belongs to the goroutine that keeps the heartbeat.
	suspension suspension

	mu sync.Mutex
	// state is the newest version of the run's state that has been read.
	state store.Version[record.State]
	// attempt is this agent's own copy of the attempt that it has claimed.
	attempt *record.Attempt
	// ownedAt is the latest time at which the attempt is known to have been this agent's.
	ownedAt time.Time
	exec    executor.Executor
	// haltedBy is why the agent must leave, or nil.
	haltedBy *ending
	// warned means that the command has been told that its time is nearly up.
	warned bool
	// tasksOver means that all that is left of the attempt is to close its executor.
	tasksOver bool
}

// Work serves the worker until the job has no more to do for it. Cancelling ctx with ErrSignalled
// ends the attempt. Any other cause leaves the attempt for another agent to take up.
func (a *Agent) Work(ctx context.Context) {
	// The steps below go by untilHalted and not by ctx, so that an ending can be recorded after a signal.
	a.untilHalted, a.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	defer a.cancel(nil)
	stopListening := a.inBackground(ctx, func(listening context.Context) { a.haltOnCancel(ctx, listening) })
	defer stopListening()
	untilGone, markGone := context.WithCancel(context.WithoutCancel(ctx))
	defer markGone()
	a.untilGone = untilGone
	stopWatching := a.inBackground(untilGone, func(watching context.Context) { a.haltOnDeletion(watching, markGone) })
	defer stopWatching()

	if a.retry(a.untilHalted, "read the filesystem's clock", a.Run.Home.Sync) != nil {
		return
	}
	if !a.join() && !a.mayHaveAttemptToEnd() {
		return
	}
	var end ending
	if a.inSlot() {
		end = a.workSlot()
	} else if a.claim() {
		end = a.runAttempts()
	}
	a.tidying.wait()
	a.ticking.wait()
	if !end.detach && !a.runIsGone() {
		a.leave(end)
	}
}

// haltOnCancel waits for listening to end, and halts the agent if that was because ctx did.
func (a *Agent) haltOnCancel(ctx, listening context.Context) {
	// The simulation lets a goroutine block only in Sleep.
	for a.Run.Home.Clock.Sleep(listening, time.Hour) == nil {
	}
	cause := context.Cause(ctx)
	switch {
	case errors.Is(cause, ErrSignalled):
		a.halt(ending{cause: record.Signalled, reason: cause.Error()})
	case cause != nil:
		a.halt(ending{detach: true})
	}
}

// haltOnDeletion stops the command, and ends every wait, if the run is deleted before ctx ends.
func (a *Agent) haltOnDeletion(ctx context.Context, markGone func()) {
	if a.Run.AwaitGone(ctx) {
		a.Log.Warnf("%s has been deleted, so the worker stops", a.Run.Path())
		a.halt(ending{})
		markGone()
	}
}

func (a *Agent) runIsGone() bool { return a.untilGone.Err() != nil }

// mayHaveAttemptToEnd reports that an agent which came too late to work must still claim the rank,
// because the agent before it may have left a command running.
func (a *Agent) mayHaveAttemptToEnd() bool {
	halt := a.haltReason()
	return a.Machine.OutlivesAgent() && a.cachedState() != nil && halt != nil && !halt.detach
}

// runAttempts runs the claimed attempt and its retries under one heartbeat, and returns how the last ended.
func (a *Agent) runAttempts() ending {
	stopHeartbeat := a.inBackground(a.untilGone, a.keepHeartbeat)
	for {
		end := a.runAttempt()
		if end.detach && a.readState().Job(a.Job) == nil {
			// Nobody takes up the attempt of a job that is gone, and no tick may come to end it.
			end = jobGone
		}
		if end.unconfirmed {
			stopHeartbeat()
			a.confirmInBackground(end.exitCode)
			return end
		}
		retrying := a.finish(end)
		if !retrying {
			stopHeartbeat()
			a.noteFailure(end)
			return end
		}
	}
}

// noteFailure remembers an ending that should show in the backend's record of the job.
func (a *Agent) noteFailure(end ending) {
	continuesInNextJob := !a.Run.Batch(a.ID.Group) || a.group().Checkpoint || a.currentAttempt().ShortOfTime
	ranOutOfTime := end.cause == record.Limit && !continuesInNextJob
	if end.cause == record.Failed || end.cause == record.Unfit || ranOutOfTime {
		a.failure = fmt.Sprintf("%s failed: %s", a.ID, end.reason)
	}
}

// Failure says, after Work, why a worker failed in this job. One that a retry in the same job made good does not count.
func (a *Agent) Failure() string { return a.failure }

// halt makes the agent leave. The first reason stands.
func (a *Agent) halt(end ending) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.haltedBy != nil {
		return
	}
	a.haltedBy = &end
	if end.detach {
		a.cancel(executor.ErrDetached)
	} else {
		a.cancel(command.Stop{Signal: end.signal})
	}
}

// halted reports that the agent must leave.
func (a *Agent) halted() bool { return a.untilHalted.Err() != nil }

// haltReason returns why the agent must leave, or nil.
func (a *Agent) haltReason() *ending {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.haltedBy
}

// unlessHalted returns end, unless the agent has been halted: then that is why the attempt ends.
func (a *Agent) unlessHalted(end ending) ending { return end.overriddenBy(a.haltReason()) }

func (a *Agent) currentAttempt() record.Attempt {
	a.mu.Lock()
	defer a.mu.Unlock()
	return *a.attempt
}

// setAttempt keeps a copy of an attempt that this agent has just put on record.
func (a *Agent) setAttempt(attempt record.Attempt) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.attempt, a.ownedAt = &attempt, attempt.Beat
}

func (a *Agent) group() *spec.Group { return a.Run.Spec.Group(a.ID.Group) }

func (a *Agent) inGang() bool { return a.group().Gang != "" }

// now is the time on the filesystem's clock.
func (a *Agent) now() time.Time { return a.Run.Home.Now() }

func (a *Agent) since(t time.Time) time.Duration { return a.now().Sub(t) }
