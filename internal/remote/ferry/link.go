package ferry

import (
	"context"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// Link is a ferry's way to its machine. Package sshlink has the real one, and the simulation has
// another. Its methods may be called beside each other, and return soon after their context ends.
type Link interface {
	// Hello asks the machine to describe itself. It makes one try, connecting if need be.
	Hello(ctx context.Context) (runner.Hello, error)
	// AwaitConnection returns once there is a connection. It fails only if ctx ends.
	AwaitConnection(ctx context.Context) error
	// Pulse makes one try at showing the machine that its ferry is there. For a rental, lease is
	// how long it may live in all. For other machines it is zero.
	Pulse(ctx context.Context, lease time.Duration) error
	// Contact says when the machine last answered, on this host's clock, and why the last try at
	// connecting failed, if it did.
	Contact() (heard time.Time, trouble error)
	// Traffic is all that this link has moved.
	Traffic() Traffic

	// Open returns the executor for an attempt, which is from now on the current one.
	Open(*record.Attempt) executor.Executor
	// CopyLog brings home what is new in the current attempt's log and usage, if that can be done quickly.
	CopyLog(ctx context.Context)
	// EmptySlot ends and removes whatever is in the job's slot. It gives up after a short while.
	EmptySlot(ctx context.Context)
	// StopCommand stops the current attempt's command, and touches nothing else in the slot, which
	// may be another job's by now. It gives up after a short while.
	StopCommand(ctx context.Context)

	// Close ends the connection, if the link made it.
	Close()
}
