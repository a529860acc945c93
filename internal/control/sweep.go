package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// sweep ends jobs that bear this home's mark and belong to no run: those that arrived after their
// request had been given up, and the rentals of runs that are damaged or deleted.
func (p *pass) sweep(ctx context.Context) error {
	problems := &multierror.Error{ErrorFormat: lines}
	if p.Backends[spec.Vast] != nil && p.listings[spec.Vast] == nil && (p.Runs == nil || p.Sweep) {
		ledger, err := rental.ReadLedger(p.Home, p.MarketURL)
		if err != nil || p.Sweep || ledger.Lately(p.Home.Now()) {
			p.survey(ctx, spec.Vast, backend.Query{Scopes: []string{""}}, p.Home.Now().Add(-time.Second))
		}
	}
	if p.Backends[spec.Slurm] != nil && p.listings[spec.Slurm] == nil && (p.Runs == nil || p.Sweep) {
		if v, err := p.listingCell(spec.Slurm).Read(); err == nil && v.Value.mayHaveStrays() {
			p.survey(ctx, spec.Slurm, backend.Query{Scopes: []string{""}}, time.Time{})
		}
	}
	for _, name := range []string{spec.Slurm, spec.Vast} {
		l := p.listings[name]
		if l == nil || !l.renewed && !p.Sweep {
			continue // the process that made the snapshotListing sweeps by it
		}
		for _, seen := range l.Jobs {
			// A Slurm job that was never recorded was never released.
			if name == spec.Slurm && seen.Stage != listing.Held || !p.stray(name, seen) {
				continue
			}
			job := &record.Job{Backend: name, ID: seen.ID}
			if err := p.Backends[name].Cancel(ctx, nil, job); err != nil {
				problems = multierror.Append(problems, fmt.Errorf("end stray %s: %w", job, err))
			} else {
				p.Log.Infof("ended %s (%s), which belonged to no run", job, seen.Name)
			}
		}
		if name == spec.Vast && l.Trouble == "" {
			problems = multierror.Append(problems, p.closeLapsed(l))
		}
	}
	return problems.ErrorOrNil()
}

// lateness is how long after an unanswered request ticks look for its job, with or without a run.
// Its submitter may be frozen rather than dead, and looking costs one squeue a poll interval.
const lateness = 48 * time.Hour

func (p *pass) expectStray(since time.Time) {
	_, _ = p.listingCell(spec.Slurm).Update(func(l *snapshotListing) error { // a job on hold costs nothing
		l.Sought = latest(l.Sought, since)
		return nil
	})
}

// mayHaveStrays reports that Slurm is worth asking though no run has a job there.
func (l *snapshotListing) mayHaveStrays() bool {
	return !l.Sought.IsZero() && l.Began.Sub(l.Sought) < lateness ||
		slices.ContainsFunc(l.Jobs, func(seen listing.Seen) bool { return seen.Stage == listing.Held })
}

// stray reads the run after the listing, and every job is recorded before it is requested.
func (p *pass) stray(name string, seen listing.Seen) bool {
	id, n, _ := p.Home.ParseJobName(seen.Name)
	r, err := p.Home.Run(id)
	if err == nil {
		var v store.Version[record.State]
		v, err = r.State().Read()
		if err == nil {
			job := v.Value.Job(n)
			return job == nil && n <= v.Value.LastJob || job != nil && job.ID != "" && job.ID != seen.ID || p.lapsed(name, id, n)
		}
	}
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := p.Home.FS.List(p.Home.Path("runs", id)); errors.Is(err, fs.ErrNotExist) {
			return true
		}
	}
	return !errors.Is(err, store.ErrNewer) && p.lapsed(name, id, n)
}

// lapsed reports a rental whose lease is over or nearly so. It goes whatever its run's files say.
func (p *pass) lapsed(name, run string, n int) bool {
	if name != spec.Vast {
		return false
	}
	ledger, err := rental.ReadLedger(p.Home, p.MarketURL)
	if err != nil {
		return false
	}
	account := ledger.Find(run, n)
	return account != nil && (account.Closed || account.Until.Sub(p.Home.Now()) < min(p.Config.Vast.Lease.D()/10, time.Minute))
}

// closeLapsed closes the accounts that no run will: their lease is over and their rental is gone.
func (p *pass) closeLapsed(l *snapshotListing) error {
	lapsed := func(account *money.Rental) bool {
		return !account.Closed && l.Began.After(account.Until) && len(l.named(p.Home.JobName(account.Run, account.Job))) == 0
	}
	return p.changeLedger(p.MarketURL, lapsed, func(_ *money.Ledger, account *money.Rental) { account.Close(p.Home.Now()) })
}
