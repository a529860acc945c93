package reconcile

import (
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
)

// leavers are the ranks of a group that may go to hosts or rentals now, highest first.
type leavers struct {
	// homeless have no place on the run's own backend, and tired have been queued there for burst.after.
	homeless, tired []int
}

func (l leavers) all() []int { return slices.Concat(l.homeless, l.tired) }

// wantElsewhere picks the workers to send to hosts or rentals.
func wantElsewhere(d *draft, g *spec.Group, cover cover) {
	leavers := d.leavers(g, cover)
	for restIdleLeavers(d, g, leavers.all()) {
		leavers = d.leavers(g, cover)
	}
	want := &record.Want{Backend: record.Elsewhere, To: d.Run.Burst().To, Min: 1}
	ranks := leavers.all()
	ranks = ranks[:min(len(ranks), d.roomElsewhere(g))]
	if d.Run.Trains(g.Name) {
		ranks, want.Min = d.trainersWorthSending(g, cover, leavers)
	}
	if len(ranks) == 0 {
		return
	}
	want.Parts = []record.Part{{Group: g.Name, Ranks: slices.Sorted(slices.Values(ranks))}}
	d.State.Wants = append(d.State.Wants, want)
}

func (d *draft) leavers(g *spec.Group, cover cover) (l leavers) {
	if d.Run.Spec.Burst == nil && !d.Run.Trains(g.Name) {
		return l // only a trainer's pin sends it elsewhere without a burst section
	}
	room := d.Run.Burst().MaxWorkers - len(cover.remote)
	for _, want := range d.State.Wants {
		if want.Backend == record.Elsewhere {
			room -= len(want.Parts[0].Ranks)
		}
	}
	for _, id := range slices.Backward(record.Members(g)) {
		_, resting := d.State.Groups[g.Name].Resting[id.Rank]
		if !d.needsStart(id) || cover.remote[id] != nil || !d.mayLeave(id) || resting {
			continue
		}
		if !d.mayRunAtHome(id) {
			if room > 0 || d.exemptFromMaxWorkers(id) {
				l.homeless = append(l.homeless, id.Rank)
				room--
			}
		} else if room > 0 && d.tiredOfQueue(g, id, cover.home[id]) {
			l.tired = append(l.tired, id.Rank)
			room--
		}
	}
	return l
}

// exemptFromMaxWorkers reports a worker that has no place at home and that max_workers must not hold
// back. The limit does apply to min_workers, and to a run that only rents, but for its evaluator.
func (d *draft) exemptFromMaxWorkers(id record.WorkerID) bool {
	return !d.leavesAtOnce(id) && (!d.Run.Kind().Billed || d.Run.Evaluates(id.Group))
}

// tiredOfQueue reports that a worker has waited burst.after for its job at home, which may be nil.
func (d *draft) tiredOfQueue(g *spec.Group, id record.WorkerID, home *record.Job) bool {
	// Elsewhere it would start from nothing, and its outputs would replace those that it has.
	if g.Checkpoint && d.savedWorkAtHome(id) {
		return false
	}
	homeHasBegun := home != nil && (home.HasStarted() || !home.Running.IsZero())
	return !homeHasBegun && d.now.Sub(d.queuedSince(id)) >= d.Run.Burst().After.D()
}

// trainersWorthSending returns the ranks to send, and the fewest of them that are of any use.
// Nothing is rented for a quorum that would still be out of reach. The homeless are the exception,
// until the group has once sat idle.
func (d *draft) trainersWorthSending(g *spec.Group, cover cover, l leavers) (ranks []int, least int) {
	crew := d.trainersWithAPlace(g, cover)
	missing := 0
	for _, rank := range l.all() {
		if !d.makesQuorum(crew) {
			crew[rank] = clients.Anywhere
			missing++
		}
	}
	hasSatIdle := d.State.Groups[g.Name].Whole
	if !d.makesQuorum(crew) {
		if hasSatIdle {
			return nil, 0
		}
		return l.homeless, 1
	}
	allOrNone := len(l.tired) > 0 || d.Run.Kind().Remote || hasSatIdle
	if allOrNone {
		return l.all(), max(missing, 1)
	}
	return l.all(), 1
}

// trainersWithAPlace are those that run, that have a remote job on its way, or that have done their part.
func (d *draft) trainersWithAPlace(g *spec.Group, cover cover) clients.Crew {
	crew := d.runningTrainers()
	for id, job := range cover.remote {
		if id.Group == g.Name && !job.Halted() {
			crew[id.Rank] = clients.Place{Backend: job.Backend, Host: job.Remote.Host}
		}
	}
	for rank := range d.State.Groups[g.Name].Resting {
		crew[rank] = clients.Anywhere
	}
	return crew
}

// savedWorkAtHome reports a batch worker that has left state or outputs on the run's own backend.
func (d *draft) savedWorkAtHome(id record.WorkerID) bool {
	saved := func(a *record.Attempt) bool { return a.Progress && !a.Kind().Remote }
	return d.Run.Batch(id.Group) && slices.ContainsFunc(d.Workers[id].Attempts, saved)
}

// queuedSince is when a worker began to wait for a job at home. A rental's end does not restart that.
func (d *draft) queuedSince(id record.WorkerID) time.Time {
	since := d.State.Groups[id.Group].Ready
	for _, a := range d.Workers[id].Attempts {
		if !a.Kind().Remote {
			since = record.Latest(since, a.End)
		}
	}
	return since
}

func (d *draft) leavesAtOnce(id record.WorkerID) bool {
	return clients.LeavesAtOnce(d.Run, d.State, id)
}

func (d *draft) mayLeave(id record.WorkerID) bool { return clients.MayLeave(d.Run, id) }
