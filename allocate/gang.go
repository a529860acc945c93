package allocate

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/slurm"
)

// serveGang submits all parts as one job. One that Slurm might never place is pinned, if need be to
// nodes that are busy now.
func (p *planner) serveGang(r *Request) {
	job := Job{Tasks: make([]int, len(r.Parts))}
	for i, part := range r.Parts {
		job.Tasks[i] = part.Tasks
	}
	tight := p.tight(r.Parts)
	job.Nodes, job.Reason, _ = p.placeGang(r, true)
	if job.Nodes == nil && (tight || r.Placement.pins()) {
		job.Nodes, job.Reason, _ = p.placeGang(r, false)
	}
	job.Fits = job.Nodes != nil
	for _, apart := range []bool{true, false} {
		if job.Nodes == nil && tight {
			job.Nodes = p.idle().tryGang(r, apart)
		}
	}
	job.Pinned = tight && job.Nodes != nil
	p.submit(r, job)
}

// tight reports whether a gang could queue for ever, even on the idle cluster. Slurm never puts two
// parts on one node. It takes them in the script's order, which is the most GPUs first, and does not
// go back when an earlier part has taken the nodes that a later one needs.
func (c *cluster) tight(parts []Part) bool {
	parts = slices.Clone(parts)
	slices.SortStableFunc(parts, func(a, b Part) int { return b.Tasks*b.Shape.GPUs - a.Tasks*a.Shape.GPUs })
	contested := map[*pool]bool{}
	taken := 0 // the most nodes that the earlier parts need
	for i := range parts {
		shape := &parts[i].Shape
		r := c.route(shape)
		if r.unknown != "" {
			return false
		}
		enough, fewest := false, parts[i].Tasks
		var usable []*pool
		for _, w := range r.ways {
			d := needOf(shape, &w.Partition)
			holds := func(p *pool) int { return d.within(p.total(&d), p.model) }
			room, toLose := 0, taken
			for _, p := range slices.SortedFunc(slices.Values(w.pools), func(a, b *pool) int { return holds(b) - holds(a) }) {
				if holds(p) == 0 || !w.allows(shape) {
					break
				}
				lost := 0
				if contested[p] {
					lost = min(toLose, p.size)
				}
				room, toLose = room+holds(p)*(p.size-lost), toLose-lost
				usable, fewest = append(usable, p), min(fewest, holds(p))
			}
			enough = enough || room >= parts[i].Tasks
		}
		if !enough {
			return true
		}
		for _, p := range usable {
			contested[p] = true
		}
		taken += ceilDiv(parts[i].Tasks, fewest)
	}
	return false
}

// tryGang returns where a gang would go, and books nothing.
func (c *cluster) tryGang(r *Request, apart bool) [][]string {
	hosts, _, before := c.placeGang(r, apart)
	restore(before)
	return hosts
}

// placeGang books all parts, those with GPUs and the least choice first, or else books nothing and
// says why. If apart is set, no two parts share a node.
func (c *cluster) placeGang(r *Request, apart bool) (hosts [][]string, reason string, before []saved) {
	order, choice := make([]int, len(r.Parts)), make([]int, len(r.Parts))
	for i := range order {
		order[i], choice[i] = i, c.candidates(&r.Parts[i].Shape)
	}
	slices.SortStableFunc(order, func(i, j int) int {
		a, b := &r.Parts[i].Shape, &r.Parts[j].Shape
		return cmp.Or(min(1, b.GPUs)-min(1, a.GPUs), choice[i]-choice[j], b.GPUs-a.GPUs, b.CPUs-a.CPUs, b.MemoryMiB-a.MemoryMiB)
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

// candidates counts the nodes that could hold a task, once for each partition.
func (c *cluster) candidates(shape *Shape) (nodes int) {
	for _, w := range c.route(shape).ways {
		d := needOf(shape, &w.Partition)
		for _, p := range w.pools {
			if d.within(p.total(&d), p.model) > 0 {
				nodes += p.size
			}
		}
	}
	return nodes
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
