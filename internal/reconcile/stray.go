package reconcile

import (
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// A stray is a job that bears this home's mark and belongs to no run: one that arrived after its
// request had been given up, or a rental whose run is damaged or deleted.

// MayBeStray reports whether a listed job is worth checking against its run.
func MayBeStray(backend *kind.Kind, seen listing.Seen) bool {
	if backend.SubmitsOnHold {
		return seen.Stage == listing.Held // a job that was never recorded was never released
	}
	return seen.Stage != listing.Ended
}

// Disowns reports that a run has no use for the listed job that bears the name of its job n.
// The state must have been read after the listing, since every job is recorded before it is requested.
func Disowns(s *record.State, n int, seen listing.Seen) bool {
	jobs := s.Requested(n)
	if len(jobs) == 0 {
		return n <= s.LastJob // a later number means that this state is stale
	}
	return jobs[0].HasID() && !listing.SameRequest(jobs[0].ID, seen.ID)
}

// LeaseHasLapsed reports a rental whose lease is over or nearly so. It is ended whatever its run's files say.
func LeaseHasLapsed(l *money.Ledger, run string, n int, config spec.Config, now time.Time) bool {
	account := l.Find(run, n)
	if account == nil {
		return false
	}
	return account.Closed || account.Until.Sub(now) < min(config.Lease()/10, time.Minute)
}

// CloseLapsedAccounts closes in l the accounts that no run will close: their lease is over and their
// rental is gone. It reports whether there were any.
func CloseLapsedAccounts(l *money.Ledger, rentals *listing.Index, installation string, now time.Time) (due bool) {
	for _, account := range l.Rentals {
		listed := len(rentals.Named(record.JobName(installation, account.Run, account.Job))) > 0
		if !account.Closed && rentals.Began.After(account.Until) && !listed {
			account.Close(now)
			due = true
		}
	}
	return due
}
