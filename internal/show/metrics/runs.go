// Package metrics describes a home's runs to Prometheus. It only reads.
package metrics

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/store"
)

// Listed is a run, as far as can be told without opening it.
type Listed struct {
	ID      string
	Active  bool // ticks still have work on it
	Changed time.Time
}

// List returns every run: the active ones, newest first, and then those that changed last. It
// costs one stat for each, so that thousands of old runs do not slow a scrape.
func List(h *store.Home) ([]Listed, error) {
	active, err := h.Active()
	if err != nil {
		return nil, err
	}
	ids, err := h.Runs()
	if err != nil {
		return nil, err
	}
	var live, ended []Listed
	for _, id := range ids {
		// A record is written once, so its time keeps live runs from changing places.
		into, file := &ended, "state"
		if len(active[id]) > 0 {
			into, file = &live, "run.json"
		}
		info, err := os.Stat(h.Path("runs", id, file))
		if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
			continue
		}
		// A run that cannot be looked at counts as new, so that callers open it and report the fault.
		listed := Listed{ID: id, Active: len(active[id]) > 0, Changed: h.Now()}
		if err == nil {
			listed.Changed = info.ModTime()
		}
		*into = append(*into, listed)
	}
	newestFirst := func(a, b Listed) int { return cmp.Or(b.Changed.Compare(a.Changed), cmp.Compare(a.ID, b.ID)) }
	slices.SortFunc(live, newestFirst)
	slices.SortFunc(ended, newestFirst)
	return append(live, ended...), nil
}
