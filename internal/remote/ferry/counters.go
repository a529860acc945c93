package ferry

import (
	"context"
	"errors"
	"math"

	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/backend/rental/offer"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// CountingLink is a Link that can read its machine's network counters.
type CountingLink interface {
	// Counters is all that has gone to and from the machine since it started, over any connection. It
	// makes one try, and gives up after a short while.
	Counters(ctx context.Context) (Traffic, error)
}

// chargeCountedTraffic charges what a rental has moved by itself, such as packages and data sets. It
// compares the machine's counters with the whole account, so it needs to know nothing of earlier ferries.
func (f *Ferry) chargeCountedTraffic(ctx context.Context) {
	link, counts := f.link.(CountingLink)
	if !counts || !f.Job().Kind().Billed {
		return
	}
	counted, err := link.Counters(ctx)
	if err != nil || f.cost(counted) <= math.Float64frombits(f.countedDollars.Load()) {
		return
	}
	f.chargeExtraTraffic() // The counters include those bytes, which must not be charged after them.
	// Some bytes are charged in advance, so that not every pulse causes a write to the ledger.
	dollars := f.cost(Traffic{Sent: toCharge(counted.Sent, 0), Received: toCharge(counted.Received, 0)})
	refusal, err := f.raiseTrafficTo(dollars + offer.ImageGB*f.Job().Remote.DownCost)
	if err == nil && refusal != nil {
		err = f.changeJob(func(_ *record.State, job *record.Job) {
			job.Halt(f.run.Home.Now(), "%v: %v", executor.ErrStopped, refusal)
		})
	}
	if err == nil { // Otherwise the next pulse tries again.
		f.countedDollars.Store(math.Float64bits(dollars))
	}
}

// raiseTrafficTo charges whatever the budget says, since the bytes have moved. refusal is what the budget said.
func (f *Ferry) raiseTrafficTo(dollars float64) (refusal, err error) {
	state, err := f.run.State().Read()
	if err != nil {
		return nil, err
	}
	limits := money.LimitsOf(state.Value, f.Latest())
	_, err = rental.LedgerCell(f.run.Home, f.run.Market).Update(func(ledger *money.Ledger) error {
		account := ledger.Find(f.run.ID, f.Agent.Job)
		if account == nil {
			return errors.New("its cost is not on record")
		}
		refusal = ledger.RaiseTraffic(account, dollars, limits, f.run.Home.Now())
		return nil
	})
	return refusal, err
}
