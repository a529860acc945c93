package main

import (
	"errors"
	"fmt"
	"strconv"
	"syscall"

	"github.com/dustin/go-humanize"
	"github.com/hashicorp/go-multierror"
	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/manage/gc"
	"github.com/fedsub/fedsub/internal/manage/salvage"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

var _ = register(&cli.Command{
	Name: "gc", Category: categoryRun, Usage: "Free the disk space of ended runs, and destroy stray rentals", ArgsUsage: "[RUN...]",
	Description: `Removes old models, optimizer state and unused updates, and keeps final and best models,
FEDSUB_STATE and logs. A run that errored or was aborted keeps all that a resume needs, unless
it is named or --older-than is given. A run that has not ended is never touched, unless its
records are damaged: then its jobs are stopped, and its models stay until it is named.
--models and --all need a RUN, --older-than or --yes.

A run with many files has its workers' records and its logs packed into one, which every command
still reads. A resume unpacks it, as does --unpack.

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
		&cli.BoolFlag{Name: "unpack", Usage: "free nothing, and give packed runs their log files again"},
	},
	Action: freeSpace,
})

func freeSpace(c *cli.Context) error {
	if c.Bool("unpack") {
		return unpack(c)
	}
	o, err := gcOptions(c)
	if err != nil {
		return err
	}
	if o.Depth != gc.Spare && o.OlderThan == 0 && !c.Args().Present() && !c.Bool("yes") && !c.Bool("dry-run") {
		return usageError(c, "that would remove the final model of every ended run; name runs, give --older-than, or add --yes (--dry-run shows what would go)")
	}
	a, named, err := openForGC(c)
	if err != nil {
		return err
	}
	o.Runs, o.Storage = named, a.Config.Storage
	problems := noProblems()
	if !c.Bool("dry-run") {
		problems = multierror.Append(problems, stopWhatIsLeft(c, a, named))
	}
	plan, err := gc.Find(c.Context, a.Home, o)
	problems = multierror.Append(problems, err)
	rows, total := [][]tty.Line{tty.Header("FROM", "SIZE", "FILES", "WHAT")}, gc.Size{}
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
		total.Bytes += item.Bytes
		total.Files += item.Files
		rows = append(rows, []tty.Line{
			tty.Bold.Text(item.Owner), tty.Plain.Text(byteSize(item.Bytes)), tty.Plain.Text(strconv.Itoa(item.Files)),
			tty.Join(": ", tty.Plain.Text(item.What), tty.Yellow.Text(item.Loss)),
		})
	}
	for _, remark := range plan.Remarks {
		log.Info(remark)
	}
	style := tty.Detect(c.App.Writer)
	style.Width = 0 // what is lost must never be cut off
	lines := []tty.Line{tty.Plain.Text("nothing to free")}
	if len(rows) > 1 && c.Bool("dry-run") {
		lines = append(style.Table(rows), tty.Plain.Text("would free "+sizeText(total)))
	} else if len(rows) > 1 {
		lines = append(style.Table(rows), tty.Plain.Text("freed "+sizeText(total)))
	}
	return multierror.Append(problems, style.Print(c.App.Writer, lines...)).ErrorOrNil()
}

func unpack(c *cli.Context) error {
	for _, other := range []string{"dry-run", "older-than", "models", "all", "yes"} {
		if c.IsSet(other) {
			return usageError(c, "give --unpack or --%s, not both", other)
		}
	}
	if !c.Args().Present() {
		return usageError(c, "--unpack needs a RUN")
	}
	a, ids, err := openForGC(c)
	if err != nil {
		return err
	}
	problems := noProblems()
	for _, id := range ids {
		if err := gc.Unpack(c.Context, a.Home, id); err != nil {
			problems = multierror.Append(problems, fmt.Errorf("%s was not unpacked: %w", id, err))
		}
	}
	return problems.ErrorOrNil()
}

// remarkIfPacked explains why the paths of a run's logs lead nowhere.
func remarkIfPacked(r *store.Run) {
	if packed, _ := r.Packed(); packed {
		log.Infof("the logs are packed: `fedsub logs` reads them, and `fedsub gc --unpack %s` makes them files again", r.ID)
	}
}

// openForGC returns the ids of the runs that the arguments name, if there are any.
func openForGC(c *cli.Context) (*app.App, []string, error) {
	if !c.Args().Present() {
		a, err := openApp(c, false)
		return a, nil, err
	}
	a, runs, unrecorded, err := openEvenDamaged(c, 0)
	return a, append(idsOf(runs), unrecorded...), err
}

// stopWhatIsLeft stops the damaged runs, and then ticks, which confirms that the jobs of ended
// runs are gone and destroys stray rentals. With no run named it takes them all.
func stopWhatIsLeft(c *cli.Context, a *app.App, named []string) error {
	var problems []error
	ids := named
	scope := control.Scope{Sweep: true, Eager: true, Runs: []string{}}
	if len(named) == 0 {
		ids, _ = a.Home.Runs() // gc.Find reports a failure
	}
	for _, id := range ids {
		remains, err := salvage.ExamineUnlessClean(a.Home, id, a.Config.Storage)
		if err != nil {
			continue // gc.Find reports this too
		}
		problems = append(problems, stopDamaged(c, a, remains, syscall.SIGTERM))
		if remains.HasRecord {
			scope.Runs = append(scope.Runs, id)
		}
	}
	if len(named) == 0 {
		scope.Runs = nil // every active run
	}
	return errors.Join(append(problems, a.Tick(c.Context, scope))...)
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

func sizeText(size gc.Size) string {
	return byteSize(size.Bytes) + " and " + view.Count(size.Files, "file")
}
