// Package reconcile makes the decisions of a tick about one run. It is pure: it reads no file, asks
// no backend and has no clock, so the same snapshot and time give the same plan.
//
// Decide is the way in. Its steps are plain functions that change a draft of the next state.
// Methods of Snapshot and draft only answer questions.
//
// Package place finds jobs for the wants that Decide leaves, and package rent chooses rentals.
// Package control does the reading and the acting.
package reconcile

import (
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

// Plan is what follows from a snapshot.
type Plan struct {
	// Verdicts are on attempts whose agents cannot speak for themselves. State does not rest on them,
	// since a heartbeat may yet come first: record them, and decide again.
	Verdicts []Verdict
	// State is the run's next state.
	State *record.State
	// Actions are to be applied in order, once State is recorded.
	Actions []Action
	// ActionsIfUnrecorded take their place if the disk has no room for the record. They only save money.
	ActionsIfUnrecorded []Action
	// Dropped are the jobs that have ended, and that State no longer lists.
	Dropped []*record.Job
}

// draft is a snapshot whose State is a copy, on its way to becoming the next state.
type draft struct {
	Snapshot
	now     time.Time
	dropped []*record.Job
	// guilty are the suspects that have been found to blame.
	guilty []record.Suspect
	// unstarted keeps the results of unstartedRanks, by group.
	unstarted map[string][]int
}

func newDraft(snapshot Snapshot, now time.Time) *draft {
	snapshot.State = snapshot.State.Clone()
	return &draft{Snapshot: snapshot, now: now, unstarted: map[string][]int{}}
}

// Decide brings a run's state in line with its workers and its backends, and says what to do next.
// It does not change the snapshot.
func Decide(snapshot Snapshot, now time.Time) Plan {
	if snapshot.State.Clean {
		return Plan{State: snapshot.State.Clone()}
	}
	d := newDraft(snapshot, now)
	followAccounts(d)
	followJobs(d)
	judgeSuspects(d)
	if !d.State.Phase.Ended() {
		settleGroups(d)
		settleRun(d)
	}
	stopJobs(d)
	findWants(d)
	enterPhase(d)
	return Plan{
		Verdicts:            snapshot.verdicts(now),
		State:               d.State,
		Actions:             d.actions(),
		ActionsIfUnrecorded: d.actionsIfUnrecorded(),
		Dropped:             d.dropped,
	}
}

func enterPhase(d *draft) {
	phase, reason := d.Run.CurrentPhase(d.State, d.Workers, d.Host)
	if phase == record.Initializing {
		phase, reason = record.Scheduling, ""
	}
	d.State.Enter(d.now, phase, reason)
	if d.State.Phase.Ended() && d.Run.Notify {
		d.State.Tell(d.now, "ended", "%s %s: %s", d.Run.ID, d.State.Phase, d.State.Reason)
	}
}

// AllWants returns a new run's state with the wants of all its groups, as if each one's turn had
// come. That shows before a run is submitted whether some group could never be placed.
func AllWants(snapshot Snapshot, now time.Time) *record.State {
	d := newDraft(snapshot, now)
	if d.State.Rounds != nil {
		d.State.Rounds.Models = []*record.Model{{Unscored: true}} // so that the evaluator is wanted too
	}
	for _, g := range d.State.Groups {
		g.Ready = now
	}
	findWants(d)
	return d.State
}
