package control

import (
	"context"
	"errors"
	"fmt"

	"github.com/fedsub/fedsub/internal/reconcile"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// ErrMisuse means that what the user asked for makes no sense as things stand.
var ErrMisuse = errors.New("nothing was changed")

// Add records a run, with its first model if the spec names one. The next tick starts it.
func (c *Controller) Add(ctx context.Context, r *store.Run, env []string) error {
	if err := errors.Join(c.Home.Sync(), c.makeLockDir()); err != nil {
		return err
	}
	r.Home, r.Created, r.Host = c.Home, c.Home.Now(), c.Home.Self.Host
	return c.Home.AddContext(ctx, r, env, func(s *record.State) (err error) {
		*s = *reconcile.FirstState(&r.Run, r.Host, r.Created)
		switch {
		case r.Fork != nil:
			s.Rounds, err = c.closer(r).BeginFork(ctx)
		case r.Spec.Federate != nil:
			s.Rounds, err = c.closer(r).Begin(ctx)
		}
		return err
	})
}

// Cancel aborts a run, or one of its groups with its gang. Ticks then see to it that the jobs end.
func (c *Controller) Cancel(ctx context.Context, r *store.Run, group string, signal int) error {
	if group != "" && r.Spec.Group(group) == nil {
		return fmt.Errorf("run %s has no group %q; %w", r.ID, group, ErrMisuse)
	}
	_ = c.Home.Sync() // only the times in the journal are at stake
	s, err := r.Change(func(s *record.State) error {
		*s = *reconcile.Cancel(&r.Run, s, group, signal, c.Home.Now())
		return nil
	})
	if !sys.Full(err) || group != "" {
		return err
	}
	// There is no room to say so, but the jobs can still be ended. A later tick sees that as a scancel.
	for _, job := range s.Jobs {
		if b := c.backendFor(r, job.Backend); b != nil && job.HasID() {
			err = errors.Join(err, b.Cancel(ctx, r, job))
		}
	}
	return fmt.Errorf("its jobs were told to end, but that could not be recorded; cancel again when there is room: %w", err)
}

// Finish ends a run's training with its newest model. Ticks do the rest.
func (c *Controller) Finish(r *store.Run) (*record.State, error) {
	_ = c.Home.Sync() // only the times in the journal are at stake
	return r.Change(func(s *record.State) error {
		next, err := reconcile.Finish(&r.Run, s, c.Home.Now())
		if err == nil {
			*s = *next
		}
		return err
	})
}

// Resume starts a new life of a run that has ended and been cleaned up. rounds and budget, if not
// zero, replace the run's.
func (c *Controller) Resume(r *store.Run, rounds int, budget float64) error {
	if err := c.Home.Sync(); err != nil {
		return err
	}
	before, err := r.State().Read()
	if err != nil {
		return err
	}
	ask := reconcile.Resumption{Rounds: rounds, Budget: budget, Host: c.Home.Self.Host}
	trial, err := reconcile.Resume(&r.Run, onceUnpacked(before), ask, c.Home.Now())
	if err != nil {
		return fmt.Errorf("%w; %w", err, ErrMisuse)
	}
	if err := unpack(r, before.Value); err != nil {
		return err
	}
	// The index comes first, so that no life is ever on record without ticks knowing of it.
	if err := c.Home.Activate(r.ID, trial.Life); err != nil {
		return err
	}
	_, err = r.Change(func(s *record.State) error {
		if s.Life >= trial.Life {
			return nil // someone else has just resumed it
		}
		next, err := reconcile.Resume(&r.Run, s, ask, c.Home.Now())
		if err == nil {
			*s = *next
		}
		return err
	})
	if errors.Is(err, store.ErrRevised) {
		return nil // someone else has just resumed it
	}
	return err
}

// onceUnpacked returns the state that a run would have after unpacking. A resume is first tried on
// that, so that one which is refused leaves the run packed.
func onceUnpacked(v store.Version[record.State]) *record.State {
	s := v.Copy().Value
	s.Packer = ""
	return s
}

func unpack(r *store.Run, ended *record.State) error {
	if err := r.Unpack(context.Background(), ended); err != nil {
		return fmt.Errorf("unpack run %s: %w", r.ID, err)
	}
	return nil
}
