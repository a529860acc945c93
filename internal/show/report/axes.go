package report

import (
	"cmp"
	"math"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
)

// accrual is an amount, of seconds, dollars or GPU-hours, that grew evenly between two times.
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

func (r *Report) axes(rounds []*commit) (a axes) {
	lives, costs, gpuHours := r.timeAccruals(), r.costAccruals(), r.gpuAccruals()
	for _, c := range rounds {
		a.Round = append(a.Round, float64(c.Round))
		a.Seconds = append(a.Seconds, math.Round(accruedBy(lives, c.closed)*1e4)/1e4)
		a.Cost = append(a.Cost, sixDigits(accruedBy(costs, c.closed)))
		a.GPUHours = append(a.GPUHours, sixDigits(accruedBy(gpuHours, c.closed)))
	}
	return a
}

// timeAccruals count each life of the run from its first job's start. So neither the first wait in
// the queue nor the pause before a resume keeps runs from comparing.
func (r *Report) timeAccruals() (accruals []accrual) {
	earlierLives := make([]accrual, r.facts.state.Life)
	for _, w := range r.workers {
		for _, a := range w.attempts {
			if a.Life < len(earlierLives) {
				life := &earlierLives[a.Life]
				life.from, life.to = earliest(cmp.Or(life.from, a.Start), a.Start), latest(life.to, r.end(a))
			}
		}
	}
	for _, life := range append(earlierLives, accrual{from: r.Status.Started, to: r.Until}) {
		if !life.from.IsZero() && life.to.After(life.from) {
			accruals = append(accruals, accrual{life.from, life.to, life.to.Sub(life.from).Seconds()})
		}
	}
	return accruals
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
