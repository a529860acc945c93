package main

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/manage/salvage"
	"github.com/fedsub/fedsub/internal/store"
)

// openEvenDamaged is openRuns for the commands that are the way out of damage. It returns the ids
// of the runs whose run.json is damaged apart from the others.
func openEvenDamaged(c *cli.Context, most int) (a *app.App, runs []*store.Run, unrecorded []string, err error) {
	a, runs, err = openRunsUnless(c, most, func(err error) bool {
		var damage *store.DamageError
		if !errors.As(err, &damage) {
			return false
		}
		if !slices.Contains(unrecorded, damage.Run) {
			unrecorded = append(unrecorded, damage.Run)
		}
		return true
	})
	return a, runs, unrecorded, err
}

func idsOf(runs []*store.Run) []string {
	ids := make([]string, len(runs))
	for i, r := range runs {
		ids[i] = r.ID
	}
	return ids
}

// stopDamaged stops a run by the names of its jobs, if it needs that.
func stopDamaged(c *cli.Context, a *app.App, remains *salvage.Remains, signal syscall.Signal) error {
	if !remains.NeedsStop() {
		return nil
	}
	program, err := app.Executable()
	if err != nil {
		return err
	}
	log.Warnf("%s; stopping the jobs of %s by their names", remains.Problem(), remains.Run.ID)
	stopper := salvage.Stopper{Config: a.Config, Market: a.MarketURL, Program: program, Log: log}
	stopper.Backends, stopper.Absent = a.BackendsFor(remains.Run)
	if err := stopper.Stop(c.Context, remains, signal); err != nil {
		return err
	}
	log.Infof("cancelled %s; its jobs are gone", remains.Run.ID)
	return nil
}

// refuseIfDamaged keeps a run from being resumed on records that cannot carry it.
func refuseIfDamaged(a *app.App, r *store.Run) error {
	remains, err := salvage.Examine(a.Home, r.ID, a.Config.Storage)
	switch {
	case err != nil:
		return err
	case remains.NeedsStop():
		return &store.DamageError{Run: r.ID, Err: errors.New(remains.Problem())}
	case !remains.Resumable():
		return exitError{exitUsage, fmt.Sprintf("run %s has lost its state, so it cannot be resumed; %s", r.ID, remains.NextStep())}
	}
	return nil
}
