package sshlink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// order has the runner do a task, and waits for that. Once ctx has ended it asks for a stop
// instead, and waits only as long as that may take.
func (e *attemptExecutor) order(ctx context.Context, task executor.Task) (runner.Reply, error) {
	order := runner.Order{Attempt: e.far, Task: task}
	waiting := ctx
	for {
		reply, err := e.awaitOrder(waiting, order)
		if !errors.Is(err, errWaitEnded) {
			return reply, err
		}
		cause := context.Cause(waiting)
		stopWentUnanswered := order.Stop && !order.Spare
		if detached(waiting) || stopWentUnanswered {
			return runner.Reply{}, cause
		}
		var stop command.Stop
		errors.As(cause, &stop) // Any other cause means a plain stop.
		order.Stop, order.Spare = true, stop.Spare
		if stop.Spare {
			waiting = stop.Until
			continue
		}
		order.Signal = stop.Signal
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(context.WithoutCancel(ctx), e.config.StopGrace.D()+3*time.Second)
		defer cancel()
	}
}

var errWaitEnded = errors.New("the wait ended before the order did")

// awaitOrder repeats an order until the runner has done it. If ctx ends first, it returns errWaitEnded.
func (e *attemptExecutor) awaitOrder(ctx context.Context, order runner.Order) (runner.Reply, error) {
	// The far side holds each call for seconds. This keeps one that does not from causing a busy loop.
	const minCallInterval = 200 * time.Millisecond
	for ctx.Err() == nil {
		call, interrupt := context.WithCancel(ctx)
		e.interruptCall.Store(&interrupt)
		order.Warn = e.warned.Load()
		var reply runner.Reply
		asked := time.Now()
		err := e.connection.call(call, runner.MethodDo, order, &reply)
		interrupted := call.Err() != nil
		interrupt()
		switch {
		case reply.Done:
			return e.acceptReply(order, reply)
		case interrupted:
			continue
		case reply.Dead:
			return reply, fmt.Errorf("%w: its process on %s is gone", executor.ErrLost, e.ferry.Agent.Host)
		case err != nil:
			return reply, fmt.Errorf("%w: %w", executor.ErrLost, err)
		}
		_ = e.run.Home.Clock.Sleep(ctx, minCallInterval-time.Since(asked))
	}
	return runner.Reply{}, errWaitEnded
}

// acceptReply makes the reply to a finished order safe to use.
func (e *attemptExecutor) acceptReply(order runner.Order, reply runner.Reply) (runner.Reply, error) {
	outcome := &reply.Outcome
	// An earlier ferry stopped the command, and could not record that. The command is not to blame.
	stoppedByAnother := outcome.Stopped && !order.Stop && !outcome.TimedOut
	if stoppedByAnother {
		return reply, fmt.Errorf("%w: its command on %s was stopped before fedsub could connect again", executor.ErrLost, e.ferry.Agent.Host)
	}
	outcome.Failure = ferry.Sanitize(outcome.Failure)
	outcome.Versions = sanitizeVersions(outcome.Versions)
	outcome.TimedOut = outcome.TimedOut && order.Task.Timeout > 0
	return reply, nil
}

func sanitizeVersions(versions map[string]string) map[string]string {
	const maxVersions = 16
	safe := map[string]string{}
	for name, version := range versions {
		if len(safe) < maxVersions {
			safe[ferry.Sanitize(name)] = ferry.Sanitize(version)
		}
	}
	return safe
}
