package app

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/fedsub/fedsub/internal/remote/synced"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// MeasureSync records in a run what its sync would send to one machine. It fails if that could not be sent.
func (a *App) MeasureSync(r *store.Run) error {
	if r.Spec.Burst == nil {
		return nil
	}
	r.SyncBytes = map[string]int64{}
	var before *spec.Group
	for i := range r.Spec.Groups {
		g := &r.Spec.Groups[i]
		switch {
		case g.Gang != "" || len(g.SyncedPaths()) == 0:
			continue
		case before != nil && len(g.Data) == 0 && len(before.Data) == 0 && slices.Equal(g.Sync, before.Sync):
			r.SyncBytes[g.Name] = r.SyncBytes[before.Name]
			continue
		}
		served, clients := clientsServed(r, g)
		size, err := synced.Files{Spec: &r.Spec, Group: g, Home: a.Home.Dir}.Estimate(served, clients)
		if err != nil {
			return err
		}
		r.SyncBytes[g.Name], before = size, g
		if disk := int64(r.Burst().DiskGB * (1 << 30)); r.Rents() && size > disk {
			return fmt.Errorf("`sync` would put %s on a rental, whose disk has %s; raise burst.disk, or give each client only its own `shard`",
				humanize.IBytes(uint64(size)), humanize.IBytes(uint64(disk)))
		}
	}
	return nil
}

// clientsServed returns for how many clients one worker is likely to need shards, and how many there are.
func clientsServed(r *store.Run, g *spec.Group) (served, clients int) {
	f := r.Spec.Federate
	switch {
	case r.Evaluates(g.Name):
		return 0, 0
	case !r.Trains(g.Name) || f.Clients == 0:
		return 1, g.Count
	}
	tasks := float64(f.Rounds) * max(float64(f.Clients)*f.Fraction, 1) / float64(g.Count)
	return min(int(tasks)+1, f.Clients), f.Clients
}

// measureSyncs does so for a submission. The runs of a sweep mostly share the result.
func (a *App) measureSyncs(runs []*store.Run) error {
	for i, r := range runs {
		if i > 0 && sameSync(runs[i-1], r) {
			r.SyncBytes = runs[i-1].SyncBytes
		} else if err := a.MeasureSync(r); err != nil {
			return err
		}
	}
	return nil
}

func sameSync(a, b *store.Run) bool {
	return slices.EqualFunc(a.Spec.Groups, b.Spec.Groups, func(x, y spec.Group) bool {
		sameShards := len(x.Data) == 0 || a.Spec.SweptKeys() == b.Spec.SweptKeys()
		return sameShards && reflect.DeepEqual(x.Data, y.Data) && slices.Equal(x.Sync, y.Sync)
	})
}

// warnOfOutputs remarks on the first output that a remote worker could not deliver to the project.
func (a *App) warnOfOutputs(r *store.Run) {
	if r.Spec.Burst == nil {
		return
	}
	tried := map[string]bool{}
	for _, g := range r.Spec.Groups {
		for _, output := range g.Outputs {
			folder := nearestFolder(filepath.Join(r.Spec.Dir, output))
			if tried[folder] {
				continue
			}
			tried[folder] = true
			if err := tryWriting(folder); err != nil {
				a.Log.Warnf("%s cannot be written (%v), so the outputs of workers on other machines will go under %s", folder, err, r.Data("outputs"))
				return
			}
		}
	}
}

// nearestFolder returns the path if it is a folder, or else the first one above it that exists.
func nearestFolder(path string) string {
	for {
		if info, err := os.Stat(path); err == nil && info.IsDir() || path == filepath.Dir(path) {
			return path
		}
		path = filepath.Dir(path)
	}
}

// tryWriting writes a byte, since a look at modes would miss a full disk and a spent quota.
func tryWriting(folder string) error {
	file, err := os.CreateTemp(folder, ".fedsub-probe-")
	if err == nil {
		_, err = file.Write([]byte{0})
		err = cmp.Or(err, file.Close())
		_ = os.Remove(file.Name())
	}
	if cause, isPathError := errors.AsType[*fs.PathError](err); isPathError {
		return cause.Err
	}
	return err
}
