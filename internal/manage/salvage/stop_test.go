package salvage

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// queue is a backend that lists whatever it is given, the jobs of other homes too.
type queue struct {
	backend.Backend
	jobs []listing.Seen
	down bool
}

func (q *queue) List(context.Context, backend.Query) ([]listing.Seen, error) {
	if q.down {
		return nil, errors.New("no answer")
	}
	return slices.Clone(q.jobs), nil
}

func (q *queue) Cancel(_ context.Context, _ *store.Run, job *record.Job) error {
	q.jobs = slices.DeleteFunc(q.jobs, func(seen listing.Seen) bool { return seen.ID == job.ID })
	return nil
}

// hastyClock takes no time to sleep.
type hastyClock struct{ sys.Clock }

func (hastyClock) Sleep(ctx context.Context, _ time.Duration) error { return ctx.Err() }

type fullFS struct{ sys.FS }

func (fullFS) Create(string, []byte, fs.FileMode) error { return syscall.ENOSPC }

func TestAStopThatFailsIsTakenUpAgainAndTouchesNoOtherJob(t *testing.T) {
	r := newRun(t)
	r.Home.Clock = hastyClock{r.Home.Clock}
	truncateState(t, r)
	others := []listing.Seen{
		{ID: "2", Name: r.Home.JobName(r.ID+"a", 1)},
		{ID: "3", Name: record.JobName("otherhom", r.ID, 1)},
	}
	cluster := &queue{jobs: append([]listing.Seen{{ID: "1", Name: r.Home.JobName(r.ID, 1)}}, others...), down: true}
	stopper := Stopper{Log: logrus.New(), Absent: map[string]string{spec.Slurm: "there is no sbatch"}}
	expectFailure := func(cause string) {
		t.Helper()
		err := stopper.Stop(t.Context(), examined(t, r), syscall.SIGTERM)
		if err == nil || !strings.Contains(err.Error(), cause) || !examined(t, r).NeedsStop() {
			t.Fatalf("want a failure by %q that leaves the run to be stopped, got %v", cause, err)
		}
	}
	expectFailure("there is no sbatch")
	stopper.Backends = map[string]backend.Backend{spec.Slurm: cluster}
	expectFailure("no answer")

	cluster.down = false
	must(t, stopper.Stop(t.Context(), examined(t, r), syscall.SIGTERM))
	active, err := r.Home.Active()
	must(t, err)
	after := examined(t, r)
	if len(cluster.jobs) != 2 || cluster.jobs[0].ID != "2" || after.NeedsStop() || after.State.Phase != record.Aborted || len(active) > 0 {
		t.Errorf("jobs %v and index %v are left, and the run is %+v", cluster.jobs, active, after.State)
	}
}

func TestJobsAreEndedEvenOnAFullDisk(t *testing.T) {
	r := newRun(t)
	truncateState(t, r)
	r.Home.Clock, r.Home.FS = hastyClock{r.Home.Clock}, fullFS{r.Home.FS}
	cluster := &queue{jobs: []listing.Seen{{ID: "1", Name: r.Home.JobName(r.ID, 1), Stage: listing.Running}}}
	stopper := Stopper{Log: logrus.New(), Backends: map[string]backend.Backend{spec.Slurm: cluster}}
	if err := stopper.Stop(t.Context(), examined(t, r), syscall.SIGTERM); !sys.Full(err) || len(cluster.jobs) > 0 {
		t.Errorf("jobs %v are left, after %v", cluster.jobs, err)
	}
}
