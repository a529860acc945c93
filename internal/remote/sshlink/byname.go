package sshlink

import (
	"context"
	"fmt"
	"syscall"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// NamedAttempt is an attempt that may be running in a slot of one of the user's own machines.
type NamedAttempt struct {
	Run    string
	Worker record.WorkerID
	N      int
	Host   string
	Slot   int
}

// StopByName ends an attempt's command without its job's record or its ferry, and returns once
// the command is gone. It does nothing to a slot that holds another attempt, or none.
func StopByName(ctx context.Context, conn *transport.Conn, home *store.Home, attempt NamedAttempt, signal syscall.Signal) error {
	order := runner.Order{
		Attempt: runner.Attempt{Slot: SlotDir(home, attempt.Host, attempt.Slot), Name: fmt.Sprint(attempt.Run, ".", attempt.Worker, ".", attempt.N)},
		Task:    executor.Task{Key: runner.KeyClose}, Stop: true, Signal: signal,
	}
	for {
		// The far end waits a few seconds before it answers that the order is still under way.
		var reply runner.Reply
		if err := conn.Call(ctx, runner.MethodDo, order, &reply); err != nil {
			return err
		}
		if reply.Done || reply.Dead {
			return nil
		}
	}
}
