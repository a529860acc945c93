package report

import (
	"cmp"
	"math"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
)

// accrual is an amount, of dollars or GPU-hours, that grew evenly between two times.
type accrual struct {
	from, to time.Time
	amount   float64
}

func accruedBy(accruals []accrual, t time.Time) (sum float64) {
	for _, a := range accruals {
		switch {
		case !t.Before(a.to):
			sum += a.amount
		case t.After(a.from):
			sum += a.amount * float64(t.Sub(a.from)) / float64(a.to.Sub(a.from))
		}
	}
	return sum
}

// axes counts time from the first job's start, so that runs which queued for different times compare.
func (r *Report) axes(rounds []*commit) (a axes) {
	start := cmp.Or(r.Status.Started, r.Status.Created)
	costs, gpuHours := r.costAccruals(), r.gpuAccruals()
	for _, c := range rounds {
		a.Round = append(a.Round, float64(c.Round))
		a.Seconds = append(a.Seconds, math.Round(max(c.closed.Sub(start).Seconds(), 0)*1e4)/1e4)
		a.Cost = append(a.Cost, sixDigits(accruedBy(costs, c.closed)))
		a.GPUHours = append(a.GPUHours, sixDigits(accruedBy(gpuHours, c.closed)))
	}
	return a
}

func (r *Report) gpuAccruals() (accruals []accrual) {
	for _, w := range r.workers {
		for _, a := range w.attempts {
			if w.gpus > 0 {
				accruals = append(accruals, accrual{a.Start, r.end(a), r.gpuHours(w, a)})
			}
		}
	}
	return accruals
}

// costAccruals sum to the run's cost. The ledger has each rental's rate and times until a day after
// its end, and then only a sum. That sum, and traffic, are spread over the attempts on rentals.
func (r *Report) costAccruals() (accruals []accrual) {
	rest := r.Status.Cost
	if ledger := r.facts.ledger; ledger != nil {
		for _, rental := range ledger.Rentals {
			until := earliest(rental.Until, r.facts.now)
			if rental.Run == r.Status.ID && until.After(rental.From) {
				amount := rental.Rate * until.Sub(rental.From).Hours()
				accruals, rest = append(accruals, accrual{rental.From, until, amount}), rest-amount
			}
		}
	}
	if rest <= 0 {
		return accruals
	}
	return append(accruals, r.spreadOverRentals(rest)...)
}

func (r *Report) spreadOverRentals(dollars float64) (accruals []accrual) {
	var total time.Duration
	for _, w := range r.workers {
		for _, a := range w.attempts {
			from, to := cmp.Or(a.Queued, a.Start), r.end(a)
			if kind.Of(a.Backend).Billed && to.After(from) {
				accruals, total = append(accruals, accrual{from: from, to: to}), total+to.Sub(from)
			}
		}
	}
	if total == 0 { // no rental got as far as an attempt
		return []accrual{{r.Status.Created, r.Until, dollars}}
	}
	for i, a := range accruals {
		accruals[i].amount = dollars * float64(a.to.Sub(a.from)) / float64(total)
	}
	return accruals
}

func earliest(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
