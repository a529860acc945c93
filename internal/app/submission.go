package app

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"

	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// sweepMarker is a file that exists from before a sweep's first run is recorded until its last is.
// It stays if the submit is cut short, even by SIGKILL, so that part of a sweep never passes for all of it.
type sweepMarker struct {
	Runs      int         `json:"runs"`
	Submitter sys.Process `json:"submitter"`
}

func (a *App) markerPath(submission string) string {
	return a.Home.Path(store.SweepMarkers, submission)
}

func (a *App) markSweep(submission string, runs int) error {
	if err := store.MkdirAll(a.Home.FS, a.Home.Path(store.SweepMarkers)); err != nil {
		return err
	}
	data, err := json.Marshal(sweepMarker{Runs: runs, Submitter: a.Home.Self})
	if err != nil {
		return err
	}
	return store.Publish(a.Home.System, a.markerPath(submission), data)
}

func (a *App) unmarkSweep(submission string) {
	if err := a.Home.FS.Remove(a.markerPath(submission)); err != nil {
		a.Log.Warnf("the sweep will be shown as incomplete until this file is removed: %v", err)
	}
}

// IncompleteSweeps returns a warning for each sweep among the runs that was not submitted whole.
func (a *App) IncompleteSweeps(runs []*store.Run) (warnings []string) {
	seen := map[string]bool{}
	for _, r := range runs {
		if len(r.Spec.Sweep) == 0 || seen[r.Submission] {
			continue
		}
		seen[r.Submission] = true
		if warning := a.incompleteSweep(r); warning != "" {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

func (a *App) incompleteSweep(r *store.Run) string {
	data, err := a.Home.FS.ReadFile(a.markerPath(r.Submission))
	if errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	var marker sweepMarker
	if err == nil {
		err = json.Unmarshal(data, &marker)
	}
	switch {
	case err != nil:
		return fmt.Sprintf("cannot tell whether the sweep of %s is complete: %v", r.ID, err)
	case a.Home.Gone(marker.Submitter):
		return fmt.Sprintf("the sweep of %s is incomplete: its submit was cut short before all %d runs were recorded; "+
			"to have them all, stop any that are live with `fedsub cancel %[1]s --sweep` and submit again", r.ID, marker.Runs)
	}
	return fmt.Sprintf("the sweep of %s is incomplete: its submit on %s has not recorded all %d runs, and is still at work or was cut short",
		r.ID, marker.Submitter.Host, marker.Runs)
}
