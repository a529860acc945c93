package agent

import (
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// ending is how an attempt ends.
type ending struct {
	// cause is empty if the attempt is not this agent's to end, so that there is nothing to record.
	cause    record.Cause
	reason   string
	exitCode *int
	// signal is what the command is stopped with. Zero is SIGTERM.
	signal syscall.Signal
	// detach leaves the command running for whoever takes up the attempt.
	detach bool
	// final means that running the command again would not help.
	final bool
	// outOfMemory means that the command failed for lack of memory.
	outOfMemory bool
	// unconfirmed means that the command has exited with 0, and that a signal may yet undo that. See confirm.go.
	unconfirmed bool
}

var jobGone = ending{cause: record.Lost, reason: "its job was taken for gone"}

// lostTo is the ending of an attempt that an error of the filesystem has cut short.
func lostTo(err error) ending { return ending{cause: record.Lost, reason: err.Error()} }

// overriddenBy returns e if halt is nil. Otherwise halt is what ended the attempt, and only the
// command's exit code is kept.
func (e ending) overriddenBy(halt *ending) ending {
	if halt == nil {
		return e
	}
	return ending{cause: halt.cause, reason: halt.reason, signal: halt.signal, detach: halt.detach, exitCode: e.exitCode}
}

// whyUnwanted says why the state has no more use for an agent of that group and job, or returns nil.
// ownJobID, if set, is the id of the job that the agent is really in.
func whyUnwanted(s *record.State, groupName string, jobNumber int, ownJobID string) *ending {
	job, group := s.Job(jobNumber), s.Groups[groupName]
	switch {
	case jobNumber > s.LastJob:
		return nil // this state is stale: it is older than the job
	case group.Outcome == record.Finished:
		return &ending{cause: record.Done, reason: group.Reason}
	case group.Outcome != "":
		return &ending{cause: record.Stopped, reason: group.Reason, signal: syscall.Signal(group.Signal)}
	case job == nil:
		return new(jobGone)
	case job.Halted() && job.Remote != nil && job.Remote.Faulty:
		return &ending{cause: record.Lost, reason: job.Stop}
	case job.Halted():
		return &ending{cause: record.Stopped, reason: job.Stop}
	case ownJobID != "" && job.HasID() && job.ID != ownJobID:
		return &ending{} // the agent is in a duplicate of the job on record
	}
	return nil
}

// endingOfError explains an executor's error. One that package executor does not name gets the
// given cause, and prefix before its text.
func endingOfError(err error, otherwise record.Cause, prefix string) ending {
	fault, isFault := errors.AsType[*executor.Fault](err)
	switch {
	case isFault:
		return ending{cause: fault.Cause, reason: err.Error()}
	case errors.Is(err, executor.ErrLost):
		return ending{cause: record.Lost, reason: err.Error()}
	case errors.Is(err, executor.ErrStopped):
		return ending{cause: record.Stopped, reason: err.Error()}
	case errors.Is(err, executor.ErrSync):
		return ending{cause: record.Failed, reason: err.Error()}
	}
	return ending{cause: otherwise, reason: prefix + err.Error()}
}

// endingOfFailure explains a task that did not succeed. during, such as " in round 3", ends the reason.
func endingOfFailure(outcome executor.Outcome, timeout time.Duration, during string) ending {
	if outcome.Err != nil {
		return endingOfError(outcome.Err, record.Lost, "")
	}
	what := outcome.Failure
	if outcome.TimedOut {
		what = fmt.Sprintf("took longer than federate.timeout (%s)", timeout)
	}
	return ending{cause: record.Failed, reason: "the command " + what + during, exitCode: outcome.ExitCode, outOfMemory: outcome.OutOfMemory}
}

// endingOfSuccess is the ending of a batch command that exited with 0. That stands against most
// halts, but not against SIGTERM, on which a command may exit with 0 before its work is done.
func endingOfSuccess(exitCode *int, halt *ending) ending {
	done := ending{cause: record.Done, exitCode: exitCode}
	if halt == nil {
		return done
	}
	notOurs := halt.cause == ""
	if halt.cause == record.Signalled || notOurs {
		return done.overriddenBy(halt)
	}
	return done
}

func succeeded(outcome executor.Outcome) bool { return outcome.Failure == "" && outcome.Err == nil }
