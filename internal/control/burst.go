package control

import (
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
)

// wantElsewhere picks the workers to send to hosts or rentals, highest rank first.
func (v *view) wantElsewhere(g *spec.Group, cover cover) {
	burst, trains := v.run.Burst(), v.run.Trains(g.Name)
	room := burst.MaxWorkers - len(cover.remote)
	for _, want := range v.state.Wants {
		if want.Backend == record.Elsewhere {
			room -= len(want.Parts[0].Ranks)
		}
	}
	var sure, waited []int
	resting := v.state.Groups[g.Name].Resting
	for _, id := range slices.Backward(v.members(g)) {
		home := cover.home[id]
		switch {
		case !v.open(id) || cover.remote[id] != nil || !v.mayLeave(id) || resting[id.Rank] != record.Rest{}:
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
	want := &record.Want{Backend: record.Elsewhere, To: burst.To, Min: 1}
	if trains {
		crew := v.crew()
		for id, job := range cover.remote {
			if id.Group == g.Name && job.Stop == "" {
				crew[id.Rank] = clients.Place{Backend: job.Backend, Host: job.Remote.Host}
			}
		}
		for rank := range resting {
			crew[rank] = clients.Place{}
		}
		added := 0
		for _, rank := range slices.Concat(sure, waited) {
			if !v.quorate(crew) {
				crew[rank] = clients.Place{}
				added++
			}
		}
		// Nothing is rented for a quorum that would still be out of reach. min_workers are the
		// exception, until they have once sat idle.
		switch {
		case v.quorate(crew):
			if len(waited) > 0 || isRemote(v.run.Spec.Backend) || v.state.Groups[g.Name].Whole {
				want.Min = max(added, 1)
			}
		case v.state.Groups[g.Name].Whole:
			return
		default:
			waited = nil
		}
	}
	if ranks := slices.Sorted(slices.Values(slices.Concat(sure, waited))); len(ranks) > 0 {
		want.Parts = []record.Part{{Group: g.Name, Ranks: ranks}}
		v.state.Wants = append(v.state.Wants, want)
	}
}

// savedAtHome reports a batch worker that has left state or outputs on the run's own backend.
func (v *view) savedAtHome(id record.WorkerID) bool {
	return v.run.Batch(id.Group) && slices.ContainsFunc(v.workers[id].Attempts, func(a *record.Attempt) bool { return a.Progress && !isRemote(a.Backend) })
}

// queuedSince is when a worker began to wait for the cluster. A rental's end does not restart that.
func (v *view) queuedSince(id record.WorkerID) time.Time {
	since := v.state.Groups[id.Group].Ready
	for _, a := range v.workers[id].Attempts {
		if !isRemote(a.Backend) {
			since = latest(since, a.End)
		}
	}
	return since
}

// reserved reports whether a worker is among the min_workers highest ranks, which go elsewhere
// at once. They return to the cluster's queue when the money has run out.
func (v *view) reserved(id record.WorkerID) bool {
	s, left := &v.run.Spec, v.run.Burst().MinWorkers
	if left == 0 || v.state.Holds[spec.Vast].Final || s.Federate != nil && !v.run.Trains(id.Group) {
		return false
	}
	for i := len(s.Groups) - 1; i >= 0; i-- {
		g := &s.Groups[i]
		for rank := g.Count - 1; rank >= 0 && left > 0 && (s.Federate == nil || v.run.Trains(g.Name)); rank-- {
			if other := (record.WorkerID{Group: g.Name, Rank: rank}); v.mayLeave(other) {
				left--
				if other == id {
					return true
				}
			}
		}
	}
	return false
}

// mayLeave reports whether any of the places in burst.to could take the worker.
func (v *view) mayLeave(id record.WorkerID) bool {
	s := &v.run.Spec
	switch {
	case s.Group(id.Group).Gang != "" || v.run.Evaluates(id.Group) && !isRemote(s.Backend):
		return false
	case !v.run.Trains(id.Group) || clients.Pooled(s):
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
