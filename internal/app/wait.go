package app

import (
	"context"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// Drive ticks until done says so of every run's state. It fails only if ctx ends, or if a run
// cannot be read any more.
func (a *App) Drive(ctx context.Context, runs []*store.Run, done func(*record.State) bool) error {
	runs = slices.Clone(runs)
	versions := map[string]store.Version[record.State]{}
	var ticked time.Time
	tickedAll, changed, lastWarning := time.Now(), time.Now(), ""
	for {
		// Agents do what is urgent, so a tick is due only now and then, or when something is ending.
		interval := min(a.Config.Beat(), a.Config.Slurm.PollInterval.D(), a.Config.Vast.PollInterval.D(), 2*time.Second)
		var ids []string
		for _, r := range runs {
			v, err := r.State().Refresh(versions[r.ID])
			if err != nil && isLasting(r, err) {
				return err
			}
			if err == nil && v.Newer(versions[r.ID]) {
				versions[r.ID], changed = v, time.Now()
			}
			if err != nil || !done(v.Value) {
				ids = append(ids, r.ID)
			}
			if err == nil && ending(v.Value) && time.Since(changed) < 30*time.Second {
				interval = min(interval, 100*time.Millisecond+time.Since(changed)/8)
			}
		}
		if len(ids) == 0 {
			return nil
		}
		runs = slices.DeleteFunc(runs, func(r *store.Run) bool { return !slices.Contains(ids, r.ID) })
		if time.Since(ticked) >= interval {
			err := a.Tick(ctx, control.Scope{Runs: ids, Eager: true})
			// Other runs hold jobs and money that these may be waiting for.
			if time.Since(tickedAll) > max(min(a.Config.Slurm.PollInterval.D(), a.Config.Vast.PollInterval.D()), time.Second) {
				if err := a.Exclusive(ctx, control.Scope{}); err != nil {
					a.Log.Debug(err)
				}
				tickedAll = time.Now()
			}
			ticked = time.Now()
			isNews := err != nil && err.Error() != lastWarning
			if isNews && ctx.Err() == nil {
				lastWarning = err.Error()
				a.Log.Warn(err)
			}
			continue
		}
		if err := a.Home.Clock.Sleep(ctx, min(sys.Backoff(time.Since(changed), 50*time.Millisecond), interval, 500*time.Millisecond)); err != nil {
			return err
		}
	}
}

// isLasting reports a failed read that waiting will not cure: the run is damaged, or has been removed.
func isLasting(r *store.Run, err error) bool {
	removed := sys.MaybeStale(err) && r.Missing()
	return removed || !sys.Transient(err)
}

// Clean is the condition for Drive that waits until nothing is left of a run.
func Clean(s *record.State) bool { return s.Clean }

func ending(s *record.State) bool {
	return s.Phase.Ended() || slices.ContainsFunc(s.Jobs, func(job *record.Job) bool { return job.Spent || job.Stop != "" })
}
