package reconcile

import (
	"math"
	"slices"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

const (
	// mostQueued is how many jobs a group with slots has in a queue. By default Slurm takes no larger array.
	mostQueued = 1000
	// mostUnqueued is how many jobs such a group has at once on a backend that starts whatever it is given.
	mostUnqueued = 256
)

// occupancy counts the jobs of a group that run or will run, and their workers.
type occupancy struct {
	jobsAtHome, queuedAtHome int
	// workers counts those of all these jobs, and begun those that are not just queued at home.
	workers, begun int
}

func (d *draft) occupancyOf(g *spec.Group) (o occupancy) {
	for _, job := range d.State.Jobs {
		if job.Group() != g.Name || job.Spent {
			continue
		}
		if job.Halted() && d.attemptsIn(job).live == 0 {
			continue
		}
		size := len(job.Parts[0].Ranks)
		o.workers += size
		queuedAtHome := job.Remote == nil && !job.HasStarted()
		if queuedAtHome {
			o.queuedAtHome++
		} else {
			o.begun += size
		}
		if job.Remote == nil {
			o.jobsAtHome++
		}
	}
	return o
}

// throttleWants cuts a group's wants at home down to what max_parallel and the backend's queue allow.
// The ranks that are cut are wanted again when jobs have started or ended.
func throttleWants(d *draft, g *spec.Group) {
	if !g.Slots && g.MaxParallel == 0 {
		return
	}
	isOwn := func(want *record.Want) bool { return want.Group() == g.Name && want.Backend != record.Elsewhere }
	var own []*record.Want
	for _, want := range d.State.Wants {
		if isOwn(want) {
			own = append(own, want)
		}
	}
	occupied := d.occupancyOf(g)
	room := min(d.roomInQueue(g, occupied), d.roomUnderMaxParallel(g, occupied, len(own)))
	for _, want := range own {
		part := &want.Parts[0]
		part.Ranks = part.Ranks[:min(len(part.Ranks), room)]
		room -= len(part.Ranks)
	}
	d.State.Wants = slices.DeleteFunc(d.State.Wants, func(want *record.Want) bool { return isOwn(want) && len(want.Parts[0].Ranks) == 0 })
}

// roomInQueue is how many more workers of a group may be given jobs.
func (d *draft) roomInQueue(g *spec.Group, occupied occupancy) int {
	if !g.Slots {
		return math.MaxInt
	}
	jobs := mostQueued - occupied.queuedAtHome
	if !d.Run.Kind().Arrays {
		jobs = mostUnqueued - occupied.jobsAtHome
	} else if jobs < mostQueued/2 {
		jobs = 0 // one large request later, and not many small ones now
	}
	if ceiling := d.State.Groups[g.Name].Ceiling; d.now.Before(ceiling.Until) {
		jobs = min(jobs, ceiling.Jobs-occupied.jobsAtHome)
	}
	return max(jobs, 0) * g.Resources.Sharing()
}

// roomUnderMaxParallel is how many more workers of a group may be given jobs, in so many wants.
func (d *draft) roomUnderMaxParallel(g *spec.Group, occupied occupancy, wants int) int {
	// The backend throttles an array by itself, but knows nothing of the group's other jobs.
	inOneArray := d.Run.Kind().Arrays && occupied.workers == 0 && wants == 1 && g.Resources.Sharing() == 1 && !g.MayBePinned()
	if g.MaxParallel == 0 || inOneArray {
		return math.MaxInt
	}
	return max(g.MaxParallel-occupied.workers, 0)
}

// roomElsewhere is how many more workers of a group max_parallel lets go to hosts and rentals. They pass
// the jobs that are queued at home, which are turned away if they start while the group is full.
func (d *draft) roomElsewhere(g *spec.Group) int {
	if g.MaxParallel == 0 {
		return math.MaxInt
	}
	return max(g.MaxParallel-d.occupancyOf(g).begun, 0)
}
