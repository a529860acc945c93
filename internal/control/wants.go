package control

import (
	"maps"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// suspectAfter is how many jobs must lose a worker on a node before the run avoids it.
const suspectAfter = 2

// findWants works out which workers need a job, and where.
func (v *view) findWants() {
	old := v.state.Wants
	v.state.Wants = nil
	maps.DeleteFunc(v.state.Holds, func(_ string, h store.Hold) bool { return !v.now.Before(h.Until) })
	if v.state.Phase.Ended() {
		return
	}
	cover := v.cover()
	for i := range v.run.Spec.Groups {
		g := &v.run.Spec.Groups[i]
		gs, rounds := v.state.Groups[g.Name], v.state.Rounds
		switch {
		case gs.Outcome != "" || gs.Ready.IsZero():
		case v.run.Trains(g.Name) && rounds.Complete():
		case v.run.Evaluates(g.Name) && rounds.Unscored() == nil:
			// Asking any sooner would hold a GPU that the trainers may need.
		case g.Gang != "":
			v.wantGang(g)
		default:
			v.wantHome(g, cover)
			v.wantElsewhere(g, cover)
		}
	}
	v.wantSuccessors()
	unfit, suspect := v.badNodes()
	for _, want := range v.state.Wants {
		if want.Backend != store.Elsewhere {
			want.Unfit, want.Suspect = unfit, suspect
		}
		if i := slices.IndexFunc(old, want.Same); i >= 0 {
			want.Reason, want.Planned, want.Load = old[i].Reason, old[i].Planned, old[i].Load
		}
	}
}

// cover says which job, at home and elsewhere, has or will run each worker.
type cover struct{ home, remote map[store.WorkerID]*store.Job }

func (v *view) cover() cover {
	c := cover{map[store.WorkerID]*store.Job{}, map[store.WorkerID]*store.Job{}}
	for _, job := range v.state.Jobs {
		// A rental that is being destroyed still counts, so that a rank never has two.
		if job.Remote != nil {
			c.remote[job.Workers()[0]] = job
			continue
		}
		// A successor is of no use to a rank while the job before it has hours to run.
		if before := v.state.Job(job.After); job.Stop != "" || before != nil && v.holdsOn(before) {
			continue
		}
		for _, id := range job.Workers() {
			if !v.vacated(job, id) {
				c.home[id] = job
			}
		}
	}
	return c
}

// holdsOn reports that a job is not about to end.
func (v *view) holdsOn(job *store.Job) bool {
	t := v.tally(job)
	return t.live > 0 && t.causes[store.Limit] == nil && t.causes[store.Preempted] == nil && t.causes[store.Signalled] == nil
}

// open reports that a worker needs to be started.
func (v *view) open(id store.WorkerID) bool {
	last := v.workers[id].Last()
	shut := last != nil && last.Life == v.state.Life && (last.Cause == store.Signalled || last.Cause == store.Cancelled)
	return v.standing(id) == store.Pending && !shut
}

// atHome reports whether a worker may be queued on the run's own backend.
func (v *view) atHome(id store.WorkerID) bool {
	s := &v.run.Spec
	return !isRemote(s.Backend) && (!v.run.Trains(id.Group) || round.Fits(s, id.Rank, round.Place{Backend: s.Backend})) && !v.reserved(id)
}

// reserved reports whether a worker is among the min_workers highest ranks, which go elsewhere
// at once. They return to the cluster's queue when the money has run out.
func (v *view) reserved(id store.WorkerID) bool {
	s, left := &v.run.Spec, v.run.Burst().MinWorkers
	if left == 0 || v.state.Holds[spec.Vast].Final || s.Federate != nil && !v.run.Trains(id.Group) {
		return false
	}
	for i := len(s.Groups) - 1; i >= 0; i-- {
		g := &s.Groups[i]
		for rank := g.Count - 1; rank >= 0 && left > 0 && (s.Federate == nil || v.run.Trains(g.Name)); rank-- {
			if other := (store.WorkerID{Group: g.Name, Rank: rank}); v.mayLeave(other) {
				if left--; other == id {
					return true
				}
			}
		}
	}
	return false
}

// mayLeave reports whether any of the places in burst.to could take the worker.
func (v *view) mayLeave(id store.WorkerID) bool {
	s := &v.run.Spec
	switch {
	case s.Group(id.Group).Gang != "" || v.run.Evaluates(id.Group) && !isRemote(s.Backend):
		return false
	case !v.run.Trains(id.Group) || round.Pooled(s):
		return s.Burst != nil
	}
	pin, pinned := s.Federate.Pin[id.Rank]
	if !pinned {
		return s.Burst != nil
	}
	return slices.ContainsFunc(pin, func(place string) bool {
		if place == spec.Vast {
			return s.Burst != nil && slices.Contains(s.Burst.To, spec.Vast)
		}
		return place != spec.Slurm && place != spec.Local
	})
}

func (v *view) wantHome(g *spec.Group, cover cover) {
	want := &store.Want{Backend: v.run.Spec.Backend, Min: 1, Parts: []store.Part{{Group: g.Name}}}
	coming, spare := 0, 0
	for _, id := range v.members(g) {
		// A trainer that works elsewhere keeps a place in the queue, to move back to.
		away := v.run.Trains(g.Name) && v.live(id) && isRemote(v.workers[id].Last().Backend)
		if (v.open(id) || away) && cover.home[id] == nil && v.atHome(id) {
			want.Parts[0].Ranks = append(want.Parts[0].Ranks, id.Rank)
		}
		if v.live(id) || !v.atHome(id) {
			coming++
		} else if v.mayLeave(id) {
			spare++
		}
	}
	n := len(want.Parts[0].Ranks)
	if n == 0 {
		return
	}
	if v.run.Trains(g.Name) {
		// A part of the group is of use on the cluster if bursting can make up its quorum.
		if burst := v.run.Burst(); !v.state.Holds[spec.Vast].Final {
			coming += min(spare, max(burst.MaxWorkers-max(burst.MinWorkers, len(cover.remote)), 0))
		}
		want.Min, want.Whole = min(max(round.Needed(&v.run.Spec)-coming, 1), n), v.state.Groups[g.Name].Whole
		// While the group is leaving its jobs, wait for all of it, so that it is queued as one.
		leaving := slices.ContainsFunc(v.state.Jobs, func(job *store.Job) bool {
			live := v.tally(job).live > 0
			return job.Parts[0].Group == g.Name && job.Remote == nil && live && (job.Stop != "" || !v.holdsOn(job))
		})
		if leaving {
			return
		}
	}
	v.state.Wants = append(v.state.Wants, want)
}

func (v *view) wantGang(g *spec.Group) {
	gang := v.run.Gang(g.Name)
	if gang[0] != g {
		return
	}
	for _, job := range v.state.Jobs {
		if job.Parts[0].Group == g.Name && job.Stop == "" && slices.ContainsFunc(job.Workers(), func(id store.WorkerID) bool { return !v.vacated(job, id) }) {
			return
		}
	}
	want := &store.Want{Backend: v.run.Spec.Backend}
	for _, member := range gang {
		part := store.Part{Group: member.Name}
		for _, id := range v.members(member) {
			if !v.open(id) {
				return
			}
			part.Ranks = append(part.Ranks, id.Rank)
		}
		want.Parts = append(want.Parts, part)
	}
	v.state.Wants = append(v.state.Wants, want)
}

// wantElsewhere picks the workers to send to hosts or rentals, highest rank first.
func (v *view) wantElsewhere(g *spec.Group, cover cover) {
	burst, trains := v.run.Burst(), v.run.Trains(g.Name)
	room := burst.MaxWorkers - len(cover.remote)
	for _, want := range v.state.Wants {
		if want.Backend == store.Elsewhere {
			room -= len(want.Parts[0].Ranks)
		}
	}
	var sure, waited []int
	resting := v.state.Groups[g.Name].Resting
	for _, id := range slices.Backward(v.members(g)) {
		home := cover.home[id]
		switch {
		case !v.open(id) || cover.remote[id] != nil || !v.mayLeave(id) || resting[id.Rank] != store.Rest{}:
		case !v.atHome(id):
			// max_workers does not hold back a worker that has no other place.
			if room > 0 || !v.reserved(id) && (v.run.Spec.Backend != spec.Vast || v.run.Evaluates(g.Name)) {
				sure, room = append(sure, id.Rank), room-1
			}
		case g.Checkpoint && v.savedAtHome(id):
			// Elsewhere it would start from nothing, and its outputs would replace those that it has.
		case room > 0 && (home == nil || home.Started.IsZero() && home.Running.IsZero()) && v.now.Sub(v.queuedSince(id)) >= burst.After.D():
			waited, room = append(waited, id.Rank), room-1
		}
	}
	want := &store.Want{Backend: store.Elsewhere, To: burst.To, Min: 1}
	if trains {
		crew := v.crew()
		for id, job := range cover.remote {
			if id.Group == g.Name && job.Stop == "" {
				crew[id.Rank] = round.Place{Backend: job.Backend, Host: job.Remote.Host}
			}
		}
		for rank := range resting {
			crew[rank] = round.Place{}
		}
		added := 0
		for _, rank := range slices.Concat(sure, waited) {
			if !v.quorate(crew) {
				crew[rank] = round.Place{}
				added++
			}
		}
		// Nothing is rented for a quorum that would still be out of reach. min_workers are the
		// exception, until they have once sat idle.
		switch {
		case v.quorate(crew):
			if len(waited) > 0 || isRemote(v.run.Spec.Backend) {
				want.Min = max(added, 1)
			}
		case v.state.Groups[g.Name].Whole:
			return
		default:
			waited = nil
		}
	}
	if ranks := slices.Sorted(slices.Values(slices.Concat(sure, waited))); len(ranks) > 0 {
		want.Parts = []store.Part{{Group: g.Name, Ranks: ranks}}
		v.state.Wants = append(v.state.Wants, want)
	}
}

// savedAtHome reports a batch worker that has left state or outputs on the run's own backend.
func (v *view) savedAtHome(id store.WorkerID) bool {
	return v.run.Batch(id.Group) && slices.ContainsFunc(v.workers[id].Attempts, func(a *store.Attempt) bool { return a.Progress && !isRemote(a.Backend) })
}

// queuedSince is when a worker began to wait for the cluster. A rental's end does not restart that.
func (v *view) queuedSince(id store.WorkerID) time.Time {
	since := v.state.Groups[id.Group].Ready
	for _, a := range v.workers[id].Attempts {
		if !isRemote(a.Backend) {
			since = latest(since, a.End)
		}
	}
	return since
}

// wantSuccessors queues a job behind each running job of trainers, so that the run outlives a time
// limit or a dead node with nobody there to submit. A run that ends in a moment needs none.
func (v *view) wantSuccessors() {
	if v.state.Rounds == nil || v.state.Rounds.Complete() {
		return
	}
	for _, job := range v.state.Jobs {
		part := job.Parts[0]
		if job.Backend != spec.Slurm || !v.run.Trains(part.Group) || job.Stop != "" || job.Started.IsZero() || !v.holdsOn(job) {
			continue
		}
		delay := v.config.HeartbeatTimeout.D() / 3
		if limit := v.run.Spec.Group(part.Group).Time.D(); limit > 0 {
			delay = min(delay, limit/4)
		}
		has := slices.ContainsFunc(v.state.Jobs, func(next *store.Job) bool { return next.After == job.N && next.Stop == "" })
		if has || v.now.Sub(job.Started) < delay {
			continue
		}
		ranks := slices.DeleteFunc(slices.Clone(part.Ranks), func(rank int) bool {
			return v.vacated(job, store.WorkerID{Group: part.Group, Rank: rank})
		})
		v.state.Wants = append(v.state.Wants, &store.Want{Backend: spec.Slurm, After: job.N, Parts: []store.Part{{Group: part.Group, Ranks: ranks}}})
	}
}

// badNodes lists the cluster's nodes that failed the GPU check in this life, and those that keep
// losing workers.
func (v *view) badNodes() (unfit, suspect []string) {
	losses := map[string][]int{}
	for _, w := range v.workers {
		for _, a := range w.Attempts {
			switch {
			case a.Life != v.state.Life || isRemote(a.Backend):
			case a.Cause == store.Unfit && !slices.Contains(unfit, a.Host):
				unfit = append(unfit, a.Host)
			case a.Cause == store.Lost && !slices.Contains(losses[a.Host], a.Job):
				if losses[a.Host] = append(losses[a.Host], a.Job); len(losses[a.Host]) == suspectAfter {
					suspect = append(suspect, a.Host)
				}
			}
		}
	}
	slices.Sort(unfit)
	slices.Sort(suspect)
	return unfit, suspect
}
