package reconcile

import (
	"iter"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/backend/rental/offer"
	"github.com/fedsub/fedsub/internal/record"
)

// nearBudget is the share of a budget at which the user is told.
const nearBudget = 0.8

const ledgerSubject = "the ledger"

// Accounts is the ledger as it stands after RenewLeases. A lease is renewed there first, then copied
// into the run's state, and from there passed on by the rental's ferry.
type Accounts struct {
	Ledger *money.Ledger
	// Unreadable is why there is no Ledger.
	Unreadable error
	// Refusal is why a lease got less than a full renewal.
	Refusal error
}

// HasRental reports whether any of the run's jobs is billed.
func (s Snapshot) HasRental() bool {
	return slices.ContainsFunc(s.State.Jobs, func(job *record.Job) bool { return job.Kind().Billed })
}

// openAccounts yields the run's open accounts that still have a job, each with its job.
func (s Snapshot) openAccounts(l *money.Ledger) iter.Seq2[*money.Rental, *record.Job] {
	return func(yield func(*money.Rental, *record.Job) bool) {
		for _, account := range l.Rentals {
			job := s.State.Job(account.Job)
			if account.Run == s.Run.ID && !account.Closed && job != nil && !yield(account, job) {
				return
			}
		}
	}
}

// RenewLeases extends in l the leases of the run's useful rentals that are a third used, and notes
// prices that have risen. It reports whether any account was due for that, and what cut a renewal short.
func (s Snapshot) RenewLeases(l *money.Ledger, limits money.Limits, now time.Time) (due bool, refusal error) {
	lease := s.Config.Lease()
	for account, job := range s.openAccounts(l) {
		left := account.Until.Sub(now)
		needsRenewal := !job.Halted() && job.HasID() && left > 0 && left < lease*2/3
		priceRose := job.Remote.Rate > account.Rate
		if !needsRenewal && !priceRose {
			continue
		}
		due = true
		account.Rate = max(account.Rate, job.Remote.Rate)
		if !job.Halted() {
			refusal = l.Renew(account, now.Add(lease), limits, now)
		}
	}
	return due, refusal
}

// ChargeOverruns adds to l the time for which rentals were seen running beyond their leases, as when
// they could not be destroyed in time. It reports whether there were any.
func (s Snapshot) ChargeOverruns(l *money.Ledger) (due bool) {
	for account, job := range s.openAccounts(l) {
		if s.sight(job).Stage == listing.Running && s.listedAt(job).After(account.Until) {
			account.Until = s.listedAt(job)
			due = true
		}
	}
	return due
}

// followAccounts copies leases into the state, and stops the rentals that the budget no longer covers.
func followAccounts(d *draft) {
	accounts := d.Accounts
	if accounts == nil {
		return
	}
	if accounts.Unreadable != nil {
		d.State.Trouble(d.now, ledgerSubject, "no lease can be renewed: "+accounts.Unreadable.Error())
		return
	}
	d.State.Trouble(d.now, ledgerSubject, "")
	for _, job := range d.State.Jobs {
		account := accounts.Ledger.Find(d.Run.ID, job.N)
		if account == nil || !job.Kind().Billed {
			continue
		}
		job.Remote.Lease = record.Latest(job.Remote.Lease, account.Until)
		if accounts.Refusal != nil && d.leaseIsEnding(job) {
			job.Halt(d.now, "%v", accounts.Refusal)
		}
		if d.Run.Notify && job.HasID() {
			d.State.Tell(d.now, "renting", "%s has started renting: %s at %s an hour", d.Run.ID, job.Remote.Model, money.Dollars(job.Remote.Rate))
		}
	}
	spent := accounts.Ledger.Spend(d.Run, d.now).Submission
	runningLow := spent >= nearBudget*d.State.Budget || accounts.Refusal != nil
	if d.Run.Notify && runningLow {
		d.State.Tell(d.now, "budget", "%s has spent %s of its %s", d.Run.ID, money.Dollars(spent), money.Dollars(d.State.Budget))
	}
}

// leaseMargin is how long before its lease ends a rental is told to stop.
func (d *draft) leaseMargin() time.Duration { return min(d.Config.Lease()/4, 4*time.Minute) }

func (d *draft) leaseIsEnding(job *record.Job) bool {
	return job.Remote.Lease.Sub(d.now) < d.leaseMargin()
}

func (d *draft) closeAccounts() CloseAccounts {
	action := CloseAccounts{Run: d.Run.ID, State: d.State, BilledUntil: map[int]time.Time{}, Dropped: d.dropped}
	for _, job := range d.dropped {
		action.BilledUntil[job.N] = job.Cancelled
	}
	return action
}

// In closes the accounts in l, and reports whether there were any.
func (c CloseAccounts) In(l *money.Ledger, now time.Time) (due bool) {
	for _, account := range l.Rentals {
		// A job with a later number was recorded after this state, and is not gone.
		jobIsGone := account.Job <= c.State.LastJob && c.State.Job(account.Job) == nil
		if account.Run != c.Run || account.Closed || !jobIsGone {
			continue
		}
		end, known := c.BilledUntil[account.Job]
		if !known {
			end = now
		}
		account.Close(end)
		due = true
	}
	return due
}

// Unsettled lists the dropped rentals, with what fedsub saw of their cost. Their accounts in l must be closed.
func (c CloseAccounts) Unsettled(l *money.Ledger) (unsettled []money.Unsettled) {
	for _, job := range c.Dropped {
		account := l.Find(c.Run, job.N)
		if account == nil {
			continue
		}
		u := money.Unsettled{
			Run: c.Run, Job: job.N, ID: job.ID, From: account.From, Ended: account.Until,
			Traffic: max(account.TrafficCost()-offer.ImageGB*job.Remote.DownCost, 0),
		}
		if !job.Running.IsZero() {
			u.Time = account.Rate * max(account.Until.Sub(job.Running).Hours(), 0)
		}
		unsettled = append(unsettled, u)
	}
	return unsettled
}
