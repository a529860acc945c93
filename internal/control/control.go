// Package control is the tick. A tick reads the world, decides, records what it is about to do,
// does it, and returns. It may be skipped, repeated, run beside others or killed at any point.
//
// The deciding is pure: methods of view work on one run, and the plan functions on the wants of
// all. Methods of pass and Controller read and act.
package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/go-multierror"
	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// Controller ticks for one home.
type Controller struct {
	Home   *store.Home
	Config spec.Config
	// Reload, if set, reads the configuration again. See Latest.
	Reload func() (spec.Config, error)
	// Backends are those that this process may use. Jobs on others are left to other ticks, and
	// Absent says why, if the user can do something about it.
	Backends map[string]backend.Backend
	Absent   map[string]string
	Cluster  backend.Cluster
	Market   backend.Market
	// MarketURL is where Market is, in the terms of Run.Market.
	MarketURL string
	// LocalGPUs lists the cards that a run's local workers may have.
	LocalGPUs func(*store.Run) []string
	Weights   round.Weights
	// Notify, if set, starts delivering a run's notices and does not wait for that.
	Notify func(*store.Run)
	// User is shown to others who wait for the lock.
	User string
	Log  logrus.FieldLogger

	// unshared holds listings by backend while they cannot be written to the home.
	unshared sync.Map
}

// Scope says what a tick is for.
type Scope struct {
	// Runs are those to drive. Nil means every active one.
	Runs []string
	// Eager means that someone waits for these runs, so that a few extra queries are justified to
	// settle an unclear request or confirm an end.
	Eager bool
	// Sweep looks for stray rentals even if none was rented lately.
	Sweep bool
	// Own is the job of Runs[0] that this process is part of. Cancelling it comes last.
	Own int
}

// pass is one tick.
type pass struct {
	*Controller
	Scope
	listings map[string]*snapshotListing
	// wanting are the runs with work that has no job.
	wanting []string
	// freed means that a job has given up what another run may be waiting for.
	freed bool
	last  func()
}

// Tick drives runs one step. A run that fails does not stop the others; the error lists them all.
func (c *Controller) Tick(ctx context.Context, scope Scope) error {
	if c.Home.Installation == "" {
		return nil
	}
	// On a full disk the last offset has to do: rentals must still be destroyed.
	if err := c.Home.Sync(); err != nil {
		c.Log.WithError(err).Debug("cannot read the filesystem's clock")
	}
	p := &pass{Controller: c, Scope: scope, listings: map[string]*snapshotListing{}}
	var problems *multierror.Error
	ids, lives := scope.Runs, map[string][]int(nil)
	if ids == nil {
		var err error
		lives, err = c.Home.Active()
		if err != nil {
			return err
		}
		ids = slices.Sorted(maps.Keys(lives))
	}
	for _, id := range ids {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		r, err := c.Home.Run(id)
		if err == nil {
			err = p.drive(ctx, r, lives[id])
		} else if errors.Is(err, fs.ErrNotExist) {
			continue // it is being submitted, or its submit was killed
		}
		if err != nil {
			problems = multierror.Append(problems, fmt.Errorf("run %s: %w", id, err))
		}
	}
	problems = multierror.Append(problems, p.allocate(ctx), p.sweep(ctx))
	if p.last != nil {
		p.last()
	}
	problems.ErrorFormat = lines
	return problems.ErrorOrNil()
}

func lines(errs []error) string { return errors.Join(errs...).Error() }

// Exclusive runs a tick over all runs unless another such tick is in mid-pass.
func (c *Controller) Exclusive(ctx context.Context, scope Scope) (err error) {
	if c.Home.Installation == "" {
		return nil
	}
	lock := store.NewLock[struct{}](c.Home.System, c.Home.Path("cache"), "tick", false)
	lock.User, lock.Now = c.User, c.Home.Now
	_ = c.Home.Sync() // the tick reports what is wrong with the disk
	lockErr := lock.Hold(ctx, 0, func(*struct{}) { err = c.Tick(ctx, scope) })
	if errors.Is(lockErr, store.ErrBusy) {
		c.Log.Debug(lockErr)
		return nil
	} else if lockErr != nil {
		return c.Tick(ctx, scope) // the lock only saves work, and a full disk must not stop a tick
	}
	return err
}

// Latest returns the configuration as it is now, or Config if that cannot be read. Limits and hosts
// are taken from here, as a wait, a ferry or an agent may live for weeks.
func (c *Controller) Latest() spec.Config {
	if c.Reload == nil {
		return c.Config
	}
	config, err := c.Reload()
	if err != nil {
		c.Log.WithError(err).Debug("cannot read the configuration again")
		return c.Config
	}
	return config
}

// backendFor returns the backend for a run's job, or nil if this process must leave that alone.
func (c *Controller) backendFor(r *store.Run, name string) backend.Backend {
	if name == spec.Vast && r.Market != c.MarketURL {
		return nil
	}
	return c.Backends[name]
}

func (c *Controller) closer(r *store.Run) round.Closer {
	return round.Closer{Run: r, Weights: c.Weights, Config: r.Settings(c.Config)}
}
