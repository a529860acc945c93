package control

import (
	"errors"
	"fmt"

	"github.com/fedsub/fedsub/internal/reconcile"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// errResumedByAnother is the error of a revision that has lost to another resume.
var errResumedByAnother = fmt.Errorf("another resume came first, so --set does not apply; %w", ErrMisuse)

// Revise returns the revision that assignments of --set make of a run, for its next life, and changes
// nothing. The result is nil if the spec has those values already.
func (c *Controller) Revise(r *store.Run, assignments []string) (*store.Run, error) {
	state, err := r.State().Read()
	if errors.Is(err, store.ErrRevised) {
		return nil, errResumedByAnother
	} else if err != nil {
		return nil, err
	}
	revised, changes, err := spec.Revise(reconcile.SpecAsItStands(&r.Run, state.Value), assignments)
	if err != nil || len(changes) == 0 {
		return nil, err
	}
	name := record.NewRevision(state.Value.Life+1, c.Home.Nonce())
	return &store.Run{Home: r.Home, Run: r.Revised(name, revised, changes)}, nil
}

// ResumeRevised is Resume with a revision that Revise has made of r.
func (c *Controller) ResumeRevised(r, next *store.Run, rounds int, budget float64) error {
	if err := c.Home.Sync(); err != nil {
		return err
	}
	ask := reconcile.Resumption{Rounds: rounds, Budget: budget, Host: c.Home.Self.Host, Revision: &next.Run}
	beginLife := func(s *record.State) error {
		if s.Life+1 != next.Revision.Life() {
			return errResumedByAnother
		}
		first, err := reconcile.Resume(&r.Run, s, ask, c.Home.Now())
		if err != nil {
			return fmt.Errorf("%w; %w", err, ErrMisuse)
		}
		*s = *first
		return nil
	}
	trial, err := r.State().Read()
	if err == nil {
		err = beginLife(onceUnpacked(trial))
	}
	if err == nil {
		err = unpack(r, trial.Value)
	}
	if err == nil {
		err = r.Stage(next)
	}
	if err == nil {
		err = c.Home.Activate(r.ID, next.Revision.Life())
	}
	if err == nil {
		_, err = r.Change(beginLife)
	}
	return concludeRevision(r, next, err)
}

// concludeRevision goes by the state, since a commit can stand although it reported an error.
func concludeRevision(r, next *store.Run, commitErr error) error {
	current, state, err := r.Follow(store.Version[record.State]{})
	switch {
	case err != nil:
		return commitErr
	case current.Revision == next.Revision:
		_ = current.UpdateRunFile() // or the next tick does
		return nil
	case commitErr != nil && state.Value.Life >= next.Revision.Life():
		// Only a still later revision could hide that this one has had its turn.
		if current.Revision.Life() <= next.Revision.Life() {
			next.Unstage()
		}
		return errResumedByAnother
	}
	return commitErr
}
