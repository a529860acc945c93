package main

import (
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/store"
)

func sweepFlag() cli.Flag {
	return &cli.BoolFlag{Name: "sweep", Usage: "take every run of the same sweep too"}
}

// openSweeps is openRuns with the rest of each run's sweep under --sweep. Without that, it warns
// of those that are left out and have not ended.
func openSweeps(c *cli.Context) (*app.App, []*store.Run, error) {
	a, runs, err := openRuns(c, 0)
	if err != nil {
		return nil, nil, err
	}
	runs, err = withSweeps(c, a.Home, runs)
	return a, runs, err
}

func withSweeps(c *cli.Context, home *store.Home, runs []*store.Run) ([]*store.Run, error) {
	others, err := restOfSweeps(home, runs)
	if c.Bool("sweep") {
		return append(runs, others...), err
	}
	others = slices.DeleteFunc(others, func(r *store.Run) bool {
		v, err := r.State().Read()
		return err == nil && v.Value.Phase.Ended()
	})
	if len(others) > 0 {
		log.Warnf("this leaves out %s of the same sweep; add --sweep for all of it", view.Count(len(others), "live run"))
	}
	return runs, nil
}

func warnOfIncompleteSweeps(a *app.App, runs []*store.Run) {
	for _, warning := range a.IncompleteSweeps(runs) {
		log.Warn(warning)
	}
}

// restOfSweeps returns the other runs that were submitted with these.
func restOfSweeps(home *store.Home, runs []*store.Run) ([]*store.Run, error) {
	others, unread, err := view.RestOfSweeps(home, runs)
	for _, problem := range unread {
		log.Warn(problem)
	}
	return others, err
}
