package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// signalLag is how much sooner than its agent a command may feel a SIGTERM that Slurm sends to both.
const signalLag = 150 * time.Millisecond

// watched does work while it follows the state. The work is stopped if the agent must leave, or
// if moot, which may be nil, says that it is no longer needed.
func (a *Agent) watched(moot func(*record.State) bool, work func(context.Context) error) error {
	home := a.Run.Home
	ctx, cancel := context.WithCancelCause(a.stopped)
	watching, stop := context.WithCancel(a.stopped)
	wait := home.Clock.Go(func() {
		for start := home.Now(); home.Clock.Sleep(watching, sys.Backoff(home.Now().Sub(start), 100*time.Millisecond)) == nil; {
			if s := a.look(); moot != nil && moot(s) {
				if a.Run.Trains(a.ID.Group) && s.Rounds.Complete() {
					a.halt(ending{cause: record.Done, reason: "the last round closed without it"})
				}
				cancel(command.Stop{Spare: true, Until: a.stopped})
			}
		}
	})
	defer wait()
	defer stop()
	defer cancel(nil)
	return work(ctx)
}

func (a *Agent) run(exec executor.Executor, task executor.Task, moot func(*record.State) bool) (outcome executor.Outcome) {
	_ = a.watched(moot, func(ctx context.Context) error {
		outcome = exec.Run(ctx, task)
		return nil
	})
	return outcome
}

// failed explains a task that did not succeed, after a pause: for a signal that is on its way, and
// so that a command which fails at once does not spin.
func (a *Agent) failed(outcome executor.Outcome, during string) ending {
	if outcome.Err != nil {
		return a.or(mishap(outcome.Err, record.Lost, ""))
	}
	end := ending{cause: record.Failed, reason: "the command " + outcome.Failure + during, exitCode: outcome.ExitCode}
	if outcome.TimedOut {
		end.reason = fmt.Sprintf("the command took longer than federate.timeout (%s)%s", a.Run.Spec.Federate.Timeout.D(), during)
	}
	// When one member of a gang ends, the others often fail for that reason alone.
	if a.Run.Spec.Group(a.ID.Group).Gang != "" {
		a.pause(time.Second)
	}
	a.pause(2 * signalLag)
	a.look()
	return a.or(end)
}

// batch runs the command once.
func (a *Agent) batch(exec executor.Executor) ending {
	task := executor.Task{Key: "batch", State: a.ID.String()}
	if a.Run.Spec.Group(a.ID.Group).Gang != "" {
		var err error
		task.Env, err = a.gather()
		if err != nil {
			return a.or(ending{cause: record.Lost, reason: err.Error()})
		}
	}
	if a.stopped.Err() != nil {
		return a.or(ending{})
	}
	outcome := a.run(exec, task, nil)
	a.mu.Lock()
	a.attempt.Progress = outcome.Saved
	warned := a.warned
	a.mu.Unlock()
	switch {
	case warned && outcome.Err == nil:
		// A command that saves its state and exits 0 looks the same as one that has finished.
		return a.or(ending{cause: record.Limit, reason: "its job reached its time limit", exitCode: outcome.ExitCode})
	case outcome.Failure != "" || outcome.Err != nil:
		end := a.failed(outcome, "")
		// A command that fails for lack of room has not failed: it runs again once there is some.
		if full := a.Run.Room(0); full != nil && end.cause == record.Failed && !a.Machine.Remote() {
			end.cause, end.reason = record.Lost, end.reason+", with "+full.Error()
		}
		return end
	}
	a.pause(signalLag)
	if halted := a.halting(); halted != nil && (halted.cause == record.Signalled || halted.cause == "") {
		return a.or(ending{exitCode: outcome.ExitCode})
	}
	return ending{cause: record.Done, exitCode: outcome.ExitCode}
}

// lend gives a task a name of its own for a model, so that clean-up cannot take the file from
// under it. Where hard links do not work, the task gets the model's own path.
func (a *Agent) lend(model *record.Model, dir string) (string, error) {
	path := filepath.Join(dir, "params"+filepath.Ext(model.File))
	switch err := a.Run.Home.FS.Link(a.Run.Models(model.File), path); {
	case err == nil || errors.Is(err, fs.ErrExist):
		return path, nil
	case sys.MaybeStale(err):
		return "", err
	}
	return a.Run.Models(model.File), nil
}

// taskDir makes the folder for one task's files. A ferry that takes up a task finds the same one.
func (a *Agent) taskDir(key string) (string, error) {
	dir := filepath.Join(a.Run.Scratch(a.ID, a.current().N), fmt.Sprintf("%x", xxh3.HashString(key)))
	if err := a.Run.Home.FS.Mkdir(dir, 0o700); !errors.Is(err, fs.ErrExist) {
		return dir, err
	}
	return dir, nil
}

// clear removes a task's folder, unless another ferry is taking the task up.
func (a *Agent) clear(dir string) {
	if halted := a.halting(); dir != "" && (halted == nil || !halted.detach) {
		_ = a.Run.Home.FS.Remove(dir)
	}
}

// trouble tells users of status what holds this agent up, if there is room to.
func (a *Agent) trouble(subject string, err error) {
	text := ""
	if err != nil {
		text = fmt.Sprintf("%s fails on %s, and is tried again: %v", subject, a.Run.Home.Self.Host, err)
		a.Log.Warn(text)
	}
	if s := a.look(); (s.Troubles[subject] == "") != (text == "") {
		_, _ = a.Run.Change(func(s *record.State) error {
			s.Trouble(a.Run.Home.Now(), subject, text)
			return nil
		})
	}
}

// awaitRoom waits until the disk has room for a file of that size.
func (a *Agent) awaitRoom(size int64) {
	const subject = "writing updates"
	for err := a.Run.Room(size); err != nil; err = a.Run.Room(size) {
		a.trouble(subject, err)
		if !a.pause(min(a.Config.Beat(), 5*time.Second)) {
			return
		}
	}
	a.trouble(subject, nil)
}
