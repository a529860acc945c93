package cron

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// Renting reports whether an active run may rent. It fails if it finds none, but cannot read them all.
func Renting(home *store.Home) (bool, error) {
	found, err := anyActive(home, func(r *store.Run) (bool, error) { return r.Rents(), nil })
	if err != nil {
		return false, fmt.Errorf("cannot tell whether an active run may rent: %w", err)
	}
	return found, nil
}

// mayHaveFerries reports whether a job may have a ferry that a tick started, and that could
// therefore be this process's child.
func mayHaveFerries(home *store.Home) bool {
	startedByTick := func(job *record.Job) bool { return job.Remote != nil && !job.Remote.Joined }
	found, err := anyActive(home, func(r *store.Run) (bool, error) {
		state, err := r.State().Read()
		if err != nil {
			return false, err
		}
		return slices.ContainsFunc(state.Value.Jobs, startedByTick), nil
	})
	// A ferry outlasts a fault of the filesystem, but cannot serve a run that is damaged.
	return found || sys.Transient(err)
}

// anyActive reports whether an active run matches. If none does, the error has every failed read.
func anyActive(home *store.Home, matches func(*store.Run) (bool, error)) (bool, error) {
	active, err := home.Active()
	if err != nil {
		return false, err
	}
	var unread []error
	for id := range active {
		r, err := home.Run(id)
		if errors.Is(err, fs.ErrNotExist) {
			continue // it is being submitted or removed
		}
		found := false
		if err == nil {
			found, err = matches(r)
		}
		if found {
			return true, nil
		}
		unread = append(unread, err)
	}
	return false, errors.Join(unread...)
}
