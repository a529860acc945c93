package main

import (
	"fmt"
	"io"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/store"
)

var _ = register(&cli.Command{
	Name: "logs", Category: categoryLook, Usage: "Show the workers' output", ArgsUsage: "RUN",
	Description: `Shows every attempt, wherever it ran. With several workers each line names its own, as in
main.3, or main.3#2 for a second attempt. Escape sequences are dropped, and a progress bar
shows as it was last drawn.

Examples:
  fedsub logs digits -f
  fedsub logs digits --rank 0 --tail 20
  fedsub logs digits --group evaluate`,
	Flags: []cli.Flag{
		&cli.BoolFlag{Name: "follow", Aliases: []string{"f"}, Usage: "keep printing until the run ends"},
		&cli.IntFlag{Name: "rank", Usage: "only the worker with this `RANK`", DefaultText: "all"},
		&cli.StringFlag{Name: "group", Usage: "only the workers of this `GROUP`"},
		&cli.BoolFlag{Name: "strategy", Usage: "show the output of federate.strategy.command instead"},
		&cli.IntFlag{Name: "attempt", Usage: "only the attempt with this `NUMBER`, from 1", DefaultText: "all"},
		&cli.IntFlag{Name: "tail", Aliases: []string{"n"}, Value: -1, Usage: "start with this `NUMBER` of each worker's last lines", DefaultText: "all"},
	},
	Action: showLogs,
})

func showLogs(c *cli.Context) error {
	if c.IsSet("attempt") && c.Int("attempt") < 1 {
		return usageError(c, "attempts count from 1")
	} else if c.IsSet("tail") && c.Int("tail") < 0 {
		return usageError(c, "--tail cannot be negative")
	}
	_, runs, err := openRuns(c, 1)
	if err != nil {
		return err
	}
	workers, err := chooseWorkers(c, runs[0])
	if err != nil {
		return err
	}
	logs := view.Logs{
		Run: runs[0], Workers: workers, Attempt: c.Int("attempt"), Tail: c.Int("tail"), Follow: c.Bool("follow"), Style: tty.Detect(c.App.Writer),
	}
	out := &noticedWriter{Writer: c.App.Writer}
	if c.Bool("strategy") {
		return showStrategyLog(c, logs)
	}
	found, err := logs.Print(c.Context, out)
	askedForNothing := found && logs.Tail == 0
	switch {
	case err != nil || out.wrote || askedForNothing:
		return err
	case found:
		log.Info("the log is empty" + whyEmpty(runs[0], workers, logs.Attempt))
		return nil
	case c.IsSet("attempt"):
		return usageError(c, "there has been no attempt %d", c.Int("attempt"))
	}
	log.Infof("nothing has started; `fedsub status %s` says why", runs[0].ID)
	return nil
}

func showStrategyLog(c *cli.Context, logs view.Logs) error {
	f := logs.Run.Spec.Federate
	switch {
	case f == nil || !f.HasOwnStrategy():
		return usageError(c, "%s has no federate.strategy.command, so there is no such log", logs.Run.ID)
	case c.IsSet("rank") || c.IsSet("group") || c.IsSet("attempt"):
		return usageError(c, "the strategy has one log for the whole run; leave out --rank, --group and --attempt")
	}
	return logs.PrintStrategy(c.Context, c.App.Writer)
}

// noticedWriter knows whether anything went through it.
type noticedWriter struct {
	io.Writer
	wrote bool
}

func (w *noticedWriter) Write(data []byte) (int, error) {
	w.wrote = w.wrote || len(data) > 0
	return w.Writer.Write(data)
}

// whyEmpty gives the failure, if there is one, of the workers' last or chosen attempt.
func whyEmpty(r *store.Run, workers []record.WorkerID, attempt int) string {
	for _, id := range workers {
		w, err := r.Worker(id).Read()
		if err != nil {
			continue
		}
		for _, a := range slices.Backward(w.Value.Attempts) {
			if (attempt == 0 || a.N == attempt) && a.Phase() == record.Errored {
				return fmt.Sprintf("; %s failed: %s", id, a.Reason)
			}
		}
	}
	return ": the command has printed nothing"
}

// chooseWorkers takes a rank without a group to mean that rank of every group but the evaluator's.
func chooseWorkers(c *cli.Context, r *store.Run) ([]record.WorkerID, error) {
	group := c.String("group")
	if c.IsSet("group") && r.Spec.Group(group) == nil {
		return nil, noSuchGroup(c, r, group)
	}
	highest := 0
	workers := slices.DeleteFunc(r.Workers(), func(id record.WorkerID) bool {
		otherGroup := group != "" && id.Group != group
		unnamedEvaluator := group == "" && c.IsSet("rank") && r.Evaluates(id.Group) // --rank alone never means it
		if otherGroup || unnamedEvaluator {
			return true
		}
		highest = max(highest, id.Rank)
		return c.IsSet("rank") && id.Rank != c.Int("rank")
	})
	if len(workers) == 0 {
		return nil, usageError(c, "there is no rank %d; they go from 0 to %d", c.Int("rank"), highest)
	}
	return workers, nil
}
