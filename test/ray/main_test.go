// Package ray tests the backend ray against a real cluster, which all its tests share.
package ray

import (
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/raylab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestMain(m *testing.M) {
	raylab.Isolate()
	rig.Main(m)
}

const quick = "ray: {poll_interval: 1s}\ndefaults: {backend: ray}\n"

// turns bounds the tests that start jobs at one time. Each job costs Ray a Python process, and
// with too many starting at once it would give up on some that have room.
var turns = make(chan struct{}, 3)

// user starts a parallel test as someone who names the cluster, and its token, in the environment.
func user(t *testing.T) *rig.Rig {
	t.Helper()
	r := userWithoutTurn(t)
	turns <- struct{}{}
	t.Cleanup(func() { <-turns })
	return r
}

// userWithoutTurn is for a test in which no job starts.
func userWithoutTurn(t *testing.T) *rig.Rig {
	t.Helper()
	raylab.Need(t)
	r := rig.Local(t)
	r.Configure(quick)
	r.Env = append(r.Env, "RAY_ADDRESS="+raylab.Address, "RAY_AUTH_TOKEN="+raylab.Token)
	return r
}

// statuses lists what Ray says of each job that a run has had, but for those that a busy machine
// was too slow to start.
func statuses(t *testing.T, id string) (found []string) {
	t.Helper()
	for _, job := range raylab.Jobs(t, id+".") {
		if !job.GaveUp {
			found = append(found, job.Status)
		}
	}
	return found
}

func causes(w view.Worker) (found []record.Cause) {
	for _, a := range w.Attempts {
		found = append(found, a.Cause)
	}
	return found
}

// reasonHas is a condition for Await.
func reasonHas(text string) func(*view.Status) bool {
	return func(s *view.Status) bool { return strings.Contains(s.Reason, text) }
}

// tickIfRayGaveUp is for a test that has no waiter. On a busy machine Ray may give up on a job that
// has room before it has started that job, and only a tick submits another.
func tickIfRayGaveUp(t *testing.T, r *rig.Rig, id string) {
	t.Helper()
	version, err := r.Open(id).State().Read()
	rig.Must(t, err)
	for _, job := range raylab.Jobs(t, id+".") {
		onRecord := slices.ContainsFunc(version.Value.Jobs, func(known *record.Job) bool { return known.ID == job.ID })
		if job.GaveUp && onRecord {
			r.Expect(0, "tick")
		}
	}
}

// awaitFile waits for a file that the command of an unattended run makes.
func awaitFile(t *testing.T, r *rig.Rig, id, name string) {
	t.Helper()
	testenv.Await(t, name, func() bool {
		tickIfRayGaveUp(t, r, id)
		return r.Exists(name)
	})
}
