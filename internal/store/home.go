// Package store keeps fedsub's state in plain files on a shared filesystem. Whatever changes is a
// Cell; everything else is written once. docs/architecture.md shows the layout.
package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys"
)

const (
	// HomeFormat is the version of the files that all runs share. It is never raised, because the
	// agents of live runs refuse a newer home.
	HomeFormat = 1
	// RunFormat is the newest version of a run's own files that this build opens. Each run is
	// recorded with the oldest one that can hold it.
	RunFormat = 2
	// Protocol is the version of what agents, ferries and ticks expect of each other.
	Protocol = 1
)

// ErrNewer means that a later fedsub wrote something that this one must leave alone.
var ErrNewer = errors.New("was written by a newer fedsub; use that version")

// Home is one user's state folder.
type Home struct {
	sys.System
	Dir string
	// Installation marks the jobs and rentals that this home made. It is empty if the home does
	// not exist yet.
	Installation string
	// OtherArchitecture is this process's, if it is a run's copy for another architecture than the submitter's.
	OtherArchitecture string

	offset, synced atomic.Int64
	// adrift is why Sync has failed, for as long as it has never succeeded.
	adrift atomic.Pointer[error]
	// finished has the workers that are known never to change again, by the folders of their cells.
	finished sync.Map
}

type homeFile struct {
	Format       int    `json:"format"`
	Installation string `json:"installation"`
}

// Open looks at a home without changing it. A home that does not exist has no runs.
func Open(s sys.System, dir string) (*Home, error) {
	h := &Home{System: s, Dir: dir}
	h.FS = anchored{s.FS, h}
	data, err := s.FS.ReadFile(h.Path("format.json"))
	if errors.Is(err, fs.ErrNotExist) {
		return h, nil
	} else if err != nil {
		return nil, err
	}
	var id homeFile
	// A newer format may not decode, and its number is what counts then.
	err = json.Unmarshal(data, &id)
	if id.Format > HomeFormat {
		return nil, fmt.Errorf("%s has state format %d and %w", dir, id.Format, ErrNewer)
	}
	if err != nil || id.Installation == "" {
		return nil, fmt.Errorf("%s is %w; restore it from a backup, or set FEDSUB_HOME to another folder", h.Path("format.json"), ErrDamaged)
	}
	h.Installation = id.Installation
	return h, nil
}

// Create opens a home, and makes it first if it does not exist.
func Create(s sys.System, dir string) (*Home, error) {
	h, err := Open(s, dir)
	if err != nil || h.Installation != "" {
		return h, err
	}
	for _, sub := range []string{"runs", "active", "clock", "cache", "hosts"} {
		if err := MkdirAll(s.FS, h.Path(sub)); err != nil {
			return nil, err
		}
	}
	data, _ := json.Marshal(homeFile{HomeFormat, s.Nonce()[:8]})
	if err := Publish(s, h.Path("format.json"), data); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	h, err = Open(s, dir)
	if err == nil && h.Installation == "" {
		err = fmt.Errorf("%s is being created on another host; try again in a minute", dir)
	}
	return h, err
}

// MkdirAll makes a private folder and its parents.
func MkdirAll(f sys.FS, dir string) error {
	err := f.Mkdir(dir, 0o700)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		err = MkdirAll(f, parent)
		if err == nil {
			err = f.Mkdir(dir, 0o700)
		}
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// Path names a file in the home.
func (h *Home) Path(parts ...string) string {
	return join([]string{h.Dir}, parts)
}

// join cleans a path once, where nested calls of filepath.Join would do so for each level.
func join(folder, parts []string) string { return filepath.Join(append(folder, parts...)...) }

// Runs lists the ids of all runs.
func (h *Home) Runs() ([]string, error) { return h.list("runs") }

func (h *Home) list(sub string) ([]string, error) {
	names, err := h.FS.List(h.Path(sub))
	if errors.Is(err, fs.ErrNotExist) && h.Installation == "" {
		return nil, nil
	}
	return slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, ".") }), err
}

// Active lists the runs that ticks still have work on, each with its indexed lives. A resumed run
// has a new entry, so a slow tick that retires the old one cannot drop the run.
func (h *Home) Active() (map[string][]int, error) {
	names, err := h.list("active")
	active := map[string][]int{}
	for _, name := range names {
		id, life, _ := strings.Cut(name, ".")
		if n, err := strconv.Atoi(life); err == nil {
			active[id] = append(active[id], n)
		}
	}
	return active, err
}

// IndexEntry is the file that puts a life of a run on the index.
func (h *Home) IndexEntry(id string, life int) string {
	return h.Path("active", fmt.Sprint(id, ".", life))
}

// Activate adds a life of a run to the index. It comes before the life itself is recorded.
func (h *Home) Activate(id string, life int) error {
	err := h.FS.Create(h.IndexEntry(id, life), nil, 0o600)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return h.FS.SyncDir(h.Path("active"))
}

// Retire takes a life of a run off the index.
func (h *Home) Retire(id string, life int) error {
	return h.FS.Remove(h.IndexEntry(id, life))
}

// RetireAll takes every life of a run off the index.
func (h *Home) RetireAll(id string) error {
	active, err := h.Active()
	if err != nil {
		return err
	}
	for _, life := range active[id] {
		if err := h.Retire(id, life); err != nil {
			return err
		}
	}
	return nil
}

// MarketFile names a file of which each market has its own, so that a rehearsal's listings and
// accounts never mix with real ones.
func MarketFile(name, market string) string {
	if market == "" {
		return name
	}
	return name + "-" + checksum([]byte(market))
}

// JobName is the unique name of a run's nth job: its Slurm name, or its label on vast.ai.
func (h *Home) JobName(run string, n int) string {
	return record.JobName(h.Installation, run, n)
}

// ParseJobName undoes JobName. It reports false for a job that this home did not make.
func (h *Home) ParseJobName(name string) (run string, n int, ok bool) {
	run, rest, _ := strings.Cut(name, ".")
	number, _, _ := strings.Cut(rest, ".")
	n, err := strconv.Atoi(number)
	return run, n, err == nil && h.Installation != "" && run == Slug(run) && name == h.JobName(run, n)
}

// SweepMarkers is the folder in a home with a file for each sweep whose runs are not all recorded.
const SweepMarkers = "submitting"
