package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

var _ = register(&cli.Command{
	Name: "resume", Category: categoryRun, Usage: "Continue an ended run from where it got to", ArgsUsage: "RUN",
	Description: `Workers that finished and rounds that committed are not run again. Retries start afresh.
The spec is frozen at submit: edits to its file are not read, though edits to your scripts are.
--set changes resources, time, slurm, env, count, retries, the limits of burst and most keys of
federate, for this and later resumes. It refuses a key that cannot change.

Examples:
  fedsub resume digits --wait
  fedsub resume digits --rounds 40
  fedsub resume digits --budget 50
  fedsub resume digits --set resources.memory=32G --set time=4h`,
	Flags: []cli.Flag{
		&cli.StringFlag{Name: "rounds", Usage: "the new total `NUMBER` of rounds", DefaultText: "unchanged"},
		&cli.StringFlag{Name: "budget", Usage: "the new budget in `DOLLARS`, counting what is spent", DefaultText: "unchanged"},
		setFlag(),
		&cli.BoolFlag{Name: "wait", Usage: "follow the run until it ends"},
	},
	Action: func(c *cli.Context) error {
		rounds, err := parsed(c, "rounds", spec.ParseRounds)
		if err != nil {
			return err
		}
		budget, err := parsed(c, "budget", spec.ParseDollars)
		if err != nil {
			return err
		} else if c.IsSet("budget") && budget == 0 {
			return usageError(c, "--budget must be above zero")
		}
		a, runs, err := openRuns(c, 1)
		if err != nil {
			return err
		}
		r := runs[0]
		if err := refuseIfDamaged(a, r); err != nil {
			return err
		}
		// A run that ended with nobody watching has yet to be confirmed gone. Resume says so if this is not enough.
		ctx, cancel := context.WithTimeout(c.Context, time.Minute)
		defer cancel()
		if err := a.Tick(ctx, control.Scope{Runs: []string{r.ID}, Eager: true}); err != nil {
			log.Warn(err)
		}
		_ = a.Drive(ctx, runs, func(s *record.State) bool { return s.Clean || !s.Phase.Ended() })
		runs[0], err = a.ResumeWith(c.Context, r, c.StringSlice("set"), int(rounds), budget)
		if err != nil {
			return err
		}
		fmt.Fprintln(c.App.Writer, r.ID)
		warnOfFinishedStages(runs[0])
		if c.Bool("wait") {
			return follow(c, a, runs, 0)
		}
		if err := a.Tick(c.Context, control.Scope{Runs: []string{r.ID}}); err != nil {
			log.Warn(err)
		}
		return advise(a, runs)
	},
})

// warnOfFinishedStages names the groups after the training that will not see the rounds to come.
func warnOfFinishedStages(r *store.Run) {
	state, err := r.State().Read()
	if err != nil || state.Value.Rounds == nil || state.Value.Rounds.Complete() {
		return
	}
	for _, g := range r.Spec.Groups {
		if slices.Contains(g.After, r.Spec.Federate.Group) && state.Value.Groups[g.Name].Outcome == record.Finished {
			log.Warnf("%s has finished, and does not run again for the new rounds; `fedsub fork` goes on in a new run, with every stage", g.Name)
		}
	}
}
