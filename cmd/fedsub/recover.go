package main

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/manage/salvage"
	"github.com/fedsub/fedsub/internal/spec"
)

var _ = register(&cli.Command{
	Name: "recover", Category: categoryRun, Usage: "Start a new run from the newest model of a damaged one", ArgsUsage: "RUN",
	Description: `Stops what is left of the run, finds its newest whole model that is known to have been
committed, and submits the same spec from that model for the rounds that remain. It prints the
new run's id, and says what is carried over and what is not. The old run's files stay.
It also takes a run that has ended and is not damaged, such as one whose copy of fedsub is lost.

Examples:
  fedsub recover digits --dry-run
  fedsub recover digits --wait
  fedsub recover digits-7f3k2 --spec job.yaml`,
	Flags: []cli.Flag{
		&cli.StringFlag{Name: "spec", TakesFile: true, Usage: "the spec's `FILE`, where the run has lost its own copy"},
		&cli.StringFlag{Name: "rounds", Usage: "the total `NUMBER` of rounds of both runs", DefaultText: "the run's"},
		&cli.BoolFlag{Name: "dry-run", Usage: "say which model would be taken, and change nothing"},
		&cli.BoolFlag{Name: "wait", Usage: "follow the new run until it ends"},
	},
	Action: recoverRun,
})

func recoverRun(c *cli.Context) error {
	total, err := parsed(c, "rounds", spec.ParseRounds)
	if err != nil {
		return err
	}
	a, named, unrecorded, err := openEvenDamaged(c, 1)
	if err != nil {
		return err
	}
	id := append(idsOf(named), unrecorded...)[0]
	remains, err := salvage.Examine(a.Home, id, a.Config.Storage)
	if err != nil {
		return err
	}
	if !remains.NeedsStop() && !remains.State.Clean {
		return exitError{exitUsage, fmt.Sprintf("run %s is not damaged, and may still have jobs; `fedsub cancel %[1]s` stops it", id)}
	}
	original, err := specToRecover(c, a, remains)
	if err != nil {
		return err
	}
	if !c.Bool("dry-run") {
		if err := stopDamaged(c, a, remains, syscall.SIGTERM); err != nil {
			return err
		}
	}
	model, passedOver, err := remains.NewestModel(c.Context, a.Weights)
	for _, remark := range passedOver {
		log.Warn(remark)
	}
	if errors.Is(err, salvage.ErrNoModel) {
		return fmt.Errorf("%w; submit the spec again to start afresh", err)
	}
	if err != nil {
		return err
	}
	restart, err := remains.Restart(original, model, int(total))
	if err != nil {
		return exitError{exitUsage, err.Error()}
	}
	runs, err := a.Prepare(c.Context, []spec.Spec{restart.Spec})
	if err != nil {
		return err
	}
	if restart.Submission != "" {
		runs[0].Submission = restart.Submission
	}
	runs[0].PrivacySpent = restart.PrivacySpent
	for _, remark := range restart.Remarks {
		log.Info(remark)
	}
	if c.Bool("dry-run") {
		return nil
	}
	return submitRuns(c, a, runs)
}

// specToRecover returns the spec that --spec names, or else the run's own.
func specToRecover(c *cli.Context, a *app.App, remains *salvage.Remains) (spec.Spec, error) {
	id, found := remains.Run.ID, remains.Run.Spec
	switch {
	case c.IsSet("spec"):
		specs, err := spec.Load(c.String("spec"), spec.Options{Defaults: a.Defaults})
		if err != nil {
			return found, err
		}
		if len(specs) > 1 {
			return found, usageError(c, "%s is a sweep; give a spec with only the values that %s had", c.String("spec"), id)
		}
		found = specs[0]
	case !remains.HasRecord:
		return found, usageError(c, "run %s has lost its spec with its run.json; name the file with --spec", id)
	}
	if found.Federate == nil {
		return found, usageError(c, "the spec has no rounds, so there is no model to recover; `fedsub cancel %s` stops the run and says how to go on", id)
	}
	return found, nil
}
