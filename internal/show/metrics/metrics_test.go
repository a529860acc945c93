package metrics

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// add records a run with one attempt for each worker.
func add(t *testing.T, h *store.Home, id string, attempts ...record.Attempt) *store.Run {
	r := &store.Run{Run: record.Run{ID: id, Spec: spec.Spec{
		Name: "a \"b\"\n\\", Backend: spec.Slurm, Groups: []spec.Group{{Name: "main", Count: len(attempts), Resources: spec.Resources{GPUs: 0.5}}},
	}}}
	must(t, h.Add(r, nil, func(s *record.State) error {
		s.Phase, s.Groups = record.Running, map[string]*record.Group{"main": {}}
		return nil
	}))
	for rank, id := range r.Workers() {
		attempts[rank].N = 1
		_, err := r.Worker(id).Update(func(w *record.Worker) error {
			w.Attempts = []*record.Attempt{&attempts[rank]}
			return nil
		})
		must(t, err)
		must(t, os.Mkdir(r.Scratch(id, 1), 0o700))
	}
	return r
}

func TestFile(t *testing.T) {
	h, err := store.Create(sys.Real(), t.TempDir())
	must(t, err)
	long := time.Now().Add(-2 * lingering)
	failed := record.Attempt{Start: long, End: long.Add(time.Minute), Cause: record.Failed}
	for _, id := range []string{"quiet", "recent", "old", "damaged"} {
		r := add(t, h, id, failed)
		if id == "old" || id == "quiet" {
			must(t, os.Chtimes(r.Path("state"), long, long))
		}
	}
	must(t, h.Retire("old", 0))
	must(t, h.Retire("recent", 0))
	must(t, os.WriteFile(h.Path("runs", "damaged", "run.json"), []byte("{"), 0o600))
	dir := t.TempDir()
	must(t, WriteFile(h, filepath.Join(dir, "fedsub.prom")))
	data, _ := os.ReadFile(filepath.Join(dir, "fedsub.prom"))
	for _, line := range []string{
		`fedsub_run_info{backend="slurm",name="a \"b\"\n\\",run="quiet"} 1`, `fedsub_gpu_seconds{group="main",run="recent"} 30`,
		`fedsub_attempts{group="main",run="quiet",state="errored"} 1`, "fedsub_runs_active 2", "fedsub_runs_unreadable 1",
	} {
		if !strings.Contains(string(data), line+"\n") {
			t.Errorf("no line %s in\n%s", line, data)
		}
	}
	if strings.Contains(string(data), `"old"`) {
		t.Error("a run that ended long ago is still listed")
	}
	if entries, _ := os.ReadDir(dir); len(entries) != 1 {
		t.Errorf("the folder holds %v", entries)
	}
}

func TestOnlyLiveAttemptsOnSiteAreDiscovered(t *testing.T) {
	h, err := store.Create(sys.Real(), t.TempDir())
	must(t, err)
	r := add(t, h, "run",
		record.Attempt{Host: "localhost", Cause: record.Done}, record.Attempt{Host: "localhost", Backend: spec.Vast}, record.Attempt{Host: "localhost"},
		record.Attempt{Host: "box", Backend: spec.SSH}, record.Attempt{}, record.Attempt{})
	for _, id := range r.Workers()[:4] {
		must(t, os.WriteFile(filepath.Join(r.Scratch(id, 1), "announce"), []byte(":9100\n"), 0o600))
	}
	must(t, syscall.Mkfifo(filepath.Join(r.Scratch(r.Workers()[4], 1), "announce"), 0o600))
	got, err := Discover(h)
	must(t, err)
	want := []Target{{[]string{"localhost:9100"}, map[string]string{"run": "run", "group": "main", "rank": "2"}}}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
}
