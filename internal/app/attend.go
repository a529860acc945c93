package app

import (
	"context"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// NeedsTicks says what about a run its own agents cannot see to, or nothing if they can do it all.
func (a *App) NeedsTicks(r *store.Run, s *store.State) string {
	switch {
	case s.Phase.Ended():
		return ""
	case slices.Contains(r.Burst().To, spec.Vast):
		return "nothing is there to rent machines for this run, or to restart a ferry that dies and destroy its rental"
	case r.Spec.Burst != nil:
		return "this run uses other hosts"
	case slices.ContainsFunc(s.Jobs, func(job *store.Job) bool { return job.ID == "" || !job.Released }):
		return "a job's submission is not settled yet"
	case slices.ContainsFunc(s.Wants, func(want *store.Want) bool { return want.Backend != spec.Local }):
		id := store.WorkerID{Group: s.Wants[0].Parts[0].Group, Rank: s.Wants[0].Parts[0].Ranks[0]}
		return "some workers wait in fedsub's own queue (" + r.Waiting(s, id, &store.Worker{}) + ")"
	case r.Spec.QueueTimeout > 0 && r.Spec.Backend == spec.Slurm:
		return "the run has a queue_timeout"
	case slices.ContainsFunc(s.Jobs, func(job *store.Job) bool { return job.Pinned }):
		return "a job on chosen nodes is planned again if it does not start"
	}
	return ""
}

// Cronned reports that `fedsub cron install` has arranged for ticks.
func (a *App) Cronned() bool { return exists(a.Home.Path("cron.json")) }

// Confirm ticks once for those of the runs that have ended with nobody there to confirm that their
// jobs are gone, so that a look at them has the last word. It keeps to the poll interval.
func (a *App) Confirm(ctx context.Context, runs []*store.Run) {
	var ids []string
	for _, r := range runs {
		if v, err := r.State().Read(); err == nil && v.Value.Phase.Ended() && !v.Value.Clean {
			ids = append(ids, r.ID)
		}
	}
	if len(ids) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	if err := a.Tick(ctx, control.Scope{Runs: ids}); err != nil {
		a.Log.Debug(err)
	}
}
