package money

import "time"

const (
	// billsLag is how long after a rental's end its bill may still be growing.
	billsLag = 2 * time.Hour
	// caughtUp is the share of the time that fedsub saw a rental run which a young bill must have, to be believed.
	caughtUp = 0.8
)

// Bill is what a provider has charged for one rental so far, in dollars.
type Bill struct {
	Time, Traffic float64
	// Rounding is the most by which their sum may be short.
	Rounding float64
}

// Unsettled is a rental that has ended, and whose bill is still to be compared with its account.
type Unsettled struct {
	Run string `json:"run"`
	Job int    `json:"job"`
	// ID is the provider's.
	ID    string    `json:"id"`
	From  time.Time `json:"from"`
	Ended time.Time `json:"ended"`
	// Time and Traffic are the dollars that fedsub saw arise, without what it only assumed: the boot and the image.
	Time    float64 `json:"time"`
	Traffic float64 `json:"traffic"`
	// Next is when to ask for the bill.
	Next time.Time `json:"next,omitzero"`
}

// BookDue returns the rentals whose bills are due to be asked for, and the list to keep. Each is asked
// for at ever longer intervals, from pause on, for a day.
func BookDue(all []Unsettled, pause time.Duration, now time.Time) (due, kept []Unsettled) {
	for _, u := range all {
		age := now.Sub(u.Ended)
		if !now.Before(u.Next) {
			due = append(due, u)
			u.Next = now.Add(max(age, pause))
		}
		if u.Next.Sub(u.Ended) < day {
			kept = append(kept, u)
		}
	}
	return due, kept
}

// Settle replaces the worst case on a closed account with what is known, and reports whether that changed it.
func (l *Ledger) Settle(u Unsettled, bill Bill, now time.Time) (changed bool) {
	account := l.Find(u.Run, u.Job)
	if account == nil || !account.Closed {
		return false
	}
	before := account.cost(time.Time{}, account.Until)
	total := bill.Time + bill.Traffic + bill.Rounding
	if mayGrow := now.Sub(u.Ended) < billsLag; mayGrow {
		total = max(bill.Time, u.Time) + max(bill.Traffic, u.Traffic) + bill.Rounding
		if isBehind := bill.Time+2*bill.Rounding < caughtUp*u.Time; isBehind {
			total = max(total, before)
		}
	}
	const noise = 1e-9
	if total > before-noise && total < before+noise {
		return false
	}
	account.scaleTo(total, before)
	return true
}

// scaleTo changes what an account comes to, in the fields that every build knows, and keeps each cost in its hour.
func (r *Rental) scaleTo(total, before float64) {
	if before == 0 {
		r.Traffic = map[int64]float64{hourEnd(r.Until): total}
		return
	}
	r.Rate *= total / before
	for hour := range r.Traffic {
		r.Traffic[hour] *= total / before
	}
}
