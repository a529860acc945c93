// Package gc frees disk space in a home. It first finds what can go, which changes nothing, and
// then frees each item, looking again at the run so that one resumed meanwhile loses nothing.
package gc

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/fedsub/fedsub/internal/store"
)

// Depth is how much of a run goes.
type Depth int

// Each depth includes the one before.
const (
	// Spare is what a run's result does not depend on. The final and the best models stay.
	Spare Depth = iota
	// Models is every model and every FEDSUB_STATE folder. The record and the logs stay.
	Models
	// All is the whole run.
	All
)

// Options choose what to free.
type Options struct {
	// Runs are the only ones to look at. Without any it is all, and the rest of the home too.
	Runs      []*store.Run
	OlderThan time.Duration // since a run ended
	Depth     Depth
	// Storage is the configured folder of large files, where a run without a record may have some.
	Storage string
}

// Item is something that can be freed.
type Item struct {
	Owner string // a run's id, or a path in the home
	What  string
	// Loss says what a resume would lack afterwards.
	Loss  string
	Bytes int64
	// Free does it.
	Free func() error
}

// Plan is what Find has found.
type Plan struct {
	Items []Item
	// Remarks say what is left alone that the user may have expected to go.
	Remarks []string
}

// Find lists what can be freed. What it cannot read it leaves alone and reports, and goes on.
func Find(home *store.Home, o Options) (Plan, error) {
	f := &finder{Options: o, home: home, now: home.Now()}
	problems := &multierror.Error{ErrorFormat: func(errs []error) string { return errors.Join(errs...).Error() }}
	for _, r := range o.Runs {
		problems = multierror.Append(problems, f.run(r))
	}
	if len(o.Runs) > 0 || home.Installation == "" {
		return f.Plan, problems.ErrorOrNil()
	}
	ids, err := home.Runs()
	if err != nil {
		return f.Plan, err
	}
	users, unknown := map[string][]string{}, false // runs by their build
	for _, id := range ids {
		r, err := home.Run(id)
		if errors.Is(err, fs.ErrNotExist) {
			f.unrecorded(id)
			continue
		} else if err == nil {
			users[r.Build] = append(users[r.Build], id)
			err = f.run(r)
		} else {
			unknown = true
		}
		if err != nil {
			problems = multierror.Append(problems, fmt.Errorf("run %s was left alone: %w", id, err))
		}
	}
	if !unknown {
		f.builds(users)
	}
	f.index()
	f.staged()
	return f.Plan, problems.ErrorOrNil()
}

type finder struct {
	Options
	Plan
	home *store.Home
	now  time.Time
}

func (f *finder) remark(format string, args ...any) {
	f.Remarks = append(f.Remarks, fmt.Sprintf(format, args...))
}

// measure adds up the files at or below these paths, and finds when the last of them changed. It
// follows no link.
func measure(paths ...string) (bytes int64, changed time.Time) {
	for _, path := range paths {
		_ = filepath.WalkDir(path, func(_ string, entry fs.DirEntry, err error) error {
			if err != nil {
				return nil
			}
			if info, err := entry.Info(); err == nil {
				if info.Mode().IsRegular() {
					bytes += info.Size()
				}
				if info.ModTime().After(changed) {
					changed = info.ModTime()
				}
			}
			return nil
		})
	}
	return bytes, changed
}
