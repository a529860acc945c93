package ray

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/backendtest"
	"github.com/fedsub/fedsub/internal/backend/ray"
	"github.com/fedsub/fedsub/internal/backend/ray/jobsapi"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/testing/raylab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// standIn takes the place of `fedsub agent HOME RUN JOB`. It says that it has started, and stays
// until its home is deleted.
const standIn = `#!/bin/sh
: > "$2/working.$4"
while [ -e "$2/working.$4" ]; do sleep 0.5; done
`

// standInRun makes a home with one run, whose agent is the stand-in.
func standInRun(t *testing.T) *store.Run {
	dir := t.TempDir()
	home, err := store.Create(sys.Real(), filepath.Join(dir, "home"))
	rig.Must(t, err)
	specs, err := spec.Parse("job.yaml", []byte("{backend: ray, command: work, count: 2}"), dir, spec.Options{})
	rig.Must(t, err)
	r := &store.Run{Run: record.Run{ID: home.NewID("contract"), Spec: specs[0], Build: "test", Config: spec.DefaultConfig()}}
	rig.Must(t, home.Add(r, nil, func(*record.State) error { return nil }))
	rig.Must(t, os.MkdirAll(filepath.Dir(r.Agent()), 0o700))
	rig.Must(t, os.WriteFile(r.Agent(), []byte(standIn), 0o700))
	t.Cleanup(func() { _ = os.Rename(home.Dir, home.Dir+".over") }) // so that a late start adds no file
	return r
}

// paced submits only while no job is starting. The contract's jobs have nobody to replace them,
// and on a busy machine Ray would give up on some if several started at once.
type paced struct {
	*ray.Backend
	t *testing.T
}

var submitting sync.Mutex

func (p paced) Submit(ctx context.Context, r *store.Run, job *record.Job) (string, error) {
	submitting.Lock()
	defer submitting.Unlock()
	testenv.Await(p.t, "earlier jobs to start", func() bool {
		return !slices.ContainsFunc(raylab.Jobs(p.t, ""), func(job jobsapi.Job) bool { return job.Status == jobsapi.Pending })
	})
	return p.Backend.Submit(ctx, r, job)
}

// It is not parallel, so that no other test's jobs are pending beside its own.
func TestContract(t *testing.T) {
	raylab.Need(t)
	backendtest.Run(t, func(t *testing.T) backendtest.Subject {
		t.Parallel()
		r, proxy := standInRun(t), raylab.NewProxy(t)
		cluster := &ray.Backend{Home: r.Home, Client: jobsapi.Client{Address: proxy.Address, Token: raylab.Token}}
		return backendtest.Subject{
			Backend: paced{cluster, t}, Kind: spec.Ray, Run: r, Poll: 500 * time.Millisecond,
			Working: func(job *record.Job) bool {
				_, err := os.Stat(r.Home.Path(fmt.Sprint("working.", job.N)))
				return err == nil
			},
			Foreign: func(name string) func() bool {
				waits := fmt.Sprintf("while [ -e '%s' ]; do sleep 0.5; done", r.Home.Dir)
				rig.Must(t, raylab.Client.Submit(t.Context(), jobsapi.Request{ID: name, Entrypoint: waits}))
				return func() bool { return raylab.Jobs(t, name)[0].Status != jobsapi.Stopped }
			},
			Outage:     func() func() { return proxy.Inject(raylab.Down) },
			LoseAnswer: func() func() { return proxy.Inject(raylab.LoseAnswers) },
			Refusals: map[error]func(*record.Job) func(){
				backend.ErrLater: func(*record.Job) func() {
					cluster.Client.Token = "wrong"
					return func() { cluster.Client.Token = raylab.Token }
				},
				backend.ErrRefused: func(*record.Job) func() {
					dir := r.Home.Dir
					r.Home.Dir += "\xff"
					return func() { r.Home.Dir = dir }
				},
			},
		}
	})
}

func TestARequestThatIsRepeatedMakesOneJob(t *testing.T) {
	raylab.Need(t)
	t.Parallel()
	r := standInRun(t)
	cluster := ray.Backend{Home: r.Home, Client: raylab.Client}
	job := &record.Job{N: 1, Backend: spec.Ray, Parts: []record.Part{{Group: "main", Ranks: []int{0}}}}
	r.Spec.Groups[0].Resources.CPUs = 1000 // so that it never starts
	for range 2 {
		id, err := cluster.Submit(t.Context(), r, job)
		rig.Must(t, err)
		rig.Equal(t, "the id", r.Home.JobName(r.ID, 1), id)
	}
	rig.Equal(t, "Ray's jobs", []string{jobsapi.Pending}, statuses(t, r.ID))
}
