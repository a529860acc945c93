package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/array"
	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/reconcile"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// sweep ends strays: jobs that bear this home's mark and belong to no run.
func (t *tick) sweep(ctx context.Context) error {
	if t.Runs == nil || t.Sweep {
		t.listForStrayRentals(ctx)
		t.listForStrayHeldJobs(ctx)
	}
	problems := noProblems()
	for _, at := range t.listed {
		k, l := at.kind, t.listings[at.name]
		// The process that renewed a listing sweeps by it.
		if !t.renewed[at.name] && !t.Sweep {
			continue
		}
		for _, seen := range l.Jobs {
			if reconcile.MayBeStray(k, seen) && t.isStray(k, seen) {
				problems = multierror.Append(problems, t.endStray(ctx, at, seen))
			}
		}
		if k.Billed && l.Trouble == "" {
			problems = multierror.Append(problems, t.changeLedger(t.MarketURL, func(ledger *money.Ledger) bool {
				return reconcile.CloseLapsedAccounts(ledger, l, t.Home.Installation, t.Home.Now())
			}))
			t.settle(ctx)
		}
	}
	return problems.ErrorOrNil()
}

// allJobs is the query for a home's jobs where no run has any.
var allJobs = backend.Query{Scopes: []string{""}}

func (t *tick) notListedYet(k *kind.Kind) bool {
	return t.hasBackend(k.Name) && t.listings[t.ownService(k).name] == nil
}

func (t *tick) listForStrayRentals(ctx context.Context) {
	if !t.notListedYet(kind.Rentals()) {
		return
	}
	ledger, err := rental.ReadLedger(t.Home, t.MarketURL)
	if err != nil || t.Sweep || ledger.Lately(t.Home.Now()) || t.straysAreExpected(kind.Rentals()) {
		t.listing(ctx, t.ownService(kind.Rentals()), allJobs, t.Home.Now().Add(-time.Second))
	}
}

func (t *tick) listForStrayHeldJobs(ctx context.Context) {
	for i := range kind.All {
		k := &kind.All[i]
		if !k.SubmitsOnHold || !t.notListedYet(k) {
			continue
		}
		if t.straysAreExpected(k) {
			t.listing(ctx, t.ownService(k), allJobs, time.Time{})
		}
	}
}

// watchForLateJobs has later ticks look for the jobs of unanswered requests, which may yet arrive when
// their run is long over. It returns the jobs for which that could not be recorded.
func (t *tick) watchForLateJobs(r *store.Run, s *record.State) (unwatched map[int]bool) {
	unwatched = map[int]bool{}
	for _, job := range s.Jobs {
		if job.Step() == record.JobUnanswered {
			unwatched[job.N] = t.expectStray(r, job.Kind(), job.Unclear) != nil
		}
	}
	return unwatched
}

// expectStray notes that a stray may appear from that time on. Only one that is on hold or billed needs
// looking for, since any other starts, finds that no run wants it, and ends.
func (t *tick) expectStray(r *store.Run, k *kind.Kind, since time.Time) error {
	service := t.serviceFor(r, k)
	if service.backend == nil || !k.SubmitsOnHold && !k.Billed {
		return nil
	}
	_, err := t.listingCell(service).Update(func(l *listing.Listing) error {
		l.Sought = record.Latest(l.Sought, since)
		return nil
	})
	return err
}

// straysAreExpected is false if the listing's cell cannot be read. A later tick then looks.
func (t *tick) straysAreExpected(k *kind.Kind) bool {
	last, err := t.listingCell(t.ownService(k)).Read()
	return err == nil && last.Value.MayHaveStrays()
}

// isStray checks a listed job against its run, which is read after the listing.
func (t *tick) isStray(k *kind.Kind, seen listing.Seen) bool {
	id, n, _ := t.Home.ParseJobName(seen.Name)
	_, s, err := t.readRun(id)
	switch {
	case err == nil && reconcile.Disowns(s, n, seen):
		return true
	case errors.Is(err, fs.ErrNotExist) && t.runFolderIsGone(id):
		return true
	case errors.Is(err, store.ErrNewer) || !k.Billed:
		return false
	}
	ledger, err := rental.ReadLedger(t.Home, t.MarketURL)
	return err == nil && reconcile.LeaseHasLapsed(ledger, id, n, t.Config, t.Home.Now())
}

func (c *Controller) readRun(id string) (*store.Run, *record.State, error) {
	r, err := c.Home.RunOrDamage(id)
	if err != nil {
		return nil, nil, err
	}
	r, version, err := r.Follow(store.Version[record.State]{})
	return r, version.Value, err
}

func (t *tick) runFolderIsGone(id string) bool {
	_, err := t.Home.FS.List(t.Home.Path("runs", id))
	return errors.Is(err, fs.ErrNotExist)
}

func (t *tick) endStray(ctx context.Context, at service, seen listing.Seen) error {
	job := &record.Job{Backend: at.kind.Name, ID: array.WholeID(seen.ID)}
	if err := at.backend.Cancel(ctx, nil, job); err != nil {
		return fmt.Errorf("end stray %s: %w", job, err)
	}
	t.Log.Infof("ended %s (%s), which belonged to no run", job, seen.Name)
	return nil
}
