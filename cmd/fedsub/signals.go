package main

import (
	"context"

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

// openApp is app.Open for a command, which a signal can stop while it reads the configuration.
func openApp(c *cli.Context, create bool) (*app.App, error) {
	return unlessInterrupted(c.Context, func() (*app.App, error) { return app.Open(log, create) })
}
