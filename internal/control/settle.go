package control

import (
	"context"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/reconcile"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// billTimeout bounds the wait for a provider's bills, which no run needs in order to go on.
const billTimeout = 10 * time.Second

// closeAccounts closes the accounts of the rentals that are gone, and makes a first try at settling them.
func (t *tick) closeAccounts(ctx context.Context, r *store.Run, action reconcile.CloseAccounts) error {
	if err := t.changeLedger(r.Market, func(l *money.Ledger) bool { return action.In(l, t.Home.Now()) }); err != nil {
		return err
	}
	if t.Bills == nil || !slices.ContainsFunc(action.Dropped, func(job *record.Job) bool { return job.Kind().Billed }) {
		return nil
	}
	ledger, err := rental.ReadLedger(t.Home, r.Market)
	if err == nil {
		err = rental.ChangeNotes(t.Home, r.Market, func(notes *rental.Notes) {
			notes.Unsettled = append(notes.Unsettled, action.Unsettled(ledger)...)
		})
	}
	if err != nil {
		t.Log.WithError(err).Debug("the accounts keep their worst case")
	}
	t.settle(ctx)
	return nil
}

// settle compares with the provider's bills the closed accounts that are due for that. If it fails they
// stay as they are, which errs high.
func (t *tick) settle(ctx context.Context) {
	if t.Bills == nil {
		return
	}
	now, pause := t.Home.Now(), 2*kind.Rentals().PollInterval(t.Config)
	due, _ := money.BookDue(rental.ReadNotes(t.Home, t.MarketURL).Unsettled, pause, now)
	if len(due) == 0 {
		return
	}
	err := rental.ChangeNotes(t.Home, t.MarketURL, func(notes *rental.Notes) {
		due, notes.Unsettled = money.BookDue(notes.Unsettled, pause, now)
	})
	if err == nil && len(due) > 0 {
		err = t.settleAccounts(ctx, due, now)
	}
	if err != nil {
		t.Log.WithError(err).Debug("cannot settle the accounts of ended rentals")
	}
}

func (t *tick) settleAccounts(ctx context.Context, due []money.Unsettled, now time.Time) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), billTimeout)
	defer cancel()
	oldest := slices.MinFunc(due, func(a, b money.Unsettled) int { return a.From.Compare(b.From) })
	bills, err := t.Bills.Bills(ctx, oldest.From, now)
	if err != nil {
		return err
	}
	return t.changeLedger(t.MarketURL, func(l *money.Ledger) (changed bool) {
		for _, u := range due {
			if bill, known := bills[u.ID]; known && l.Settle(u, bill, now) {
				changed = true
			}
		}
		return changed
	})
}
