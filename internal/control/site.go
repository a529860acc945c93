package control

import (
	"context"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/reconcile/place"
)

// readSite adds to what is known of a cluster its limits, and which of its nodes can run each run's agent.
func (c *Controller) readSite(ctx context.Context, all demands, cluster *place.Cluster) {
	if cluster.Unreachable != nil {
		return
	}
	if c.Policy != nil && place.NeedsPolicy(all.wants) {
		cluster.Inventory.Policy = c.Policy(ctx)
	}
	if c.Architectures == nil {
		return
	}
	cluster.Architectures = map[string][]string{}
	for _, demand := range all.wants {
		if demand.Kind().Placement == kind.OnNodes {
			cluster.Architectures[demand.Run.ID] = c.Architectures(all.runs[demand.Run.ID])
		}
	}
}
