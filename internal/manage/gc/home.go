package gc

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// fresh is how long something that belongs to nothing yet may still be in the making.
const fresh = time.Hour

// leftover adds files that nothing needs, unless one has changed lately, now or by the time it is freed.
func (f *finder) leftover(what string, paths ...string) { f.leftoverOf(nil, what, paths...) }

// leftoverOf is leftover for files that are needed until these runs, which earlier items remove, are gone.
func (f *finder) leftoverOf(runs []string, what string, paths ...string) {
	size, changed := measure(paths...)
	if changed.IsZero() || f.now.Sub(changed) < fresh {
		return
	}
	owner, _ := filepath.Rel(f.home.Dir, paths[len(paths)-1])
	f.Items = append(f.Items, Item{Owner: owner, What: what, Bytes: size, Free: func() error {
		if _, now := measure(paths...); now.After(changed) {
			return errors.New("it has just been used")
		}
		for _, id := range runs {
			if _, err := f.home.Run(id); !errors.Is(err, fs.ErrNotExist) {
				return fmt.Errorf("run %s still needs it", id)
			}
		}
		for _, path := range paths {
			if err := f.home.FS.Remove(path); err != nil {
				return err
			}
		}
		return nil
	}})
}

// unrecorded handles a run's folder without a record. If it has had jobs it is no killed submit,
// and may hold a final model.
func (f *finder) unrecorded(id string) {
	r := &store.Run{Home: f.home, Run: record.Run{ID: id}}
	paths := []string{r.Path()}
	r.Config.Storage = f.Storage
	if f.Storage != "" {
		paths = []string{r.Data(), r.Path()}
	}
	names, _ := f.home.FS.List(r.Path())
	jobs, err := f.home.FS.List(r.Path("jobs"))
	switch {
	case id != store.Slug(id) || err != nil && !errors.Is(err, fs.ErrNotExist) || len(names) > 0 && !slices.Contains(names, "workers"):
		// It is not fedsub's: workers is the first thing that a submit makes there.
	case len(jobs) == 0:
		f.leftover("a submit that was cut short", paths...)
	case f.Depth == All:
		f.leftover("a run without a record", paths...)
	default:
		f.remark("%s has lost its run.json and is left alone; `fedsub gc --all --yes`, which takes every ended run, would remove it", r.Path())
	}
}

// builds finds the copies of fedsub that neither a run nor the cron entry starts. A submit renews
// the time of its copy's folder before it records its run.
func (f *finder) builds(users map[string][]string) {
	cron, err := f.home.FS.ReadFile(f.home.Path("cron.json"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return
	}
	going := map[string]bool{}
	for _, item := range f.Items {
		going[item.Owner] = f.Depth == All
	}
	names, _ := f.home.FS.List(f.home.Path("bin"))
	for _, name := range names {
		used := slices.ContainsFunc(users[name], func(id string) bool { return !going[id] })
		if buildName.MatchString(name) && !used && !bytes.Contains(cron, []byte(name)) {
			f.leftoverOf(users[name], "an unused copy of fedsub", f.home.Path("bin", name))
		}
	}
}

// index finds the entries of runs that have no folder. Ticks retire those of all others.
func (f *finder) index() {
	active, _ := f.home.Active()
	for _, id := range slices.Sorted(maps.Keys(active)) {
		_, err := os.Lstat(f.home.Path("runs", id))
		going := slices.ContainsFunc(f.Items, func(item Item) bool { return item.Owner == filepath.Join("runs", id) })
		if !errors.Is(err, fs.ErrNotExist) && !going {
			continue
		}
		for _, life := range active[id] {
			f.leftover("an index entry of no run", f.home.Path("active", id+"."+strconv.Itoa(life)))
		}
	}
}

var (
	buildName  = regexp.MustCompile(`^[0-9a-f]{16}$`)
	stagedName = regexp.MustCompile(`^\.[a-z0-9]{10}\.tmp$`)
)

// staged finds what killed processes never published. It looks only in fedsub's own folders, and
// not in runs', which are swept when they end.
func (f *finder) staged() {
	for _, sub := range []string{"", "bin", "cache", "hosts", "ssh"} {
		names, _ := f.home.FS.List(f.home.Path(sub))
		for _, name := range names {
			if stagedName.MatchString(name) {
				f.leftover("a file that was never finished", f.home.Path(sub, name))
			}
		}
	}
}
