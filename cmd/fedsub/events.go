package main

import (
	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/show/view"
)

var _ = register(&cli.Command{
	Name: "events", Category: categoryLook, Usage: "Show what has happened in a run, oldest first", ArgsUsage: "RUN",
	Description: `Lists jobs, rounds, scores, waits, troubles, and the start and end of every attempt.

Examples:
  fedsub events digits
  fedsub events digits --json | jq '.[] | select(.kind == "round") | .round.metrics'`,
	Flags: []cli.Flag{jsonFlag()},
	Action: func(c *cli.Context) error {
		_, runs, err := openRuns(c, 1)
		if err != nil {
			return err
		}
		events, err := view.Events(runs[0])
		if err != nil {
			return err
		}
		if c.Bool("json") {
			return printJSON(c, events)
		}
		var lines []tty.Line
		for _, e := range events {
			lines = append(lines, e.Line(""))
		}
		return tty.Detect(c.App.Writer).Print(c.App.Writer, lines...)
	},
})
