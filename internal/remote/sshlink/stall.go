package sshlink

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// stalledBelow is 100 kbit/s, in bytes a second. Even files of a few bytes each move faster.
const stalledBelow = 12_500

// A stallWatch judges a transfer by how much it has moved at each look.
type stallWatch struct {
	// moved is how much that was when it last kept up, at the time since.
	moved int64
	since time.Time
}

// look returns for how long the transfer has been stalled.
func (w *stallWatch) look(now time.Time, moved int64, excused bool) time.Duration {
	stalled := now.Sub(w.since)
	// A burst pays for no more than the time before it, and ends a stall only if it pays for all of that.
	if excused || float64(moved-w.moved) >= stalledBelow*stalled.Seconds() {
		*w = stallWatch{moved, now}
		return 0
	}
	return stalled
}

func (e *attemptExecutor) isBilled() bool { return e.ferry.Job().Kind().Billed }

// whileMoving runs a transfer, and counts its bytes on the meter. On a billed machine it gives up once the
// transfer has been stalled for boot_timeout. what is the transfer's activity, such as "syncing".
func (e *attemptExecutor) whileMoving(ctx context.Context, what string, meter *transport.Meter, transfer func(context.Context) error) error {
	if !e.isBilled() {
		return transfer(meter.Counting(ctx))
	}
	limit := e.run.Burst().BootTimeout.D()
	errStalled := fmt.Errorf("%w: it stalled for boot_timeout (%s) while %s", executor.ErrLost, limit, what)
	moving, giveUp := context.WithCancelCause(ctx)
	wait := e.run.Home.Clock.Go(func() {
		if e.awaitStall(moving, what, meter, limit) {
			giveUp(errStalled)
		}
	})
	err := transfer(meter.Counting(moving))
	giveUp(nil)
	wait()
	if err != nil && errors.Is(context.Cause(moving), errStalled) {
		e.connection.close() // Later calls would wait behind the blocks that are on their way.
		return errStalled
	}
	return err
}

// awaitStall reports that the transfer has been stalled for the limit, or returns false when ctx ends.
func (e *attemptExecutor) awaitStall(ctx context.Context, what string, meter *transport.Meter, limit time.Duration) bool {
	const looksInLimit = 16
	watch := stallWatch{since: time.Now()}
	for e.run.Home.Clock.Sleep(ctx, limit/looksInLimit) == nil {
		// A wait for room at this end has a limit of its own, and is not the machine's fault.
		stalled := watch.look(time.Now(), meter.Sent.Load()+meter.Received.Load(), e.waitsForRoom.Load())
		if stalled >= limit {
			return true
		}
		if stalled >= limit/4 {
			e.ferry.Report("%s, which has stalled; the rental is replaced if that lasts for boot_timeout (%s)", what, limit)
		}
	}
	return false
}
