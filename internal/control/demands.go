package control

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/fedsub/fedsub/allocate"
	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/reconcile/place"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// demands is the wants that this process could serve, and what the live jobs of all runs hold.
type demands struct {
	wants []place.Demand
	load  place.Load
	// runs are those that could be read.
	runs map[string]*store.Run
}

// readDemands goes through every active run.
func (c *Controller) readDemands() (demands, error) {
	all := demands{runs: map[string]*store.Run{}}
	active, err := c.Home.Active()
	for _, id := range slices.Sorted(maps.Keys(active)) {
		r, s, err := c.readRun(id)
		switch {
		case err == nil:
			all.load.Add(&r.Run, s)
			c.addDemands(&all, r, s)
		case r != nil:
			all.load.AddUnreadable(id, &r.Run, err, isLasting(err))
		case !errors.Is(err, fs.ErrNotExist): // otherwise it is being submitted, and has no job
			all.load.AddUnreadable(id, nil, err, isLasting(err))
		}
	}
	return all, err
}

// isLasting reports a failed read that is not the filesystem's passing trouble.
func isLasting(err error) bool {
	return !sys.Transient(err) || errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission)
}

func (c *Controller) addDemands(all *demands, r *store.Run, s *record.State) {
	all.runs[r.ID] = r
	usable := func(name string) bool { return c.backendFor(r, name) != nil }
	all.wants = append(all.wants, place.Demands(&r.Run, s, c.Home.Self.Host, usable)...)
}

// onlyDue leaves out the wants that are not worth planning now.
func (c *Controller) onlyDue(all demands) demands {
	now := c.Home.Now()
	all.wants = slices.DeleteFunc(all.wants, func(d place.Demand) bool { return !d.Due(all.load, c.Config, now) })
	return all
}

// readCapacity asks only about the places where some want could go. others are the claims of other users.
func (c *Controller) readCapacity(ctx context.Context, all demands, others []allocate.Claim) place.Capacity {
	capacity := c.readLocalGPUs(all)
	if all.anyPlaced(kind.OnNodes) {
		limits := c.Latest().Slurm
		inventory := allocate.Snapshot{Claims: others, Limits: allocate.Limits{MaxJobs: limits.MaxJobs, MaxGPUs: limits.MaxGPUs}}
		cluster := &capacity.Cluster
		cluster.Inventory = inventory
		if place.NeedsNodes(all.wants, all.load, inventory.Limits) {
			cluster.Inventory.Nodes, cluster.Inventory.Partitions, cluster.Unreachable = c.Cluster.Inventory(ctx)
			c.readSite(ctx, all, cluster)
		}
	}
	if all.anyPlaced(kind.OnHostSlots) {
		capacity.Hosts, capacity.Unknown[kind.OnHostSlots] = c.Hosts()
	}
	return capacity
}

func (all demands) anyPlaced(placement kind.Placement) bool {
	return slices.ContainsFunc(all.wants, func(d place.Demand) bool { return d.Kind().Placement == placement })
}

// readLocalGPUs returns a capacity that has only this machine's cards.
func (c *Controller) readLocalGPUs(all demands) place.Capacity {
	capacity := place.Capacity{LocalGPUs: map[string][]string{}, Unknown: map[kind.Placement]error{}}
	for _, demand := range all.wants {
		if !demand.NeedsLocalGPUs() {
			continue
		}
		cards, err := c.LocalGPUs(all.runs[demand.Run.ID])
		if err != nil {
			capacity.Unknown[kind.OnLocalGPUs] = err
		}
		capacity.LocalGPUs[demand.Run.ID] = cards
	}
	return capacity
}
