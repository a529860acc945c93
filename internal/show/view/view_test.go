package view

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

func TestMain(m *testing.M) {
	_, _ = flag.Set("rapid.seed", "1"), flag.Set("rapid.nofailfile", "true")
	m.Run()
}

// world is a run whose files a test writes by hand, on a clock that it moves.
type world struct {
	testing.TB
	*store.Run
	disk  *countingFS
	clock *stillClock
}

// countingFS counts reads, and syncs nothing.
type countingFS struct {
	sys.FS
	reads int
}

func (c *countingFS) List(dir string) ([]string, error) { c.reads++; return c.FS.List(dir) }

func (c *countingFS) ReadFile(path string) ([]byte, error) { c.reads++; return c.FS.ReadFile(path) }

func (c *countingFS) SyncDir(string) error { return nil }

func (c *countingFS) Create(path string, data []byte, perm os.FileMode) error {
	return os.WriteFile(path, data, perm)
}

type stillClock struct {
	sys.Clock
	now time.Time
}

func (c *stillClock) Now() time.Time { return c.now }

func newWorld(t testing.TB, yaml string) *world {
	system := sys.Real()
	w := &world{TB: t, disk: &countingFS{FS: system.FS}, clock: &stillClock{system.Clock, time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)}}
	system.FS, system.Clock = w.disk, w.clock
	home, err := store.Create(system, t.TempDir())
	w.must(err)
	specs, err := spec.Parse("job.yaml", []byte("backend: slurm\ncommand: train\n"+yaml), t.TempDir(), spec.Options{})
	w.must(err)
	w.Run = &store.Run{Run: record.Run{ID: "job-abcde", Spec: specs[0], Created: home.Now(), Config: spec.DefaultConfig()}}
	w.must(home.Add(w.Run, nil, func(s *record.State) error {
		s.Phase, s.Started, s.Groups = record.Running, home.Now(), map[string]*record.Group{}
		for _, g := range w.Spec.Groups {
			s.Groups[g.Name] = &record.Group{Ready: home.Now()}
		}
		if f := w.Spec.Federate; f != nil {
			s.Rounds = &record.Rounds{Target: f.Rounds, Inbox: "inbox", Opened: home.Now()}
			return os.Mkdir(w.Models("inbox"), 0o700)
		}
		return nil
	}))
	return w
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) change(change func(*record.State)) {
	_, err := w.Change(func(s *record.State) error { change(s); return nil })
	w.must(err)
}

func rank(n int) record.WorkerID { return record.WorkerID{Group: "main", Rank: n} }

// attempt adds one to a rank, with its log.
func (w *world) attempt(n int, a record.Attempt, log string) {
	_, err := w.Worker(rank(n)).Update(func(worker *record.Worker) error {
		a.N, a.Start, a.Beat = len(worker.Attempts)+1, w.clock.now, w.clock.now
		worker.Attempts = append(worker.Attempts, &a)
		return nil
	})
	w.must(err)
	w.must(os.WriteFile(w.Run.Log(rank(n), a.N), []byte(log), 0o600))
}

// commit records rounds of a minute each, in which every client's loss is its rank over the round.
func (w *world) commit(rounds int) {
	w.change(func(s *record.State) {
		for range rounds {
			n := max(s.Rounds.Open(), 1)
			summary := &record.RoundRecord{Round: n, Seconds: 60, Metrics: map[string]float64{"loss": 1 / float64(n)}}
			for client := range w.Spec.Groups[0].Count {
				summary.Clients = append(summary.Clients, record.Contribution{Client: client, Rank: client, Metrics: map[string]float64{"loss": float64(client) / float64(n)}})
			}
			s.Rounds.Models = []*record.Model{{Round: n, File: "model", Metrics: summary.Metrics}}
			s.Log(w.clock.now, "round", "round %d", n).Round = summary
		}
	})
	w.change(func(s *record.State) { s.Watched = s.Watched.Add(1) }) // spills them
}

func (w *world) status() *Status {
	status, err := Read(w.Run)
	w.must(err)
	return status
}

func text(lines []tty.Line) string {
	var b strings.Builder
	for _, line := range lines {
		fmt.Fprintln(&b, tty.Style{}.Render(line))
	}
	return b.String()
}
