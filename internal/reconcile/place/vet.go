package place

import (
	"fmt"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
)

// Refusals returns every reason why the demands of a new run could never be placed, even with all of
// the capacity free.
func Refusals(demands []Demand, capacity Capacity) (refusals []error) {
	for _, demand := range demands {
		demand.cluster = capacity.Cluster
		o := &Outcome{Demand: demand}
		switch demand.Kind().Placement {
		case kind.OnNodes:
			o.Refusal = demand.refusalBy(capacity.Cluster.Inventory)
		case kind.OnLocalGPUs:
			placeOnLocalGPUs([]*Outcome{o}, capacity.LocalGPUs, &Load{})
		case kind.ByBackend:
			giveEachWorkerAJob(o)
		}
		if o.Refusal != nil {
			refusals = append(refusals, o.NeverRuns())
		}
	}
	return refusals
}

// VetPins finds a client that is pinned to places where the run never goes. That can show only once
// `backend: auto` has been settled.
func VetPins(s *spec.Spec) error {
	if s.Federate == nil {
		return nil
	}
	for client := range clients.Count(s) {
		if !s.HasPlaceFor(client) {
			return fmt.Errorf("federate.pin: client %d may train only on %v, where this run has no workers; change `backend` or `burst.to`", client, s.Federate.Pin[client])
		}
	}
	return nil
}
