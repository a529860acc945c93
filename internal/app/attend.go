package app

import (
	"context"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// NeedsTicks says why a run needs ticks from `wait` or cron. It is empty if its agents' own ticks are enough.
func (a *App) NeedsTicks(r *store.Run, s *record.State) string {
	waiting := slices.IndexFunc(s.Wants, func(want *record.Want) bool { return waitsForTick(s, want) })
	switch {
	case s.Phase.Ended():
		return ""
	case r.Rents():
		return "nothing is there to drive this run's rentals"
	case r.Spec.Burst != nil:
		return "only ticks give work to your other machines"
	case slices.ContainsFunc(s.Jobs, func(job *record.Job) bool { return job.ID == "" || !job.Released }):
		return "a job's submission has yet to be settled by a tick"
	case waiting >= 0:
		id := record.WorkerID{Group: s.Wants[waiting].Group(), Rank: s.Wants[waiting].Parts[0].Ranks[0]}
		return "some workers wait in fedsub's own queue for a tick (" + r.Waiting(s, id, &record.Worker{}, a.Home.Self.Host) + ")"
	case r.Kind().Placement == kind.ByBackend:
		return "only a tick replaces a job that " + r.Kind().Service + " has given up on or lost"
	case a.exceedsSlurmLimits(r):
		return "slurm.max_jobs or slurm.max_gpus will hold this run's later jobs until a tick comes"
	case r.Spec.QueueTimeout > 0 && r.Kind().HasQueue():
		return "only a tick can enforce queue_timeout"
	case slices.ContainsFunc(s.Jobs, func(job *record.Job) bool { return job.Pinned }):
		return "only a tick can plan a pinned job again if it does not start"
	}
	return a.noRoomForNextJob(r, s)
}

// waitsForTick reports a want that no job of the run will see to. Slots take further ranks, and ask for further slots.
func waitsForTick(s *record.State, want *record.Want) bool {
	hasSlots := slices.ContainsFunc(s.Jobs, func(job *record.Job) bool { return job.Slot && job.Group() == want.Group() })
	leftToSlots := want.Slot && hasSlots
	return !kind.Of(want.Backend).BoundToHost && !leftToSlots
}

// exceedsSlurmLimits reports that max_jobs or max_gpus leave a job no room to submit the one after it.
func (a *App) exceedsSlurmLimits(r *store.Run) bool {
	if r.Kind().Placement != kind.OnNodes {
		return false
	}
	jobs, gpus := len(r.Spec.Groups), 0.0
	for _, g := range r.Spec.Groups {
		gpus += float64(g.Count) * g.Resources.GPUs
		if r.Trains(g.Name) || g.Checkpoint {
			jobs++ // its successor
		}
	}
	limits := a.Config.Slurm
	tooManyJobs := limits.MaxJobs > 0 && jobs > limits.MaxJobs
	tooManyGPUs := limits.MaxGPUs > 0 && len(r.Spec.Groups) > 1 && gpus > float64(limits.MaxGPUs)
	return tooManyJobs || tooManyGPUs
}

// Cronned reports that `fedsub cron install` has arranged for ticks, or may have.
func (a *App) Cronned() bool { return !absent(a.Home.Path("cron.json")) }

// Confirm ticks once for the runs that have ended but whose jobs are not yet confirmed gone, so that
// status and list do not show them as cleaning up for ever. It keeps to the poll interval.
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
