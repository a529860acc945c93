// Package money bounds what rentals cost. A cost is reserved in the ledger before it can arise:
// a rental's lease before the rental exists and before each renewal, and traffic before it moves.
// The ledger is one cell, so two ticks can never both spend the same dollar.
package money

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

const (
	day = 24 * time.Hour
	// badFor is how long a machine that failed is not rented again.
	badFor = 7 * day
)

// ErrSpent means that a budget does not allow a cost.
var ErrSpent = errors.New("would be passed")

// Ledger lists one home's rentals.
type Ledger struct {
	Rentals []*Rental `json:"rentals,omitempty"`
	// Past sums the rentals that ended over a day ago, by submission and then by run.
	Past map[string]map[string]float64 `json:"past,omitempty"`
	// Bad lists machines that failed, and when.
	Bad map[int64]time.Time `json:"bad,omitempty"`
}

// Rental is the account of one job.
type Rental struct {
	Run        string    `json:"run"`
	Job        int       `json:"job"`
	Submission string    `json:"submission"`
	Rate       float64   `json:"rate"` // dollars an hour
	From       time.Time `json:"from"`
	// Until is the end of its lease, or once it is Closed, of its billing.
	Until  time.Time `json:"until"`
	Closed bool      `json:"closed,omitempty"`
	// Traffic is in dollars, by the Unix time at which its hour ends.
	Traffic map[int64]float64 `json:"traffic,omitempty"`
}

// Limits are in dollars. Daily covers any 24 hours of all runs, and zero is no limit there.
type Limits struct {
	Budget, Daily float64
	// Spare is the share of each to leave untouched.
	Spare float64
}

// LimitsOf returns the budgets that bound a run's rentals.
func LimitsOf(s *record.State, config spec.Config) Limits {
	return Limits{Budget: s.Budget, Daily: config.DailyBudget()}
}

// ForLeases leaves a twentieth of each budget to traffic, since a lease cannot be taken back.
func (l Limits) ForLeases() Limits {
	l.Spare = 0.05
	return l
}

// cost is what the rental has run up, and will, between two times.
func (r *Rental) cost(from, to time.Time) float64 {
	var sum float64
	for _, hour := range slices.Sorted(maps.Keys(r.Traffic)) {
		if time.Unix(hour, 0).After(from) {
			sum += r.Traffic[hour]
		}
	}
	if from.Before(r.From) {
		from = r.From
	}
	if to.After(r.Until) {
		to = r.Until
	}
	return sum + r.Rate*max(to.Sub(from).Hours(), 0)
}

// Find returns the account of a job, or nil.
func (l *Ledger) Find(run string, job int) *Rental {
	if i := slices.IndexFunc(l.Rentals, func(r *Rental) bool { return r.Run == run && r.Job == job }); i >= 0 {
		return l.Rentals[i]
	}
	return nil
}

// Spend is a run's account.
type Spend struct {
	Run        float64 // what this run has cost so far
	Submission float64 // the same with the rest of its sweep
	Reserved   float64 // what is left of this run's leases, which is freed if they end early
	Rate       float64 // dollars an hour, at present
	Open       int     // the submission's rentals that may still exist
}

// Spend sums up a run.
func (l *Ledger) Spend(run *record.Run, now time.Time) Spend {
	s := Spend{Run: l.Past[run.Submission][run.ID], Submission: l.past(run.Submission)}
	for _, r := range l.Rentals {
		if r.Submission != run.Submission {
			continue
		}
		cost := r.cost(time.Time{}, now)
		s.Submission += cost
		if !r.Closed {
			s.Open++
		}
		if r.Run == run.ID {
			s.Run += cost
			if !r.Closed {
				s.Rate += r.Rate
				s.Reserved += r.cost(time.Time{}, r.Until) - cost
			}
		}
	}
	return s
}

func (l *Ledger) past(submission string) (sum float64) {
	for _, run := range slices.Sorted(maps.Keys(l.Past[submission])) {
		sum += l.Past[submission][run]
	}
	return sum
}

// Left returns the dollars that are neither spent nor reserved, and the error to give if they
// are too few, which names the tighter limit.
func (l *Ledger) Left(submission string, limits Limits, now time.Time) (float64, error) {
	left, today := limits.Budget*(1-limits.Spare)-l.past(submission), limits.Daily*(1-limits.Spare)
	for _, r := range l.Rentals {
		today -= r.cost(now.Add(-day), r.Until)
		if r.Submission == submission {
			left -= r.cost(time.Time{}, r.Until)
		}
	}
	if limits.Daily > 0 && today < left {
		return max(today, 0), fmt.Errorf("vast.daily_budget of %s %w", Dollars(limits.Daily), ErrSpent)
	}
	return max(left, 0), fmt.Errorf("the budget of %s %w", Dollars(limits.Budget), ErrSpent)
}

// Reserve opens an account with as much of a lease as the limits allow, and no less than least.
// setup is what the machine's first download may cost.
func (l *Ledger) Reserve(r *Rental, setup float64, least, lease time.Duration, limits Limits, now time.Time) error {
	l.fold(now)
	left, refusal := l.Left(r.Submission, limits, now)
	term := affordable(left-setup, r.Rate, lease)
	if term < least || left < setup {
		return refusal
	}
	r.From, r.Until, r.Traffic = now, now.Add(term), map[int64]float64{hourEnd(now): setup}
	l.Rentals = append(l.Rentals, r)
	return nil
}

// Renew extends a lease toward until, as far as the limits allow. The error says what cut it short.
func (l *Ledger) Renew(r *Rental, until time.Time, limits Limits, now time.Time) error {
	wanted := max(until.Sub(r.Until), 0)
	left, refusal := l.Left(r.Submission, limits, now)
	granted := affordable(left, r.Rate, wanted)
	r.Until = r.Until.Add(granted)
	if granted < wanted {
		return refusal
	}
	return nil
}

// Charge reserves the cost of a transfer. If leases hold all that is left, it refuses: a lease
// that a machine has been given cannot be taken back.
func (l *Ledger) Charge(r *Rental, dollars float64, limits Limits, now time.Time) error {
	if left, refusal := l.Left(r.Submission, limits, now); dollars > left {
		return refusal
	}
	if r.Traffic == nil {
		r.Traffic = map[int64]float64{}
	}
	r.Traffic[hourEnd(now)] += dollars
	return nil
}

// RaiseTraffic sees to it that an account has at least so many dollars of traffic. Those are spent
// already, so the error only tells that they pass a limit.
func (l *Ledger) RaiseTraffic(r *Rental, dollars float64, limits Limits, now time.Time) error {
	missing := dollars - r.TrafficCost()
	if missing <= 0 {
		return nil
	}
	refusal := l.Charge(r, missing, limits, now)
	if refusal != nil {
		_ = l.Charge(r, missing, Limits{Budget: math.Inf(1)}, now)
	}
	return refusal
}

// TrafficCost is the dollars on the account that are not for time.
func (r *Rental) TrafficCost() float64 { return r.cost(time.Time{}, r.From) }

// Close ends an account, and frees the rest of its lease.
func (r *Rental) Close(now time.Time) {
	r.Closed = true
	if now.Before(r.Until) {
		r.Until = now
	}
}

// Forget removes the account of a rental that surely never existed.
func (l *Ledger) Forget(run string, job int) {
	l.Rentals = slices.DeleteFunc(l.Rentals, func(r *Rental) bool { return r.Run == run && r.Job == job })
}

// Blame keeps a machine from being rented for a week.
func (l *Ledger) Blame(machine int64, now time.Time) {
	if l.Bad == nil {
		l.Bad = map[int64]time.Time{}
	}
	if _, known := l.Bad[machine]; !known {
		l.Bad[machine] = now
	}
}

// BannedUntil is when a machine that Avoid lists may be rented again.
func (l *Ledger) BannedUntil(machine int64) time.Time { return l.Bad[machine].Add(badFor) }

// Avoid lists the machines that failed lately.
func (l *Ledger) Avoid(now time.Time) []int64 {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(l.Bad)), func(m int64) bool { return now.Sub(l.Bad[m]) > badFor })
}

// Lately reports whether any rental was open within the last day, so that a stray may exist.
func (l *Ledger) Lately(now time.Time) bool {
	return slices.ContainsFunc(l.Rentals, func(r *Rental) bool { return !r.Closed || now.Sub(r.Until) < day })
}

// fold keeps the ledger short.
func (l *Ledger) fold(now time.Time) {
	maps.DeleteFunc(l.Bad, func(_ int64, at time.Time) bool { return now.Sub(at) > badFor })
	l.Rentals = slices.DeleteFunc(l.Rentals, func(r *Rental) bool {
		if !r.Closed || now.Sub(r.Until) <= day+time.Hour {
			return false
		}
		if l.Past == nil {
			l.Past = map[string]map[string]float64{}
		}
		if l.Past[r.Submission] == nil {
			l.Past[r.Submission] = map[string]float64{}
		}
		l.Past[r.Submission][r.Run] += r.cost(time.Time{}, r.Until)
		return true
	})
}

func affordable(dollars, rate float64, most time.Duration) time.Duration {
	if dollars >= rate*most.Hours() {
		return most
	}
	return time.Duration(max(dollars, 0) / rate * float64(time.Hour)).Truncate(time.Millisecond)
}

func hourEnd(t time.Time) int64 { return t.Truncate(time.Hour).Add(time.Hour).Unix() }

// Dollars writes an amount with cents, or with two more digits if it is less than ten cents.
func Dollars(amount float64) string {
	if amount != 0 && amount < 0.1 {
		return fmt.Sprintf("$%.4f", amount)
	}
	return fmt.Sprintf("$%.2f", amount)
}
