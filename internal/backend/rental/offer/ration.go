package offer

import "time"

// A provider lets an account fetch 20,000 offers a day. These two leave a thousand for looking by hand.
const (
	offersAtOnce = 5_000
	offersPerDay = 14_000

	timePerOffer = 24 * time.Hour / offersPerDay
)

// Ration spreads the searches of all of a home's runs, so that no day has more than its quota.
type Ration struct {
	// Whole is when the ration will be whole again.
	Whole time.Time `json:"whole,omitzero"`
}

// Take counts a search for so many offers. If that must wait, it counts nothing and returns until when.
func (r *Ration) Take(offers int, now time.Time) (wait time.Time) {
	whole := r.Whole
	if whole.Before(now) {
		whole = now
	}
	whole = whole.Add(time.Duration(offers) * timePerOffer)
	if allowed := whole.Add(-offersAtOnce * timePerOffer); allowed.After(now) {
		return allowed
	}
	r.Whole = whole
	return time.Time{}
}
