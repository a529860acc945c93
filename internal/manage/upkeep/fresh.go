// Package upkeep keeps in order the files that live runs rely on and that nothing else rewrites.
// It renews their times, so that a purge by age leaves them, and rebuilds those that can be.
package upkeep

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// freshFor is how long a run's files go between two renewals. Purges count in days.
const freshFor = 12 * time.Hour

// KeepFresh renews the times of all that a live run needs, unless that was done lately. Finding
// that out costs one stat.
func KeepFresh(r *store.Run) error {
	record := r.Path("run.json")
	info, err := os.Stat(record)
	if err != nil || r.Home.Now().Sub(info.ModTime()) < freshFor {
		return err
	}
	v, err := r.State().Read()
	if err != nil || v.Value.Clean {
		return err
	}
	home := r.Home
	// FEDSUB_STATE and the attempts' scratch folders hold the user's files, whose times may mean
	// something to the command. Logs are not needed to go on.
	skipped := []string{r.Data("state"), r.Data("work"), r.Path("logs"), home.Path("runs"), home.Path("bin"), home.Path("active"), record}
	err = errors.Join(
		freshenTree(home, home.Dir, skipped, isHomePart),
		freshenTree(home, r.Path(), skipped, nil),
		freshenTree(home, filepath.Dir(r.Agent()), nil, nil),
		freshen(home, home.IndexEntry(r.ID, v.Value.Life)),
	)
	if r.Config.Storage != "" {
		err = errors.Join(err, freshenTree(home, r.Data(), skipped, nil))
	}
	// The record comes last, so that a pass that is killed is made again. One that fails in part
	// is not, or a file that can never be renewed would cost a whole pass in every tick.
	return errors.Join(err, freshen(home, record))
}

// isHomePart reports whether a name in the home is fedsub's. The user may keep other things there.
func isHomePart(name string) bool {
	own := []string{"format.json", "runs", "active", "bin", "cache", "clock", "hosts", "ssh", "cron", "cron.json"}
	return slices.Contains(own, name) || strings.HasPrefix(name, "money")
}

// freshenTree renews root and what is below it, and follows no link below it. Of a skipped folder
// it renews only the folder itself. only, if set, picks among the names directly in root.
func freshenTree(home *store.Home, root string, skipped []string, only func(name string) bool) error {
	entries, err := os.ReadDir(root)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	failures := []error{err, freshen(home, root)}
	for _, entry := range entries {
		path := filepath.Join(root, entry.Name())
		isSkipped := slices.Contains(skipped, path)
		switch {
		case only != nil && !only(entry.Name()):
		case entry.IsDir() && !isSkipped:
			failures = append(failures, freshenTree(home, path, skipped, nil))
		case entry.IsDir() || entry.Type().IsRegular() && !isSkipped:
			failures = append(failures, freshen(home, path))
		}
	}
	return errors.Join(failures...)
}

// freshen passes over a file that has gone since it was listed, as a cell's do all the time.
func freshen(home *store.Home, path string) error {
	if err := home.FS.Freshen(path); !sys.MaybeStale(err) {
		return err
	}
	return nil
}
