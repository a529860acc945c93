package control

import (
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// Job 2 is queued for both trainers, and job 1 is gone. Rank 0 runs in job 3.
func TestAQueuedJobGivesWayToOneThatRunsItsWorkers(t *testing.T) {
	for name, c := range map[string]struct {
		after   int
		backend string
		stopped bool
	}{
		"a successor":     {1, spec.Slurm, true},
		"a replacement":   {0, spec.Slurm, true},
		"a rental's twin": {0, spec.Vast, false},
	} {
		now := time.Unix(1e9, 0)
		queued := &record.Job{N: 2, ID: "2", Backend: spec.Slurm, After: c.after, Parts: []record.Part{{Group: "main", Ranks: []int{0, 1}}}}
		v := &view{
			run: &store.Run{Run: record.Run{Spec: spec.Spec{
				Backend: spec.Slurm, Groups: []spec.Group{{Name: "main", Count: 2}}, Federate: &spec.Federate{Group: "main"},
			}}},
			state: &record.State{Groups: map[string]*record.Group{"main": {Ready: now}}, Jobs: []*record.Job{queued}, Rounds: &record.Rounds{Target: 9}},
			workers: record.Workers{
				{Group: "main", Rank: 0}: {Attempts: []*record.Attempt{{N: 1, Job: 3, Backend: c.backend}}},
				{Group: "main", Rank: 1}: {},
			},
			now: now,
		}
		v.stopJobs()
		if (queued.Stop != "") != c.stopped {
			t.Errorf("%s: its stop is %q", name, queued.Stop)
		}
	}
}
