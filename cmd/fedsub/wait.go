package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/store"
)

var _ = register(&cli.Command{
	Name: "wait", Category: categoryRun, Usage: "Drive runs and show their progress until they end", ArgsUsage: "RUN...",
	Description: `Exits 0 if all finished, 3 if one errored, 4 if one was aborted, and 5 after --timeout.
Ctrl-C leaves the runs going.

Examples:
  fedsub wait digits
  fedsub wait $(fedsub submit sweep.yaml) --timeout 2h`,
	Flags: []cli.Flag{&cli.DurationFlag{Name: "timeout", Usage: "give up after this `DURATION`, such as 90s or 2h", DefaultText: "never"}},
	Action: func(c *cli.Context) error {
		a, runs, err := openRuns(c, 0)
		if err != nil {
			return err
		}
		return follow(c, a, runs, c.Duration("timeout"))
	},
})

// follow drives runs until nothing is left of them, and turns their endings into an exit code.
func follow(c *cli.Context, a *app.App, runs []*store.Run, timeout time.Duration) error {
	ctx := c.Context
	if timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	switch err := a.Drive(ctx, runs, app.Clean); {
	case errors.Is(err, context.DeadlineExceeded):
		return exitError{exitTimeout, fmt.Sprintf("still not done after %s; the run goes on", timeout)}
	case c.Context.Err() != nil:
		return exitError{exitInterrupted, "the run goes on; `fedsub cancel` stops it"}
	case err != nil:
		return err
	}
	code := 0
	for _, r := range runs {
		v, err := r.State().Read()
		if err != nil {
			return err
		}
		log.Infof("%s %s: %s", r.ID, v.Value.Phase, v.Value.Reason)
		if v.Value.Phase == store.Errored {
			code = exitErrored
		} else if v.Value.Phase == store.Aborted && code == 0 {
			code = exitAborted
		}
	}
	if code != 0 {
		return exitError{code: code}
	}
	return nil
}
