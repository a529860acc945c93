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
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// demands is the wants that this process could serve, and what the live jobs of all runs hold.
type demands struct {
	wants []place.Demand
	load  place.Load
	runs  map[string]*store.Run
}

// readDemands goes through every active run.
func (c *Controller) readDemands() (demands, error) {
	all := demands{runs: map[string]*store.Run{}}
	active, err := c.Home.Active()
	for _, id := range slices.Sorted(maps.Keys(active)) {
		r, s, err := c.readRun(id)
		if err != nil {
			continue // its own tick says what is wrong
		}
		all.load.Add(&r.Run, s)
		c.addDemands(&all, r, s)
	}
	return all, err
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
	capacity := place.Capacity{LocalGPUs: c.readLocalGPUs(all)}
	if all.anyPlaced(kind.OnNodes) {
		limits := c.Latest().Slurm
		inventory := allocate.Snapshot{Claims: others, Limits: allocate.Limits{MaxJobs: limits.MaxJobs, MaxGPUs: limits.MaxGPUs}}
		if place.NeedsNodes(all.wants, all.load, inventory.Limits) {
			inventory.Nodes, inventory.Partitions, capacity.Cluster.Unreachable = c.Cluster.Inventory(ctx)
		}
		capacity.Cluster.Inventory = inventory
	}
	if all.anyPlaced(kind.OnHostSlots) {
		capacity.Hosts, _ = c.Hosts()
	}
	return capacity
}

func (all demands) anyPlaced(placement kind.Placement) bool {
	return slices.ContainsFunc(all.wants, func(d place.Demand) bool { return d.Kind().Placement == placement })
}

func (c *Controller) readLocalGPUs(all demands) map[string][]string {
	cards := map[string][]string{}
	for _, demand := range all.wants {
		if demand.NeedsLocalGPUs() {
			cards[demand.Run.ID] = c.LocalGPUs(all.runs[demand.Run.ID])
		}
	}
	return cards
}

// Host is one of the user's own machines, as a tick sees it.
type Host = place.Host

// Hosts lists the user's own machines: those in the configuration, and then those that have joined.
func (c *Controller) Hosts() ([]Host, error) {
	recorded, err := c.Home.Machines()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	read := func(name string) record.Machine {
		if slices.Contains(recorded, name) {
			if version, err := c.Home.Machine(name).Read(); err == nil {
				return *version.Value
			}
		}
		return record.Machine{}
	}
	config, now := c.Config, c.Home.Now()
	config.Hosts = c.Latest().Hosts
	var hosts []Host
	for _, listed := range config.Hosts {
		hosts = append(hosts, place.ListedHost(listed, read(listed.Name), config, now))
	}
	for _, name := range recorded {
		machine := read(name)
		listed := slices.ContainsFunc(config.Hosts, func(h spec.Host) bool { return h.Name == name })
		if machine.Joined && !listed {
			hosts = append(hosts, place.JoinedHost(name, machine, c.Home.Gone(machine.Desk), config, now))
		}
	}
	return hosts, nil
}
