package control

import (
	"slices"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// nearBudget is the share of a budget at which the user is told.
const nearBudget = 0.8

// renew extends, in the ledger, the leases of the run's useful rentals. It returns what copies them
// into the state, from where the ferries pass them on.
func (p *pass) renew(v *view) func(*record.State) {
	if !hasRental(v.state) || p.backendFor(v.run, spec.Vast) == nil {
		return func(*record.State) {}
	}
	r, lease := v.run, p.Config.Vast.Lease.D()
	limits := leaseLimits(v.state, p.Latest())
	var refusal error
	_ = p.changeLedger(v.run.Market, func(account *money.Rental) bool {
		job := v.state.Job(account.Job)
		return account.Run == r.ID && !account.Closed && job != nil && (job.Remote.Rate > account.Rate ||
			job.Stop == "" && job.ID != "" && account.Until.After(v.now) && account.Until.Sub(v.now) < lease*2/3)
	}, func(l *money.Ledger, account *money.Rental) {
		job := v.state.Job(account.Job)
		account.Rate = max(account.Rate, job.Remote.Rate)
		if job.Stop == "" {
			refusal = l.Renew(account, v.now.Add(lease), limits, v.now)
		}
	})
	// A rental that could not be destroyed in time bills beyond its lease, and that is spent too.
	_ = p.changeLedger(v.run.Market, func(account *money.Rental) bool {
		if account.Run != r.ID || account.Closed || v.state.Job(account.Job) == nil {
			return false
		}
		seen, _ := v.look(v.state.Job(account.Job))
		return seen != nil && seen.Stage == listing.Running && v.listings[spec.Vast].Began.After(account.Until)
	}, func(_ *money.Ledger, account *money.Rental) { account.Until = v.listings[spec.Vast].Began })
	ledger, err := rental.ReadLedger(p.Home, v.run.Market)
	if err != nil {
		return func(s *record.State) { s.Trouble(v.now, "the ledger", "no lease can be renewed: "+err.Error()) }
	}
	spend := ledger.Spend(&r.Run, v.now)
	return func(s *record.State) {
		s.Trouble(v.now, "the ledger", "")
		for _, job := range s.Jobs {
			account := ledger.Find(r.ID, job.N)
			if account == nil || job.Backend != spec.Vast {
				continue
			}
			job.Remote.Lease = latest(job.Remote.Lease, account.Until)
			if refusal != nil && job.Remote.Lease.Sub(v.now) < v.leaseMargin() {
				job.Halt(v.now, "%v", refusal)
			}
			if r.Notify && job.ID != "" {
				s.Tell(v.now, "renting", "%s has started renting: %s at %s an hour", r.ID, job.Remote.Model, money.Dollars(job.Remote.Rate))
			}
		}
		if r.Notify && (spend.Submission >= nearBudget*s.Budget || refusal != nil) {
			s.Tell(v.now, "budget", "%s has spent %s of its %s", r.ID, money.Dollars(spend.Submission), money.Dollars(s.Budget))
		}
	}
}

// account closes the accounts of the run's rentals that are gone, and remembers bad machines.
func (p *pass) account(v *view) error {
	if v.state.Clean || !slices.Contains(v.run.Burst().To, spec.Vast) {
		return nil
	}
	return p.changeLedger(v.run.Market, func(account *money.Rental) bool {
		return account.Run == v.run.ID && !account.Closed && account.Job <= v.state.LastJob && v.state.Job(account.Job) == nil
	}, func(_ *money.Ledger, account *money.Rental) {
		end := p.Home.Now()
		for _, job := range v.buried {
			if job.N == account.Job {
				end = job.Cancelled // billing stopped at the destroy, not at its confirmation
			}
		}
		account.Close(end)
	})
}

// blameMachines keeps the machines of faulty rentals from being rented again.
func (p *pass) blameMachines(v *view) error {
	for _, job := range v.state.Jobs {
		if job.Backend != spec.Vast || !job.Remote.Faulty || !job.Cancelled.IsZero() {
			continue
		}
		_, err := rental.LedgerCell(p.Home, v.run.Market).Update(func(l *money.Ledger) error {
			l.Blame(job.Remote.Machine, v.now)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// changeLedger applies change to the accounts that match. It writes only if there are any.
func (p *pass) changeLedger(market string, match func(*money.Rental) bool, change func(*money.Ledger, *money.Rental)) error {
	ledger, err := rental.ReadLedger(p.Home, market)
	if err != nil || !slices.ContainsFunc(ledger.Rentals, match) {
		return err
	}
	_, err = rental.LedgerCell(p.Home, market).Update(func(l *money.Ledger) error {
		for _, account := range l.Rentals {
			if match(account) {
				change(l, account)
			}
		}
		return nil
	})
	return err
}
