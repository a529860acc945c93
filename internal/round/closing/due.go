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
	// QuorumSince is when the round was first found to have its quorum.
	QuorumSince *time.Time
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
// long enough for the rest.
func Decide(f Facts, now time.Time) Decision {
	switch {
	case f.Reported == f.Selected:
		return Decision{Due: true}
	case f.Reported < clients.Quorum(f.Spec, f.Selected):
		return Decision{}
	case f.Owed == nil:
		return Decision{Needs: FactOwed}
	}
	grace := f.Spec.Federate.Grace
	waitsForQueued := *f.Owed == ByQueuedWorker && f.Rounds.First
	switch {
	case *f.Owed == ByLiveWorker && grace == nil:
		return Decision{}
	case *f.Owed != ByLiveWorker && !waitsForQueued:
		return Decision{Due: true}
	case f.QuorumSince == nil:
		return Decision{Needs: FactQuorumSince}
	}
	end := f.QuorumSince.Add(f.grace())
	return Decision{Due: !now.Before(end), Again: end}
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
