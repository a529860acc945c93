package control

import (
	"errors"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/store"
)

// cleanUp removes the temporary files that killed processes left of an ended run, and marks it as clean.
func (t *tick) cleanUp(r *store.Run, ended *record.State) (*record.State, error) {
	if ended.Rounds != nil {
		if err := round.Seal(r); err != nil {
			return nil, err
		}
	}
	ids, err := r.WorkersWithCells()
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		if err := r.Worker(id).Trim(); err != nil {
			return nil, err
		}
	}
	if err := t.removeLeftovers(r, ended); err != nil {
		return nil, err
	}
	if len(r.Spec.SecretNames()) > 0 {
		if err := r.RemoveSecrets(ended.Life); err != nil {
			return nil, err
		}
	}
	return r.Change(func(s *record.State) error {
		if s.Life == ended.Life {
			s.Clean = true
			s.Troubles, s.Holds = nil, nil
		}
		return nil
	})
}

func (t *tick) removeLeftovers(r *store.Run, ended *record.State) error {
	leftovers, err := t.listLeftovers(r, ended)
	if err != nil {
		return err
	}
	// The list is safe to act on only if the run was not resumed before it was complete.
	current, err := r.State().Read()
	if err != nil || current.Value.Life != ended.Life {
		return err
	}
	for _, path := range leftovers {
		if err := t.Home.FS.Remove(path); err != nil {
			return err
		}
	}
	return nil
}

// listLeftovers lists every scratch folder of the run, and whatever was staged and never published.
func (t *tick) listLeftovers(r *store.Run, ended *record.State) (paths []string, err error) {
	cached, _ := t.Home.FS.List(t.Home.Path("cache")) // or the next run's end sees to it
	for _, name := range store.Abandoned(cached) {
		paths = append(paths, t.Home.Path("cache", name))
	}
	scratch := r.Data("work")
	dirs := []string{scratch, r.Path(), r.Path("jobs"), r.Path("workers"), r.Path("logs")}
	if ended.Rounds != nil {
		for _, inbox := range round.Inboxes(ended.Rounds) {
			dirs = append(dirs, r.Models(inbox))
		}
	}
	for _, dir := range dirs {
		names, err := t.Home.FS.List(dir)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
		for _, name := range names {
			if dir == scratch || strings.HasSuffix(name, ".tmp") {
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	return paths, nil
}
