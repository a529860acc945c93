package reconcile

import (
	"maps"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// idleTimeoutsOfRest is how long a rank rests though it owes work in the same round, as when it could not
// deliver for lack of room.
const idleTimeoutsOfRest = 4

// MayRest reports whether the decision needs OwesNothing.
func (s Snapshot) MayRest(now time.Time) bool {
	if s.State.Rounds == nil || s.State.Rounds.Complete() || s.State.Phase.Ended() || !s.Run.Rents() {
		return false
	}
	return len(s.State.Groups[s.Run.Spec.Federate.Group].Resting) > 0 || s.roundIsSlow(now)
}

func (s Snapshot) roundIsSlow(now time.Time) bool {
	return now.Sub(s.State.Rounds.Opened) > s.Run.Spec.Federate.IdleTimeout.D()
}

// followRests ends the rest of each rank that owes work. It begins one for a rank that has lost its rental
// in a slow round, and has nothing to do in that.
func followRests(d *draft, g *spec.Group) {
	// A round may have committed since its inbox was read.
	inboxIsOpen := d.OwesNothing == nil || d.InboxRead == d.State.Rounds.Inbox
	if !inboxIsOpen {
		return
	}
	progress := d.State.Groups[g.Name]
	maps.DeleteFunc(progress.Resting, func(rank int, rest record.Rest) bool {
		isOver := rest.Serial != d.State.Rounds.Serial || d.now.After(rest.Until)
		runsAtHome := d.isLive(record.WorkerID{Group: g.Name, Rank: rank})
		return isOver && (!d.OwesNothing[rank] || runsAtHome)
	})
	if !d.roundIsSlow(d.now) {
		return
	}
	for _, job := range d.dropped {
		id := job.FirstWorker()
		_, rests := progress.Resting[id.Rank]
		wasRentedTrainer := job.Kind().Billed && id.Group == g.Name
		isIdle := d.OwesNothing[id.Rank] && !d.isLive(id)
		if wasRentedTrainer && isIdle && !rests {
			beginRest(d, id)
		}
	}
}

// restIdleLeavers keeps from being rented the trainers that have nothing to do in a slow round that others
// are at work on, such as one that has reported and then lost its job at home.
func restIdleLeavers(d *draft, g *spec.Group, ranks []int) (begun bool) {
	if !d.Run.Trains(g.Name) || d.InboxRead != d.State.Rounds.Inbox || !d.roundIsSlow(d.now) {
		return false
	}
	if d.State.Rounds.Open() == 0 || len(d.runningTrainers()) == 0 {
		return false
	}
	for _, rank := range ranks {
		if d.OwesNothing[rank] {
			beginRest(d, record.WorkerID{Group: g.Name, Rank: rank})
			begun = true
		}
	}
	return begun
}

func beginRest(d *draft, id record.WorkerID) {
	group := d.State.Groups[id.Group]
	if group.Resting == nil {
		group.Resting = map[int]record.Rest{}
	}
	until := d.now.Add(idleTimeoutsOfRest * d.Run.Spec.Federate.IdleTimeout.D())
	group.Resting[id.Rank] = record.Rest{Serial: d.State.Rounds.Serial, Until: until}
}
