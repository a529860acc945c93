// Package control is the tick. A tick observes the world, has package reconcile decide, commits the
// plan, and applies it. It may be skipped, repeated, run beside others or killed at any point.
//
// No decision is made here: this package only reads, records and acts.
package control

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/hashicorp/go-multierror"
	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/slurm"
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
	// Connect returns a run's backend, where the run chooses its address. The result is nil if this
	// process must leave the run's jobs to other ticks.
	Connect func(*store.Run) backend.Addressed
	Cluster backend.Cluster
	Market  backend.Market
	// Bills, if set, is Market's word on what rentals have cost.
	Bills backend.Biller
	// MarketURL is where Market is, in the terms of Run.Market.
	MarketURL string
	// LocalGPUs lists the cards that a run's local workers may have.
	LocalGPUs func(*store.Run) ([]string, error)
	Weights   round.Weights
	// Policy, if set, returns the cluster's limits as far as they can be read.
	Policy func(context.Context) slurm.Policy
	// Architectures, if set, lists those of the nodes on which a run's agent can run, or none if that is unknown.
	Architectures func(*store.Run) []string
	// Notify, if set, starts delivering a run's notices and does not wait for that.
	Notify func(*store.Run)
	// Upkeep, if set, sees to a run's files before the run is driven.
	Upkeep func(*store.Run)
	// User is shown to others who wait for the lock.
	User string
	Log  logrus.FieldLogger

	// unshared holds listings by service while they cannot be written to the home.
	unshared sync.Map
}

// Scope says what a tick is for.
type Scope struct {
	// Runs are those to drive. Nil means every active one.
	Runs []string
	// Except are runs to leave out, because the caller drives them by itself.
	Except map[string]bool
	// Eager means that someone waits for these runs, so that a few extra queries are justified to
	// settle an unanswered request or confirm an end.
	Eager bool
	// Sweep looks for stray rentals even if none was rented lately.
	Sweep bool
	// Own is the job of Runs[0] that this process is part of. Cancelling it comes last.
	Own int
	// repeated means that this tick was started by another, and starts none itself.
	repeated bool
}

// tick is one pass over the runs.
type tick struct {
	*Controller
	Scope
	// listings are the shared ones that this tick has read, by service. renewed has the services that it asked itself.
	listings map[string]*listing.Index
	renewed  map[string]bool
	// listed are the services of listings.
	listed []service
	// wanting are the runs with work that has no job.
	wanting []string
	// freed means that a job has given up what another run may be waiting for.
	freed bool
	// withdrew means that a job has been dropped after its run was decided on.
	withdrew bool
	// outputSettled means that the run which is being driven may end now.
	outputSettled bool
	// cancelOwnJob, if set, ends the job that this process is part of.
	cancelOwnJob func()
}

// Tick drives runs one step. A run that fails does not stop the others; the error lists them all.
func (c *Controller) Tick(ctx context.Context, scope Scope) error {
	if c.Home.Installation == "" {
		return nil
	}
	// On a full disk the last measure has to do: rentals must still be destroyed.
	if err := c.Home.Sync(); err != nil {
		c.Log.WithError(err).Debug("cannot read the filesystem's clock")
	}
	t := &tick{Controller: c, Scope: scope, listings: map[string]*listing.Index{}, renewed: map[string]bool{}}
	ids := scope.Runs
	var indexedLives map[string][]int
	if ids == nil {
		var err error
		indexedLives, err = c.Home.Active()
		if err != nil {
			return err
		}
		ids = slices.Sorted(maps.Keys(indexedLives))
	}
	problems := noProblems()
	for _, id := range ids {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if scope.Except[id] {
			continue
		}
		if err := t.drive(ctx, id, indexedLives[id]); err != nil {
			problems = multierror.Append(problems, fmt.Errorf("run %s: %w", id, err))
		}
	}
	problems = multierror.Append(problems, t.serveWants(ctx))
	problems = multierror.Append(problems, t.sweep(ctx))
	problems = multierror.Append(problems, t.replaceWithdrawnJobs(ctx))
	if t.cancelOwnJob != nil {
		t.cancelOwnJob()
	}
	return problems.ErrorOrNil()
}

// noProblems begins a list of errors that prints one to a line.
func noProblems() *multierror.Error {
	return &multierror.Error{ErrorFormat: func(errs []error) string { return errors.Join(errs...).Error() }}
}

// Exclusive runs a tick over all runs unless another such tick is under way.
func (c *Controller) Exclusive(ctx context.Context, scope Scope) error {
	if c.Home.Installation == "" {
		return nil
	}
	lock := store.NewLock[struct{}](c.Home.System, c.Home.Path("cache"), "tick", false)
	lock.User, lock.Now = c.User, c.Home.Now
	_ = c.Home.Sync() // the tick reports what is wrong with the disk
	var tickErr error
	lockErr := lock.Hold(ctx, 0, func(*struct{}) { tickErr = c.Tick(ctx, scope) })
	switch {
	case errors.Is(lockErr, store.ErrBusy):
		c.Log.Debug(lockErr)
		return nil
	case lockErr != nil:
		return c.Tick(ctx, scope) // the lock only saves work, and a full disk must not stop a tick
	}
	return tickErr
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

func (c *Controller) closer(r *store.Run) round.Closer {
	return round.Closer{Run: r, Weights: c.Weights, Config: r.Settings(c.Config)}
}
