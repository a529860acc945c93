package main

import (
	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/show/notify"
	"github.com/fedsub/fedsub/internal/spec"
)

// A tick starts this, detached, when one of a run's notices is due.
var _ = register(&cli.Command{
	Name: "notify", Hidden: true, ArgsUsage: "HOME RUN",
	Action: func(c *cli.Context) error {
		if c.NArg() != 2 {
			return usageError(c, "fedsub starts this command by itself")
		}
		stampLog()
		_, r, err := app.OpenRun(c.Context, log, c.Args().Get(0), c.Args().Get(1), false)
		if err != nil {
			return err
		}
		settings := func() (spec.Notify, error) { return notify.Configured(r) }
		return notify.Sender{Run: r, Log: log, Settings: settings}.Deliver(c.Context)
	},
})
