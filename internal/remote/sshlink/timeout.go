package sshlink

import (
	"context"
	"errors"
	"time"

	"github.com/fedsub/fedsub/internal/worker/executor"
)

// timedOut reports that timed has ended by its own deadline, and not with its parent.
func timedOut(timed, parent context.Context) bool {
	return timed.Err() != nil && parent.Err() == nil
}

// runWithTimeout fails a step with tooSlow if it takes longer than timeout. Zero is no limit.
func runWithTimeout(ctx context.Context, timeout time.Duration, tooSlow error, step func(context.Context) error) error {
	if timeout == 0 {
		return step(ctx)
	}
	timed, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := step(timed)
	if err != nil && timedOut(timed, ctx) {
		return tooSlow
	}
	return err
}

// withGrace returns a context that ends grace after ctx does. If the ferry is leaving the attempt
// to another, it ends at once.
func withGrace(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		if !detached(ctx) {
			select {
			case <-time.After(grace):
			case <-longer.Done():
			}
		}
		cancel(context.Cause(ctx))
	})
	return longer, func() {
		stop()
		cancel(nil)
	}
}

// detached reports that ctx has ended because the ferry is leaving the attempt to another.
func detached(ctx context.Context) bool {
	return errors.Is(context.Cause(ctx), executor.ErrDetached)
}
