package gc

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// fresh is how long something that belongs to nothing yet may still be in the making.
const fresh = time.Hour

var (
	buildName  = regexp.MustCompile(`^[0-9a-f]{16}$`)
	stagedName = regexp.MustCompile(`^\.[a-z0-9]{10}\.tmp$`)
)

// leftover is files that nothing needs.
type leftover struct {
	what string
	// paths are removed in order. The last is the one that the user is shown.
	paths []string
	// unlessRuns are runs that need the files, if they have a record when the files are to go.
	unlessRuns []string
}

// addLeftover lists files to be freed, unless one has changed lately, now or by the time they are.
func (f *finder) addLeftover(l leftover) error {
	found, err := measure(l.paths...)
	if err != nil || found.changed.IsZero() || f.now.Sub(found.changed) < fresh {
		return err
	}
	owner, _ := filepath.Rel(f.home.Dir, l.paths[len(l.paths)-1])
	f.Items = append(f.Items, Item{Owner: owner, What: l.what, Size: found.size(), Free: func() error {
		return l.free(f.home, found.changed)
	}})
	return nil
}

func (l leftover) free(home *store.Home, changed time.Time) error {
	now, err := measure(l.paths...)
	if err != nil {
		return err
	}
	if now.changed.After(changed) {
		return errors.New("it has just been used")
	}
	for _, id := range l.unlessRuns {
		if _, err := home.Run(id); !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("run %s may still need it", id)
		}
	}
	for _, path := range l.paths {
		if err := home.FS.Remove(path); err != nil {
			return err
		}
	}
	return nil
}

// findUnfinishedSubmit handles a run's folder that has no record and has had no job.
func (f *finder) findUnfinishedSubmit(id string) error {
	r := &store.Run{Home: f.home, Run: record.Run{ID: id}}
	r.Config.Storage = f.Storage
	names, err := f.list(r.Path())
	if errors.Is(err, syscall.ENOTDIR) {
		return nil
	}
	if err != nil {
		return err
	}
	// The folder of workers is the first thing that a submit makes there.
	isFedsubs := id == store.Slug(id) && (len(names) == 0 || slices.Contains(names, "workers"))
	if !isFedsubs {
		return nil
	}
	// A purge can empty a run's folder and spare its storage, which then has the only copy of its models.
	if worked, err := f.hasWork(r); worked || err != nil {
		return err
	}
	paths := folders(r)
	slices.Reverse(paths) // the run's own folder goes last, as it is how the other is found
	return f.addLeftover(leftover{what: "a submit that was cut short", paths: paths, unlessRuns: []string{id}})
}

// hasWork reports that a run's storage holds more than its submit can have put there.
func (f *finder) hasWork(r *store.Run) (bool, error) {
	models, modelsErr := f.list(r.Models())
	states, statesErr := f.list(r.Data("state"))
	afterFirstCommit := func(name string) bool { return !strings.HasPrefix(name, "1.") && !strings.HasPrefix(name, ".") }
	return len(states) > 0 || slices.ContainsFunc(models, afterFirstCommit), errors.Join(modelsErr, statesErr)
}

// findUnusedBuilds finds the copies of fedsub that neither a run nor the cron entry starts. A
// submit renews the time of its copy's folder before it records its run.
func (f *finder) findUnusedBuilds() error {
	cron, err := f.home.FS.ReadFile(f.home.Path("cron.json"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	names, err := f.list(f.home.Path("bin"))
	if err != nil {
		return err
	}
	going := f.goingRuns()
	var problems []error
	for _, name := range names {
		runs := f.runsByBuild[name]
		usedByRun := slices.ContainsFunc(runs, func(id string) bool { return !going[id] })
		usedByCron := bytes.Contains(cron, []byte(name))
		if buildName.MatchString(name) && !usedByRun && !usedByCron {
			unused := leftover{what: "an unused copy of fedsub", paths: []string{f.home.Path("bin", name)}, unlessRuns: runs}
			problems = append(problems, f.addLeftover(unused))
		}
	}
	return errors.Join(problems...)
}

// goingRuns is the set of the runs that are to be removed whole.
func (f *finder) goingRuns() map[string]bool {
	going := map[string]bool{}
	for _, item := range f.Items {
		going[item.Owner] = f.Depth == All
	}
	return going
}

// findStaleSweepMarkers finds the marks of incomplete sweeps that have no run left to warn of.
func (f *finder) findStaleSweepMarkers() error {
	names, err := f.list(f.home.Path(store.SweepMarkers))
	problems := []error{err}
	going := f.goingRuns()
	for _, submission := range names {
		runs := f.runsBySubmission[submission]
		someRunStays := slices.ContainsFunc(runs, func(id string) bool { return !going[id] })
		if submission == store.Slug(submission) && !someRunStays {
			stale := leftover{what: "the mark of a sweep that was cut short", paths: []string{f.home.Path(store.SweepMarkers, submission)}, unlessRuns: runs}
			problems = append(problems, f.addLeftover(stale))
		}
	}
	return errors.Join(problems...)
}

// findStaleIndexEntries finds the entries of runs that have no folder. Ticks retire those of all others.
func (f *finder) findStaleIndexEntries() error {
	active, err := f.home.Active()
	if err != nil {
		return err
	}
	ids, err := f.home.Runs()
	if err != nil {
		return err
	}
	var problems []error
	for _, id := range slices.Sorted(maps.Keys(active)) {
		going := slices.ContainsFunc(f.Items, func(item Item) bool { return item.Owner == filepath.Join("runs", id) })
		if slices.Contains(ids, id) && !going {
			continue
		}
		for _, life := range active[id] {
			stale := leftover{what: "an index entry of no run", paths: []string{f.home.IndexEntry(id, life)}, unlessRuns: []string{id}}
			problems = append(problems, f.addLeftover(stale))
		}
	}
	return errors.Join(problems...)
}

// findUnfinishedFiles finds what killed processes never published. It looks only in fedsub's own
// folders, and not in runs', which are swept when they end.
func (f *finder) findUnfinishedFiles() error {
	var problems []error
	for _, sub := range []string{"", "bin", "cache", "hosts", "ssh", store.SweepMarkers} {
		names, err := f.list(f.home.Path(sub))
		problems = append(problems, err)
		for _, name := range names {
			if stagedName.MatchString(name) {
				unfinished := leftover{what: "a file that was never finished", paths: []string{f.home.Path(sub, name)}}
				problems = append(problems, f.addLeftover(unfinished))
			}
		}
	}
	return errors.Join(problems...)
}
