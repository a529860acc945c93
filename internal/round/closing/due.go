// Package closing decides when a round closes, how its updates are weighed, and what its commit does
// to the run's state. It is pure. Package round does the reading and the writing.
package closing

import (
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
)

// queuedGrace is how long after its quorum the first round of a life waits for workers that have
// not started yet.
const queuedGrace = 30 * time.Second

// Facts is what is known of the open round. The last ones cost reads, and every delivery asks
// whether the round is due, so they are nil until Decide says that it needs them.
type Facts struct {
	Spec   *spec.Spec
	Rounds *record.Rounds
	// Reported of the Selected clients have delivered.
	Reported, Selected int

	Owed *Owed
	// QuorumSince is when the round was first found to have its quorum. It may be given unasked, if it is on record.
	QuorumSince *time.Time
	// Updates counts the reports that have samples, at least as far as the quorum.
	Updates *int
}

// Owed says who could still deliver a missing update.
type Owed int

// Those who owe, from the least hopeful.
const (
	ByNobody Owed = iota
	ByQueuedWorker
	ByLiveWorker
)

// Fact names one of the facts that cost reads.
type Fact int

// The facts that Decide may need.
const (
	NoFact Fact = iota
	FactOwed
	FactQuorumSince
	FactUpdates
)

// Decision says whether a round may close now.
type Decision struct {
	// Needs, if set, is a fact to find out before asking again.
	Needs Fact
	Due   bool
	// Again, if set, is when the round may be due though no more updates have arrived.
	Again time.Time
}

// Decide closes a round when every client has reported, or when it has its quorum and has waited
// long enough for the rest. A report with no samples does not count toward the quorum.
func Decide(f Facts, now time.Time) Decision {
	quorum := clients.Quorum(f.Spec, f.Selected)
	switch {
	case f.Reported == f.Selected:
		return Decision{Due: true}
	case f.Reported < quorum:
		return Decision{}
	case f.Owed == nil:
		return Decision{Needs: FactOwed}
	case *f.Owed == ByNobody:
		return Decision{Due: true}
	case *f.Owed == ByLiveWorker && f.Spec.Federate.Grace == nil:
		return Decision{}
	}
	// Counting the updates reads them, so that is not done for each delivery during the grace.
	if f.QuorumSince != nil && f.hasGrace() && now.Before(f.graceEnd()) {
		return Decision{Again: f.graceEnd()}
	}
	switch {
	case f.Updates == nil:
		return Decision{Needs: FactUpdates}
	case *f.Updates < quorum && *f.Owed == ByLiveWorker:
		return Decision{}
	case *f.Updates == 0, *f.Updates < quorum && f.Rounds.First:
		// A queued worker may never start while the others hold their GPUs. So this wait has an end, and
		// is not repeated in later rounds that have anything to average.
		return dueAt(f.Rounds.Opened.Add(f.Spec.Federate.IdleTimeout.D()), now)
	case !f.hasGrace():
		return Decision{Due: true}
	case f.QuorumSince == nil:
		return Decision{Needs: FactQuorumSince}
	}
	return dueAt(f.graceEnd(), now)
}

func dueAt(when, now time.Time) Decision { return Decision{Due: !now.Before(when), Again: when} }

// hasGrace reports whether a round with its quorum waits at all for those who owe.
func (f Facts) hasGrace() bool { return *f.Owed == ByLiveWorker || f.Rounds.First }

// graceEnd counts from the quorum. If that was reached before a resume, it counts from when the round
// opened again, since the others have had no time before that.
func (f Facts) graceEnd() time.Time {
	return record.Latest(*f.QuorumSince, f.Rounds.Opened).Add(f.grace())
}

// grace is how long after its quorum the round waits for those who owe.
func (f Facts) grace() time.Duration {
	grace := f.Spec.Federate.Grace
	switch {
	case grace == nil:
		return queuedGrace
	case *f.Owed == ByQueuedWorker:
		return min(grace.D(), queuedGrace)
	}
	return grace.D()
}
