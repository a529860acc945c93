package main

import (
	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/control"
)

var _ = register(&cli.Command{
	Name: "tick", Category: categoryRun, Usage: "Drive every active run one step",
	Description: `This is what cron runs. It prints nothing unless something is wrong, and exits at once
if another tick is in mid-pass.

Examples:
  fedsub tick
  fedsub tick --log-level debug`,
	Before: noArguments,
	Action: func(c *cli.Context) error {
		a, err := app.Open(log, false)
		if err != nil {
			return err
		}
		return a.Exclusive(c.Context, control.Scope{})
	},
})
