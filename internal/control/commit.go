package control

import (
	"errors"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/reconcile"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// commit decides on a snapshot and records the plan. Workers, the ledger and the run's state are
// separate cells, and the state may rest only on what the other two hold. So verdicts and leases are
// recorded first, and the plan that is committed is decided with them in the snapshot.
func (t *tick) commit(r *store.Run, snapshot reconcile.Snapshot) (decision, error) {
	now := t.Home.Now()
	d := decision{Plan: reconcile.Decide(snapshot, now), at: now}
	if snapshot.State.Clean {
		return d, nil
	}
	verdictErr := t.recordVerdicts(r, snapshot, d.Verdicts, now)
	snapshot.Accounts = t.renewLeases(r, snapshot, now)
	observed := snapshot.State
	_, err := r.Change(func(current *record.State) error {
		if !reconcile.SameJobs(observed, current) {
			return errOvertaken
		}
		snapshot.State = current
		d.Plan = reconcile.Decide(snapshot, now)
		*current = *d.State
		return nil
	})
	if err != nil && !sys.Full(err) {
		return decision{}, err
	}
	d.unrecorded = errors.Join(err, verdictErr)
	return d, nil
}

// recordVerdicts also puts the workers, as they are afterwards, into the snapshot's map.
func (t *tick) recordVerdicts(r *store.Run, snapshot reconcile.Snapshot, verdicts []reconcile.Verdict, now time.Time) (lastErr error) {
	for _, verdict := range verdicts {
		id := verdict.Worker
		version, err := r.Worker(id).Update(func(w *record.Worker) error {
			if verdict, stillHolds := snapshot.Judge(id, w.Last(), now); stillHolds {
				verdict.Apply(w.Last(), now)
			}
			return nil
		})
		if err != nil {
			lastErr = err
			continue
		}
		snapshot.Workers[id] = version.Value
		if last := version.Value.Last(); last != nil && !last.Live() {
			_ = t.Home.FS.Remove(r.Scratch(id, last.N)) // or the run's clean-up does
		}
	}
	return lastErr
}

// renewLeases brings the ledger up to date for the run's rentals, and returns it. A change that
// fails is tried again by the next tick, and a lease that is not renewed stops its rental in time.
func (t *tick) renewLeases(r *store.Run, snapshot reconcile.Snapshot, now time.Time) *reconcile.Accounts {
	if !snapshot.HasRental() || t.backendFor(r, kind.Rentals().Name) == nil {
		return nil
	}
	limits := money.LimitsOf(snapshot.State, t.Latest()).ForLeases()
	accounts := &reconcile.Accounts{}
	_ = t.changeLedger(r.Market, func(l *money.Ledger) (due bool) {
		due, accounts.Refusal = snapshot.RenewLeases(l, limits, now)
		return due
	})
	_ = t.changeLedger(r.Market, snapshot.ChargeOverruns)
	accounts.Ledger, accounts.Unreadable = rental.ReadLedger(t.Home, r.Market)
	return accounts
}

// changeLedger commits a change to a market's ledger. It tries the change on a copy first, and writes
// only if that reports something due, so a home that never rented gets no ledger.
func (t *tick) changeLedger(market string, change func(*money.Ledger) (due bool)) error {
	trial, err := rental.ReadLedger(t.Home, market)
	if err != nil || !change(trial) {
		return err
	}
	_, err = rental.LedgerCell(t.Home, market).Update(func(l *money.Ledger) error {
		change(l)
		return nil
	})
	return err
}
