package allocate

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/slurm"
)

// serveGang submits all parts as one job. Slurm never puts two parts on one node by itself, so a
// gang that cannot be kept apart even on the idle cluster is pinned, or it would queue for ever.
func (p *planner) serveGang(r *Request) {
	job := Job{Tasks: make([]int, len(r.Parts))}
	for i, part := range r.Parts {
		job.Tasks[i] = part.Tasks
	}
	job.Nodes, job.Reason, _ = p.placeGang(r, true)
	var onIdle [][]string
	if job.Nodes == nil {
		if p.idle().tryGang(r, true) == nil {
			onIdle = p.idle().tryGang(r, false)
		}
		if onIdle != nil || r.Placement.pins() {
			job.Nodes, job.Reason, _ = p.placeGang(r, false)
		}
	}
	job.Fits, job.Pinned = job.Nodes != nil, onIdle != nil
	if !job.Fits {
		job.Nodes = onIdle
	}
	p.submit(r, job)
}

// tryGang returns where a gang would go, and books nothing.
func (c *cluster) tryGang(r *Request, apart bool) [][]string {
	hosts, _, before := c.placeGang(r, apart)
	restore(before)
	return hosts
}

// placeGang books all parts, those that need the most of a node first, or else books nothing and
// says why. If apart is set, no two parts share a node.
func (c *cluster) placeGang(r *Request, apart bool) (hosts [][]string, reason string, before []saved) {
	order := make([]int, len(r.Parts))
	for i := range order {
		order[i] = i
	}
	slices.SortStableFunc(order, func(i, j int) int {
		a, b := &r.Parts[i].Shape, &r.Parts[j].Shape
		return cmp.Or(b.GPUs-a.GPUs, len(b.GPUType)-len(a.GPUType), b.CPUs-a.CPUs, b.MemoryMiB-a.MemoryMiB)
	})
	hosts = make([][]string, len(r.Parts))
	var booked []saved
	for _, i := range order {
		part := r.Parts[i]
		found := c.find(part.Shape, part.Tasks, part.Tasks, r.Placement)
		if len(found) == 0 {
			reason = fmt.Sprintf("its %d parts start together, and part %d %s", len(r.Parts), i+1, c.shortfall(part.Shape, part.Tasks))
			restore(before)
			return nil, reason, nil
		}
		before = save(before, found)
		hosts[i] = c.take(found)
		for _, s := range found {
			// A step cannot ask for a GPU type, so nor can parts share a node of mixed types.
			if apart || part.Shape.GPUs > 0 && len(s.node.byType) > 1 {
				booked = save(booked, []share{s})
				clear(s.node.byType)
				s.node.set(amounts{})
			}
		}
	}
	restore(booked)
	return hosts, "", before
}

// emptied returns the snapshot as it would be with no job running.
func emptied(s Snapshot) Snapshot {
	s.Nodes = slices.Clone(s.Nodes)
	for i := range s.Nodes {
		n := &s.Nodes[i]
		n.FreeCPUs, n.FreeMemoryMiB = n.CPUs, n.MemoryMiB
		gpus := make([]slurm.GPU, len(n.GPUs))
		for j, gpu := range n.GPUs {
			gpu.Free = gpu.Total
			gpus[j] = gpu
		}
		n.GPUs = gpus
	}
	return s
}

// saved is what was free on a node at some moment.
type saved struct {
	node   *node
	free   amounts
	byType []int
}

func save(log []saved, shares []share) []saved {
	for _, s := range shares {
		log = append(log, saved{s.node, s.node.free, slices.Clone(s.node.byType)})
	}
	return log
}

func restore(log []saved) {
	for _, s := range slices.Backward(log) {
		copy(s.node.byType, s.byType)
		s.node.set(s.free)
	}
}
