package sshlink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"time"

	"github.com/fedsub/fedsub/internal/remote/courier"
	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// Run implements executor.Executor. It sends the model, runs the task, and fetches the task's files.
func (e *attemptExecutor) Run(ctx context.Context, task executor.Task) executor.Outcome {
	defer e.ferry.Report(ferry.Idle)
	outcome := e.runTask(ctx, task)
	failure := outcome.Err
	if failure == nil && outcome.Failure != "" {
		failure = errors.New("the command " + outcome.Failure)
	}
	if failure != nil && !outcome.Stopped {
		modelSize, _, _ := executor.SizeOf(task.Params) // A task without a model needs no room for an update.
		outcome.Err = cmp.Or(e.blameFullDisk(ctx, failure, max(modelSize, 0)), outcome.Err)
	}
	return outcome
}

func (e *attemptExecutor) runTask(ctx context.Context, task executor.Task) executor.Outcome {
	farTask := e.withFarPaths(task)

	var down, up transport.Meter
	start := time.Now()
	err := e.sendTaskFiles(ctx, task, farTask, &down)
	transfer := executor.Transfer{Down: executor.Leg{Bytes: down.Sent.Load(), Time: time.Since(start)}}
	farTask.Pace = executor.Shorten(task.Pace, transfer.Down.Time)

	task.ConfirmOwner()
	running, cancel := e.withBackupTimeout(ctx, task)
	defer cancel()
	var reply runner.Reply
	if err == nil {
		e.ferry.Report("running")
		reply, err = e.order(running, farTask)
	}

	start = time.Now()
	outcome := reply.Outcome
	if err == nil && outcome.Failure == "" {
		err = e.moveModel(ctx, task, "uploading", &up, func(ctx context.Context) (err error) {
			outcome.Failure, err = e.pullTaskFiles(ctx, task, farTask, reply)
			return err
		})
	} else if err == nil && !outcome.Stopped {
		outcome.Failure += e.adviseSync(ctx, e.commandOf(task))
	}
	transfer.Up = executor.Leg{Bytes: up.Received.Load(), Time: time.Since(start)}
	outcome.Transfer = transfer

	cutShort := running.Err() != nil && (err != nil || outcome.Stopped)
	switch {
	case cutShort:
		outcome.Stopped = true
		outcome.TimedOut = timedOut(running, ctx)
		outcome.Failure = "was stopped"
	case errors.Is(err, executor.ErrStopped) || errors.Is(err, executor.ErrLost) || errors.Is(err, executor.ErrSync):
		outcome.Err = err
	case err != nil:
		outcome.Err = fmt.Errorf("%w: %w", executor.ErrLost, err)
	}
	return outcome
}

// sendTaskFiles gives the machine all that a task needs. The meter leaves out shards, which travel only once.
func (e *attemptExecutor) sendTaskFiles(ctx context.Context, task, farTask executor.Task, meter *transport.Meter) error {
	if err := e.syncShards(ctx, task); err != nil {
		return err
	}
	return e.moveModel(ctx, task, "syncing the model", meter, func(ctx context.Context) error {
		model := courier.Model{Local: task.Params, Far: farTask.Params, Trained: task.Output != "", Epoch: task.Epoch}
		if err := e.courier.Send(ctx, model); err != nil {
			return err
		}
		return e.pushInputs(ctx, task.In, farTask.In)
	})
}

// withFarPaths returns the task as the runner must see it.
func (e *attemptExecutor) withFarPaths(task executor.Task) executor.Task {
	dir := e.far.OrderDir(task.Key)
	if task.Params != "" {
		task.Params = path.Join(e.far.Slot, "params"+filepath.Ext(task.Params))
	}
	if task.Output != "" {
		task.Output = path.Join(dir, filepath.Base(task.Output))
	}
	for _, local := range []*string{&task.Result, &task.In, &task.Out} {
		if *local != "" {
			*local = path.Join(dir, filepath.Base(*local))
		}
	}
	return task
}

// moveModel bounds a transfer. A machine that answers its pulses and barely moves a file
// would otherwise hold up the round, and bill, for ever.
func (e *attemptExecutor) moveModel(ctx context.Context, task executor.Task, what string, meter *transport.Meter, transfer func(context.Context) error) error {
	tooSlow := fmt.Errorf("moving the model took longer than federate.timeout (%s)", task.Timeout)
	return runWithTimeout(ctx, task.Timeout, tooSlow, func(ctx context.Context) error { return e.whileMoving(ctx, what, meter, transfer) })
}

// withBackupTimeout ends a while after the task's timeout, which the far side keeps unless it is
// hostile or frozen.
func (e *attemptExecutor) withBackupTimeout(ctx context.Context, task executor.Task) (context.Context, context.CancelFunc) {
	if task.Timeout <= 0 {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, task.Timeout+e.config.StopGrace.D()+e.config.HeartbeatTimeout.D())
}

func (e *attemptExecutor) commandOf(task executor.Task) spec.Command {
	if task.Init && !e.run.Spec.Federate.Init.Command.IsZero() {
		return e.run.Spec.Federate.Init.Command
	}
	if task.Scores && !e.run.Spec.Federate.Evaluate.Command.IsZero() {
		return e.run.Spec.Federate.Evaluate.Command
	}
	return e.group.Command
}
