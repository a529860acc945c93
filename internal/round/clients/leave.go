package clients

import (
	"slices"

	"github.com/fedsub/fedsub/internal/record"
)

// LeavesAtOnce reports whether a worker is among the min_workers highest ranks, which go elsewhere
// without being queued. They return to the queue when the money has run out. In a federated run
// only trainers count.
func LeavesAtOnce(r *record.Run, state *record.State, id record.WorkerID) bool {
	counts := func(group string) bool { return r.Spec.Federate == nil || r.Trains(group) }
	places := r.Burst().MinWorkers
	if places == 0 || state.OutOfMoney() || !counts(id.Group) {
		return false
	}
	for _, g := range slices.Backward(r.Spec.Groups) {
		if !counts(g.Name) {
			continue
		}
		for rank := g.Count - 1; rank >= 0 && places > 0; rank-- {
			other := record.WorkerID{Group: g.Name, Rank: rank}
			if !MayLeave(r, other) {
				continue
			}
			if other == id {
				return true
			}
			places--
		}
	}
	return false
}

// MayLeave reports whether any host or rental could take the worker.
func MayLeave(r *record.Run, id record.WorkerID) bool {
	s := &r.Spec
	g := s.Group(id.Group)
	needsCluster := g.Gang != "" || g.MayStartSteps()
	evaluatesAtHome := r.Evaluates(id.Group) && !r.Kind().Remote
	switch {
	case needsCluster || evaluatesAtHome:
		return false
	case WorkerPinned(r, id):
		return s.PinLetsLeave(id.Rank)
	}
	return s.Burst != nil
}
