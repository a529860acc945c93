package place

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/allocate"
	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/spec"
)

// The site's limits refuse nothing here until Slurm has held a job for one, since a submit filter may
// move a job under other limits.

// NeedsPolicy reports whether the site's limits could change how any of the demands is cut into jobs.
func NeedsPolicy(demands []Demand) bool {
	return slices.ContainsFunc(demands, func(d Demand) bool {
		return d.Kind().Placement == kind.OnNodes && d.Want.After == 0 && !d.group().OwnsJob() && d.allTasks() > 1
	})
}

func chargeOf(g *spec.Group) allocate.Charge {
	return allocate.Charge{Account: g.Slurm.Account, QOS: g.Slurm.QOS}
}

// fitToSite keeps a request off the nodes that cannot run its agent, and in jobs that the site can start.
func (d Demand) fitToSite(request allocate.Request) allocate.Request {
	if foreign, _ := d.foreignNodes(); foreign != "" {
		for i := range request.Parts {
			shape := &request.Parts[i].Shape
			shape.Exclude = addToHostList(shape.Exclude, []string{foreign})
		}
	}
	g := d.group()
	if g.Gang != "" || g.OwnsJob() {
		return request
	}
	room := d.roomUnderPolicy()
	most := min(room.InOneJob, room.AtOnce, d.Run.MostTasksInJob(d.State, g.Name))
	switch {
	case g.NeedsItsJobsGPUs():
		request.Max = 1
	case !d.piecesCanRun(room):
		// They would wait for each other. As one job, the quorum is seen to be stuck.
	case most < request.Parts[0].Tasks:
		request.Max = most
	case room.NeedsSeveral:
		request.Min = request.Parts[0].Tasks
	}
	return request
}

func (d Demand) roomUnderPolicy() allocate.Room {
	return allocate.RoomUnderPolicy(d.cluster.Inventory, chargeOf(d.group()), clusterPart(d.Run, d.Want.Parts[0]).Shape)
}

// piecesCanRun reports that the limits allow a job of one task, and as many tasks at once as are of use.
func (d Demand) piecesCanRun(room allocate.Room) bool {
	return room.InOneJob > 0 && room.AtOnce >= d.fewestTasks()
}

// refusalByPolicy gives up on a group that Slurm has found too large, if no smaller jobs would help.
func (d Demand) refusalByPolicy() error {
	if !d.State.HadOversizedJob(d.Want.Group()) || d.piecesCanRun(d.roomUnderPolicy()) {
		return nil
	}
	return errors.New(cmp.Or(d.abovePolicy(), "the site's limits do not allow enough of its workers at once"))
}

// abovePolicy names a limit that the demand exceeds however it is cut, or returns "".
func (d Demand) abovePolicy() string {
	isGang, parts := d.group().Gang != "", d.request(nil, d.fewestTasks()).Parts
	if !isGang {
		parts[0].Tasks = d.fewestTasks()
	}
	return allocate.AbovePolicy(d.cluster.Inventory, chargeOf(d.group()), parts, isGang)
}

// Doubts says which of a new run's demands seem too large for the site's limits.
func Doubts(demands []Demand, cluster Cluster) (doubts []string) {
	for _, d := range demands {
		if d.Kind().Placement != kind.OnNodes || d.group().OwnsJob() {
			continue
		}
		d.cluster = cluster
		if why := d.abovePolicy(); why != "" {
			doubts = append(doubts, fmt.Sprintf("group %s may never start: %s", d.Want.Group(), why))
		}
	}
	return doubts
}
