package gc

import (
	"os"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

func TestASweepsMarkerGoesWithItsLastRun(t *testing.T) {
	home := newHome(t)
	r := &store.Run{Run: record.Run{ID: "a", Submission: "with-run", Spec: spec.Spec{Groups: []spec.Group{{Name: "main", Count: 1}}}}}
	must(t, home.Add(r, nil, func(s *record.State) error {
		s.Groups, s.Phase, s.Clean = map[string]*record.Group{"main": {}}, record.Aborted, true
		return nil
	}))
	for name, age := range map[string]time.Duration{"with-run": 2 * fresh, "without-run": 2 * fresh, "under-way": 0} {
		path, written := home.Path(store.SweepMarkers, name), time.Now().Add(-age)
		write(t, path, "{}")
		must(t, os.Chtimes(path, written, written))
	}
	for _, step := range []struct {
		depth Depth
		left  string
	}{{Spare, "under-way with-run"}, {All, "under-way"}} {
		free(t, home, Options{Depth: step.depth})
		if got := files(home.Path(store.SweepMarkers)); got != step.left {
			t.Errorf("depth %d left %q", step.depth, got)
		}
	}
}
