package main

import (
	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/view"
)

var _ = register(&cli.Command{
	Name: "status", Category: categoryLook, Usage: "Show a run", ArgsUsage: "RUN",
	Flags: []cli.Flag{jsonFlag()},
	Action: func(c *cli.Context) error {
		a, runs, err := openRuns(c, 1)
		if err != nil {
			return err
		}
		a.Confirm(c.Context, runs)
		status, err := view.Read(runs[0])
		if err != nil {
			return err
		}
		return printJSON(c, status)
	},
})
