package main

import (
	"fmt"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/go-multierror"
	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/manage/gc"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/spec"
)

var _ = register(&cli.Command{
	Name: "gc", Category: categoryRun, Usage: "Free the disk space of ended runs, and destroy stray rentals", ArgsUsage: "[RUN...]",
	Description: `Removes old models, optimizer state and unused updates, and keeps final and best models,
FEDSUB_STATE and logs. A run that errored or was aborted keeps all that a resume needs, unless
it is named or --older-than is given. A run that has not ended is never touched.
--models and --all need a RUN, --older-than or --yes.

Examples:
  fedsub gc --dry-run
  fedsub gc --models --older-than 30d
  fedsub gc --all digits-7f3k2`,
	Flags: []cli.Flag{
		&cli.BoolFlag{Name: "dry-run", Usage: "say what would go, and change nothing"},
		&cli.StringFlag{Name: "older-than", Usage: "only runs that ended this `DURATION` ago, such as 12h or 30d"},
		&cli.BoolFlag{Name: "models", Usage: "also final and best models, and FEDSUB_STATE"},
		&cli.BoolFlag{Name: "all", Usage: "whole runs, with their logs and records"},
		&cli.BoolFlag{Name: "yes", Usage: "let --models or --all take every ended run"},
	},
	Action: freeSpace,
})

func freeSpace(c *cli.Context) error {
	o, err := gcOptions(c)
	if err != nil {
		return err
	}
	if o.Depth != gc.Spare && o.OlderThan == 0 && !c.Args().Present() && !c.Bool("yes") && !c.Bool("dry-run") {
		return usageError(c, "that would remove the final model of every ended run; name runs, give --older-than, or add --yes (--dry-run shows what would go)")
	}
	var a *app.App
	if c.Args().Present() {
		a, o.Runs, err = openRuns(c, 0)
	} else {
		a, err = openApp(c, false)
	}
	if err != nil {
		return err
	}
	o.Storage = a.Config.Storage
	problems := noProblems()
	if !c.Bool("dry-run") {
		// The tick comes first, as it also confirms that the jobs of ended runs are gone.
		scope := control.Scope{Sweep: true, Eager: true}
		for _, r := range o.Runs {
			scope.Runs = append(scope.Runs, r.ID)
		}
		problems = multierror.Append(problems, a.Tick(c.Context, scope))
	}
	plan, err := gc.Find(a.Home, o)
	problems = multierror.Append(problems, err)
	rows, total := [][]tty.Line{tty.Header("FROM", "SIZE", "WHAT")}, int64(0)
	for _, item := range plan.Items {
		if c.Err() != nil {
			problems = multierror.Append(problems, exitError{exitInterrupted, "interrupted"})
			break
		}
		if !c.Bool("dry-run") {
			if err := item.Free(); err != nil {
				problems = multierror.Append(problems, fmt.Errorf("%s was not freed: %w", item.Owner, err))
				continue
			}
		}
		total += item.Bytes
		rows = append(rows, []tty.Line{
			tty.Bold.Text(item.Owner), tty.Plain.Text(byteSize(item.Bytes)), tty.Join(": ", tty.Plain.Text(item.What), tty.Yellow.Text(item.Loss)),
		})
	}
	for _, remark := range plan.Remarks {
		log.Info(remark)
	}
	style := tty.Detect(c.App.Writer)
	style.Width = 0 // what is lost must never be cut off
	lines := []tty.Line{tty.Plain.Text("nothing to free")}
	if len(rows) > 1 && c.Bool("dry-run") {
		lines = append(style.Table(rows), tty.Plain.Text("would free "+byteSize(total)))
	} else if len(rows) > 1 {
		lines = append(style.Table(rows), tty.Plain.Text("freed "+byteSize(total)))
	}
	return multierror.Append(problems, style.Print(c.App.Writer, lines...)).ErrorOrNil()
}

func gcOptions(c *cli.Context) (o gc.Options, err error) {
	switch {
	case c.Bool("models") && c.Bool("all"):
		return o, usageError(c, "give --models or --all, not both")
	case c.Bool("models"):
		o.Depth = gc.Models
	case c.Bool("all"):
		o.Depth = gc.All
	}
	if !c.IsSet("older-than") {
		return o, nil
	}
	text := c.String("older-than")
	o.OlderThan, err = spec.ParseDuration(text)
	if err != nil {
		return o, usageError(c, "--older-than takes a duration such as 90m, 12h or 30d, not %q", text)
	}
	return o, nil
}

func byteSize(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
