// Package listing is what backends say of their jobs, and the rule for when to ask them again.
// It is pure.
package listing

import (
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

// ExtraQueries is how many queries beyond the regular one may be made in a poll interval, by all
// of a user's processes together, to settle an unanswered request or confirm an end.
const ExtraQueries = 8

// strayPatience is how long after an unanswered request ticks look for its job, with or without a
// run. Its submitter may be frozen rather than dead, and looking costs one query a poll interval.
const strayPatience = 48 * time.Hour

// Listing is the last good answer of a backend. Where queries are rationed it is kept in a cell,
// which every process shares and takes turns to renew.
type Listing struct {
	// Began is when the query that gave Jobs began, and Scopes are the clusters that it asked.
	Began  time.Time `json:"began,omitzero"`
	Scopes []string  `json:"scopes,omitempty"`
	Jobs   []Seen    `json:"jobs,omitempty"`
	// Asked is when the last query began, and Trouble how that one failed.
	Asked   time.Time `json:"asked,omitzero"`
	Trouble string    `json:"trouble,omitempty"`
	// Earned is the time by which the extra queries so far will have been made up for.
	Earned time.Time `json:"earned,omitzero"`
	// Sought is when the last request went unanswered. Its job may yet appear, when its run is long over.
	Sought time.Time `json:"sought,omitzero"`
}

// Book decides whether to ask again now, and if so notes the query. awaited is when something
// happened that a listing should soon show, or zero.
func (l *Listing) Book(now time.Time, poll time.Duration, awaited time.Time) bool {
	age := now.Sub(l.Asked)
	// A query that lies far in the future was noted by a clock that has since been set back.
	regular := age >= poll || age < -poll
	if !regular && !l.deservesExtraQuery(now, poll, awaited) {
		return false
	}
	if !regular {
		l.Earned = record.Latest(l.Earned, now).Add(poll / ExtraQueries)
	}
	l.Asked = now
	return true
}

// deservesExtraQuery allows one query soon after the awaited event, and then ever fewer.
func (l *Listing) deservesExtraQuery(now time.Time, poll time.Duration, awaited time.Time) bool {
	if awaited.IsZero() {
		return false
	}
	age, waited := now.Sub(l.Asked), now.Sub(awaited)
	hadTimeToShow := waited >= 300*time.Millisecond && age >= 500*time.Millisecond
	notAskedSince := l.Asked.Before(awaited)
	backedOff := waited < poll && age >= waited/2
	withinAllowance := l.Earned.Sub(now) < poll
	return hadTimeToShow && (notAskedSince || backedOff) && withinAllowance
}

// MayHaveStrays reports that the backend is worth asking, though no run has a job there.
func (l *Listing) MayHaveStrays() bool {
	unansweredLately := !l.Sought.IsZero() && l.Began.Sub(l.Sought) < strayPatience
	return unansweredLately || slices.ContainsFunc(l.Jobs, func(seen Seen) bool { return seen.Stage == Held })
}
