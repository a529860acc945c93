package ferry

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// Traffic is a number of bytes to a machine, and from it.
type Traffic struct{ Sent, Received int64 }

// Reserve charges the budget for traffic before it moves. If the budget does not allow it, the
// error matches executor.ErrStopped. Every other fault is waited out until ctx ends, since giving
// up would throw paid work away, and the lease bounds what waiting costs.
func (f *Ferry) Reserve(ctx context.Context, traffic Traffic) error {
	mayPass := func(err error) bool { return !errors.Is(err, money.ErrSpent) }
	err := f.retry(ctx, "charge traffic to the budget", mayPass, func() error { return f.TryReserve(traffic) })
	if errors.Is(err, money.ErrSpent) {
		return fmt.Errorf("%w: %w", executor.ErrStopped, err)
	}
	return err
}

// TryReserve makes one try at what Reserve does, for callers that come again by themselves.
func (f *Ferry) TryReserve(traffic Traffic) error {
	if f.cost(traffic) == 0 {
		return nil
	}
	state, err := f.run.State().Read()
	if err != nil {
		return err
	}
	return f.charge(traffic, money.LimitsOf(state.Value, f.Latest()))
}

// cost is in dollars.
func (f *Ferry) cost(traffic Traffic) float64 {
	const gigabyte = 1e9
	job := f.Job()
	if !job.Kind().Billed {
		return 0
	}
	return (float64(traffic.Sent)*job.Remote.DownCost + float64(traffic.Received)*job.Remote.UpCost) / gigabyte
}

// charge puts traffic on the job's account in the ledger.
func (f *Ferry) charge(traffic Traffic, limits money.Limits) error {
	_, err := rental.LedgerCell(f.run.Home, f.run.Market).Update(func(ledger *money.Ledger) error {
		account := ledger.Find(f.run.ID, f.Agent.Job)
		if account == nil {
			return errors.New("its cost is not on record")
		}
		return ledger.Charge(account, f.cost(traffic), limits, f.run.Home.Now())
	})
	if err != nil {
		return err
	}
	f.paidSent.Add(traffic.Sent)
	f.paidReceived.Add(traffic.Received)
	return nil
}

// chargeExtraTraffic charges what has moved beyond what was reserved, such as a file that had to be
// sent again. A rental's owner is paid for traffic, and can cause as much of it as they like.
func (f *Ferry) chargeExtraTraffic() {
	if !f.chargingExtra.CompareAndSwap(false, true) {
		return
	}
	defer f.chargingExtra.Store(false)
	moved := f.link.Traffic()
	extra := Traffic{
		Sent:     toCharge(moved.Sent, f.paidSent.Load()),
		Received: toCharge(moved.Received, f.paidReceived.Load()),
	}
	err := f.TryReserve(extra)
	if !errors.Is(err, money.ErrSpent) {
		return
	}
	// The bytes have moved, so they are charged whatever the budget says. If either step fails, the
	// next look tries it again.
	_ = f.changeJob(func(_ *record.State, job *record.Job) { job.Halt(f.run.Home.Now(), "%v: %v", executor.ErrStopped, err) })
	_ = f.charge(extra, money.Limits{Budget: math.Inf(1)})
}

// toCharge returns the bytes that are not paid for, and some in advance, so that not every pulse
// causes a write to the ledger.
func toCharge(moved, paid int64) int64 {
	const advance = 1 << 20
	if moved <= paid {
		return 0
	}
	return moved - paid + advance
}
