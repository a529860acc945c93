package ferry

import (
	"errors"
	"fmt"
	"math"

	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// pay reserves the cost of moving bytes to a rental, or from it, before they move.
func (f *Ferry) pay(down, up int64) error {
	if f.fare(down, up) == 0 {
		return nil
	}
	v, err := f.run.State().Read()
	if err == nil {
		err = f.charge(down, up, money.LimitsOf(v.Value, f.Latest()))
	}
	if err != nil {
		return fmt.Errorf("%w: %w", executor.ErrStopped, err)
	}
	return nil
}

// fare is in dollars.
func (f *Ferry) fare(down, up int64) float64 {
	job := f.job.Load()
	if job.Backend != spec.Vast {
		return 0
	}
	return (float64(down)*job.Remote.DownCost + float64(up)*job.Remote.UpCost) / 1e9
}

func (f *Ferry) charge(down, up int64, limits money.Limits) error {
	_, err := rental.LedgerCell(f.run.Home, f.run.Market).Update(func(l *money.Ledger) error {
		account := l.Find(f.run.ID, f.Agent.Job)
		if account == nil {
			return errors.New("the ledger has no account for it")
		}
		return l.Charge(account, f.fare(down, up), limits, f.run.Home.Now())
	})
	if err == nil {
		f.paid.Sent.Add(down)
		f.paid.Received.Add(up)
	}
	return err
}

// settle charges what has moved beyond what was reserved, such as a file that had to be sent again.
// The host is paid for traffic, and can cause as much of that as it likes.
func (f *Ferry) settle() {
	owed := func(moved, paid int64) int64 {
		const ahead = 1 << 20 // so that pulses do not each write to the ledger
		if moved <= paid {
			return 0
		}
		return moved - paid + ahead
	}
	down, up := owed(f.moved.Sent.Load(), f.paid.Sent.Load()), owed(f.moved.Received.Load(), f.paid.Received.Load())
	if err := f.pay(down, up); errors.Is(err, money.ErrSpent) {
		// Either is tried again at the next look.
		_ = f.recordJob(func(_ *record.State, job *record.Job) { job.Halt(f.run.Home.Now(), "%v", err) })
		_ = f.charge(down, up, money.Limits{Budget: math.Inf(1)})
	}
}
