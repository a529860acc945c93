package control

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/rental/offer"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/slurm"
)

// flakyFS fails one read, counting from when failAt was set.
type flakyFS struct {
	sys.FS
	failAt atomic.Int64
}

func (f *flakyFS) fails() bool { return f.failAt.Add(-1) == 0 }

func (f *flakyFS) ReadFile(path string) ([]byte, error) {
	if f.fails() {
		return nil, syscall.EIO
	}
	return f.FS.ReadFile(path)
}

func (f *flakyFS) List(dir string) ([]string, error) {
	if f.fails() {
		return nil, syscall.EIO
	}
	return f.FS.List(dir)
}

// idleBackend accepts every job, lists it as running, and runs nothing. It is also a market and a hidden cluster.
type idleBackend struct{ requests int }

func (b *idleBackend) Submit(_ context.Context, r *store.Run, job *record.Job) (string, error) {
	b.requests++
	return fmt.Sprint(b.requests), os.Mkdir(r.JobPath(job.N), 0o700)
}

func (*idleBackend) Start(context.Context, *store.Run, *record.Job) error  { return nil }
func (*idleBackend) Cancel(context.Context, *store.Run, *record.Job) error { return nil }

func (*idleBackend) List(_ context.Context, q backend.Query) (seen []listing.Seen, err error) {
	for _, job := range q.Jobs {
		seen = append(seen, listing.Seen{ID: job.ID, Name: q.Run.Home.JobName(q.Run.ID, job.N), Stage: listing.Running})
	}
	return seen, nil
}

func (*idleBackend) Search(context.Context, offer.Query) ([]offer.Offer, error) {
	return []offer.Offer{{ID: 1, Rate: 1}}, nil
}

func (*idleBackend) Inventory(context.Context) ([]slurm.Node, []slurm.Partition, error) {
	return nil, nil, nil
}

func (*idleBackend) FailedNodes(context.Context, string) ([]string, error)    { return nil, nil }
func (*idleBackend) Recall(context.Context, []string) ([]listing.Seen, error) { return nil, nil }

// site is a home with one GPU, one slot on a joined machine, room for one Slurm job, and a market.
type site struct {
	*Controller
	t        *testing.T
	fs       *flakyFS
	backends map[string]*idleBackend
}

func newSite(t *testing.T) *site {
	system := sys.Real()
	s := &site{t: t, fs: &flakyFS{FS: system.FS}, backends: map[string]*idleBackend{}}
	system.FS = s.fs
	home, err := store.Create(system, t.TempDir())
	s.must(err)
	s.Controller = &Controller{
		Home: home, Config: spec.DefaultConfig(), Backends: map[string]backend.Backend{}, Log: logrus.New(),
		LocalGPUs: func(r *store.Run) ([]string, error) { return r.Env() },
	}
	s.Config.Slurm.MaxJobs = 1
	for _, k := range kind.All {
		s.backends[k.Name] = &idleBackend{}
		s.Backends[k.Name] = s.backends[k.Name]
	}
	s.Market, s.Cluster = s.backends[spec.Vast], s.backends[spec.Slurm]
	s.must(home.Machine("box").Init())
	_, err = home.Machine("box").Update(func(m *record.Machine) error {
		*m = record.Machine{Joined: true, Desk: home.Self, Beat: home.Now().Add(time.Hour), Slots: 1}
		return nil
	})
	s.must(err)
	return s
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) add(id, yaml string) *store.Run {
	specs, err := spec.Parse("job.yaml", []byte("command: work\n"+yaml), "/", spec.Options{})
	s.must(err)
	r := &store.Run{Run: record.Run{ID: id, Submission: id, Spec: specs[0], Config: s.Config}}
	s.must(s.Add(s.t.Context(), r, []string{"card"}))
	return r
}

func (s *site) tick(id string) error { return s.Tick(s.t.Context(), Scope{Runs: []string{id}}) }

// forEachFailedRead prepares a site again and again, and each time fails the next read of a tick for
// the run "second". After that tick and a sound one, the backend must have had that many requests.
func forEachFailedRead(t *testing.T, backend string, requests int, prepare func(*site)) {
	for read := int64(1); ; read++ {
		s := newSite(t)
		prepare(s)
		s.fs.failAt.Store(read)
		_ = s.tick("second") // it may well fail
		noneFailed := s.fs.failAt.Swap(0) > 0
		s.must(s.tick("second"))
		if got := s.backends[backend].requests; got != requests {
			t.Fatalf("with read %d failing, %s had %d requests", read, backend, got)
		}
		if noneFailed {
			return
		}
	}
}

func TestNoFailedReadHandsOutWhatAnotherRunHolds(t *testing.T) {
	for _, backend := range []string{spec.SSH, spec.Local, spec.Slurm} {
		t.Run(backend, func(t *testing.T) {
			forEachFailedRead(t, backend, 1, func(s *site) {
				s.add("first", "resources: {gpus: 1}\nbackend: "+backend)
				s.must(s.tick("first"))
				s.add("second", "resources: {gpus: 1}\nbackend: "+backend)
			})
		})
	}
}

const bursts = "backend: slurm\nburst: {to: [hosts, vast], min_workers: 1, budget: 9}"

func TestNoFailedReadRentsWhileAHostIsFree(t *testing.T) {
	forEachFailedRead(t, spec.Vast, 0, func(s *site) {
		// The host had no room when the want was last planned.
		_, err := s.add("second", bursts).Change(func(state *record.State) error {
			parts := []record.Part{{Group: "main", Ranks: []int{0}}}
			state.Wants = []*record.Want{{Backend: record.Elsewhere, Parts: parts, Planned: s.Home.Now(), Load: "busy"}}
			return nil
		})
		s.must(err)
	})
}

func TestADamagedRunHoldsUpOnlyWhatItMayHave(t *testing.T) {
	for _, lost := range []string{"state", "run.json"} {
		t.Run(lost, func(t *testing.T) { checkRunsBesideOneThatLost(t, lost) })
	}
}

func checkRunsBesideOneThatLost(t *testing.T, lost string) {
	s := newSite(t)
	first := s.add("first", "backend: ssh")
	s.must(s.tick("first"))
	s.must(os.RemoveAll(first.Path(lost)))
	second := s.add("second", bursts)
	s.add("third", "backend: slurm")
	s.add("fourth", "backend: vast\nburst: {budget: 9}")
	for _, id := range []string{"second", "third", "fourth"} {
		s.must(s.tick(id))
	}
	_, state, err := s.readRun(second.ID)
	s.must(err)
	if len(state.Jobs) > 0 || !strings.HasSuffix(state.Wants[0].Reason, "`fedsub cancel first` ends that run") {
		t.Errorf("the run that could use the host has %d jobs, and the wants %+v", len(state.Jobs), state.Wants)
	}
	if queued, rented := s.backends[spec.Slurm].requests, s.backends[spec.Vast].requests; queued != 1 || rented != 1 {
		t.Errorf("the others got %d jobs and %d rentals", queued, rented)
	}
}
