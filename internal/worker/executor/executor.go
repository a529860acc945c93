// Package executor runs one attempt's tasks. An agent neither knows nor cares whether that is on
// its own machine, as here, or at the far end of a ferry.
package executor

import (
	"context"
	"errors"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/worker/command"
)

// Machine is where an agent's commands run.
type Machine interface {
	// Open returns the executor for an attempt. It starts nothing.
	Open(*record.Attempt) Executor
	// OutlivesAgent reports that a command goes on without its agent, and that a later agent of
	// the same job takes the attempt up where it was left.
	OutlivesAgent() bool
	// Remote reports that the machine cannot see the shared filesystem. Its agent is then part of
	// a ferry, which carries the files and ticks for the run.
	Remote() bool
	// Reachable reports that the machine has been heard from lately. While it has not, the agent
	// records no heartbeats. It may be called beside any other method.
	Reachable() bool
}

// Attached gives a Machine the answers of the agent's own host, where a command dies with its agent.
type Attached struct{}

// OutlivesAgent implements Machine.
func (Attached) OutlivesAgent() bool { return false }

// Remote implements Machine.
func (Attached) Remote() bool { return false }

// Reachable implements Machine.
func (Attached) Reachable() bool { return true }

// Executor serves one attempt. Only Warn may be called beside the other methods. Cancelling a
// context with a command.Stop stops the command, and with ErrDetached leaves a remote one running.
type Executor interface {
	// Check makes the machine ready and tests its GPUs. An error that matches none of
	// those below means that the machine is unfit.
	Check(ctx context.Context) error
	// Run does one task. Afterwards the task's Output and Result are in place, if they were written.
	Run(ctx context.Context, task Task) Outcome
	// Warn tells the running command that its time is nearly up.
	Warn()
	// Close ends the command, and fetches what is left to fetch.
	Close(ctx context.Context) error
}

var (
	// ErrDetached means that this process is leaving an attempt that another may take up.
	ErrDetached = errors.New("detached from the attempt")
	// ErrLost means that the machine has lost the attempt, as by a reboot.
	ErrLost = errors.New("the machine lost the worker")
	// ErrSync means that the project's files could not be put on the machine.
	ErrSync = errors.New("`sync` failed")
	// ErrStopped means that the attempt may not go on there, through no fault of the machine.
	ErrStopped = errors.New("the worker must leave the machine")
)

// A Fault is an error that says how the attempt ends, whatever else it matches.
type Fault struct {
	// Cause is record.Failed if the spec is to blame, and record.Unfit if the machine is.
	Cause record.Cause
	Err   error
}

func (f *Fault) Error() string { return f.Err.Error() }
func (f *Fault) Unwrap() error { return f.Err }

// MaxResultBytes is the size of the largest result that a task may write.
const MaxResultBytes = 1 << 20

// Task is one run of a command, or one turn of a resident one.
type Task struct {
	// Key is the same whenever the same work is asked for, so that asking again does not repeat it.
	Key string `json:"key"`
	// Init selects federate.init's command.
	Init bool `json:"init,omitempty"`
	// Scores selects federate.evaluate's command, if the clients have one of their own for that.
	Scores bool              `json:"scores,omitempty"`
	Env    map[string]string `json:"env,omitempty"`
	// State names the folder for FEDSUB_STATE.
	State string `json:"state"`
	// Params, Output and Result are paths, each empty if the task has none.
	Params  string        `json:"params,omitempty"`
	Output  string        `json:"output,omitempty"`
	Result  string        `json:"result,omitempty"`
	Timeout time.Duration `json:"timeout,omitempty"`
	// In and Out are the folders for what a round's task gets and hands in beside its model. In is empty if it gets nothing.
	In  string `json:"in,omitempty"`
	Out string `json:"out,omitempty"`
	// InPlace is set if the client's state must stay on the machine, and so is in neither folder.
	InPlace *InPlace `json:"in_place,omitempty"`
	// Pace, if not zero, is the time that the task has for getting its model and for training.
	Pace time.Duration `json:"pace,omitempty"`
	// Finished means that Params is the run's last model, which the command gets as FEDSUB_MODEL.
	Finished bool `json:"finished,omitempty"`
	// Epoch is that of the rounds when the task was made. It does not travel to a remote machine.
	Epoch int `json:"-"`
	// Confirm is the agent's part of ConfirmOwner. It does not travel to a remote machine.
	Confirm func() `json:"-"`
}

// Shorten takes the time of a transfer from a pace. A tenth is always left, since a task that had
// no time at all would move the model for nothing.
func Shorten(pace, transfer time.Duration) time.Duration { return max(pace-transfer, pace/10) }

// ConfirmOwner returns once the agent knows that it still owns the attempt, or else once the context
// of Run has been cancelled. An executor calls it after its preparations and just before it starts
// the command, because its process may have been frozen meanwhile, and its rank given to another.
func (t Task) ConfirmOwner() {
	if t.Confirm != nil {
		t.Confirm()
	}
}

// Outcome says how a task ended.
type Outcome struct {
	command.Outcome
	TimedOut bool `json:"timed_out,omitempty"`
	// Saved means that a task without Params changed its state folder or its outputs.
	Saved bool `json:"saved,omitempty"`

	// HandedIn means that the task has left files in Out.
	HandedIn bool `json:"handed_in,omitempty"`
	// KeptState means that the task has left a state under InPlace.Next, and LostState that the machine lacked InPlace.Last.
	KeptState bool `json:"kept_state,omitempty"`
	LostState bool `json:"lost_state,omitempty"`

	// Err is set if the task's end is unknown. It is a Fault, or matches ErrLost, ErrStopped or ErrSync.
	Err error `json:"-"`
	// Transfer is zero unless the machine is remote.
	Transfer Transfer `json:"-"`
	// OutOfMemory means that the task failed for lack of memory. It is set only where more can be had.
	OutOfMemory bool `json:"-"`
}

// Transfer is what one task moved over the link to its machine, as measured at the near end.
type Transfer struct {
	// Down is the model's way to the machine, and Up the way home of the output and the result.
	Down, Up Leg
}

// Leg is one direction of a Transfer.
type Leg struct {
	// Bytes crossed the link. They are few if the machine had the model already.
	Bytes int64
	// Time includes encoding and decoding.
	Time time.Duration
}
