package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
)

// unlessInterrupted returns what work returns, or gives up on it as soon as ctx ends. It is for work
// that cannot watch ctx itself, such as parsing, or reading from a pipe. The work goes on until the
// program exits, so it must be harmless to kill at any point.
func unlessInterrupted[T any](ctx context.Context, work func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := work()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, context.Cause(ctx)
	}
}

// withGrace returns a context that ends some time after ctx does.
func withGrace(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return later, func() {
		stop()
		cancel()
	}
}

// catchHangUp keeps a closed terminal or pipe from killing the program, until stop is called.
// SIGHUP ends the context instead, and a write to a closed pipe fails with EPIPE.
func catchHangUp(ctx context.Context) (_ context.Context, stop func()) {
	brokenPipes := make(chan os.Signal, 1)
	signal.Notify(brokenPipes, syscall.SIGPIPE)
	if signal.Ignored(syscall.SIGHUP) { // as under nohup
		return ctx, func() { signal.Stop(brokenPipes) }
	}
	ctx, stopHangUps := signal.NotifyContext(ctx, syscall.SIGHUP)
	return ctx, func() {
		stopHangUps()
		signal.Stop(brokenPipes)
	}
}

// openApp is app.Open for a command, which a signal can stop while it reads the configuration.
func openApp(c *cli.Context, create bool) (*app.App, error) {
	return unlessInterrupted(c.Context, func() (*app.App, error) { return app.Open(log, create) })
}
