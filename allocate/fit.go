package allocate

import (
	"cmp"
	"slices"

	"github.com/fedsub/fedsub/slurm"
)

// need is what one task takes of a node.
type need struct {
	amounts
	gpuType string
}

func needOf(shape *Shape, partition *slurm.Partition) need {
	memory := cmp.Or(shape.MemoryMiB, partition.DefaultMemoryPerCPUMiB*shape.cpus())
	return need{amounts{shape.GPUs, shape.cpus(), memory}, shape.GPUType}
}

// accepts reports whether GPUs of this kind will do. MIG slices have to be asked for by name.
func (d *need) accepts(gpu *slurm.GPU) bool {
	return gpu.Type == d.gpuType || d.gpuType == "" && !gpu.Slice
}

// within returns how many tasks fit in the amounts, on a node like model.
func (d *need) within(a amounts, model *slurm.Node) int {
	tasks := a.cpus / d.cpus
	if d.gpus > 0 {
		tasks = min(tasks, a.gpus/d.gpus)
	}
	if d.memory > 0 && model.MemoryMiB > 0 {
		tasks = min(tasks, a.memory/d.memory)
	}
	return tasks
}

// total returns what an idle member of the pool has for this need.
func (p *pool) total(d *need) amounts {
	all := amounts{cpus: p.model.CPUs, memory: p.model.MemoryMiB}
	for i := range p.model.GPUs {
		if gpu := &p.model.GPUs[i]; d.accepts(gpu) {
			all.gpus += gpu.Total
		}
	}
	return all
}

// available returns what is free on the node for this need.
func (n *node) available(d *need) amounts {
	free := amounts{cpus: n.free.cpus, memory: n.free.memory}
	for i, gpus := range n.byType {
		if d.accepts(&n.pool.model.GPUs[i]) {
			free.gpus += gpus
		}
	}
	return free
}

// book takes room for one job's tasks, or as much of it as is left. Slurm hands out whole cores.
func (n *node) book(d need, tasks int) {
	threads := max(1, n.pool.model.ThreadsPerCore)
	free := amounts{
		gpus:   n.free.gpus,
		cpus:   max(0, n.free.cpus-ceilDiv(tasks*d.cpus, threads)*threads),
		memory: max(0, n.free.memory-tasks*d.memory),
	}
	wanted := tasks * d.gpus
	for i := range n.byType {
		if d.accepts(&n.pool.model.GPUs[i]) {
			taken := min(wanted, n.byType[i])
			n.byType[i], free.gpus, wanted = n.byType[i]-taken, free.gpus-taken, wanted-taken
		}
	}
	n.set(free)
}

// share is some tasks on one node.
type share struct {
	node        *node
	need        need
	room, tasks int
	poolGPUs    int
}

// find returns room for as many tasks as it can, from least to most, within one partition, or
// nothing. The result is valid until the next search.
func (c *cluster) find(shape Shape, least, most int, placement Placement) []share {
	ways := c.route(&shape).ways
	var best []share
	bestTasks := least - 1
	for i := range ways {
		if !ways[i].open(&shape) {
			continue
		}
		if best != nil {
			best = slices.Clone(best)
		}
		shares, tasks := c.findIn(&ways[i], needOf(&shape, &ways[i].Partition), most, placement)
		if tasks > bestTasks {
			best, bestTasks = shares, tasks
		}
		if tasks == most {
			break
		}
	}
	return best
}

func (c *cluster) findIn(w *way, d need, want int, placement Placement) (shares []share, tasks int) {
	spread := placement == Spread
	shares = c.found[:0]
	for i, p := range w.pools {
		if d.gpus == 0 && !spread && w.MaxNodes == 0 && i > 0 && p.gpus > w.pools[i-1].gpus && roomOf(shares) >= want {
			break // the pools that remain would all sort last
		}
		suitable := p.total(&d).gpus
		if suitable < d.gpus {
			continue
		}
		floor := d.amounts
		if p.model.MemoryMiB == 0 {
			floor.memory = 0
		}
		got := 0
		p.walk(floor, spread, func(n *node) bool {
			free := n.free
			if d.gpus > 0 && suitable < p.gpus {
				free = n.available(&d)
			}
			if room := d.within(free, p.model); room > 0 {
				shares = append(shares, share{node: n, need: d, room: room, poolGPUs: p.gpus})
				got++
				if !spread && w.MaxNodes == 0 {
					got += room - 1
				}
			}
			return got < want || w.MaxNodes > 0 && !spread
		})
	}
	c.found = shares
	slices.SortFunc(shares, func(a, b share) int {
		switch {
		case spread && a.room != b.room:
			return b.room - a.room
		case d.gpus == 0 && a.poolGPUs != b.poolGPUs: // leave GPU nodes their CPUs
			return a.poolGPUs - b.poolGPUs
		}
		byGPUs := a.node.free.gpus - b.node.free.gpus
		if (byGPUs < 0 || byGPUs == 0 && fuller(a.node, b.node)) != spread {
			return -1
		}
		return 1
	})
	if w.MaxNodes > 0 && len(shares) > w.MaxNodes {
		if roomOf(shares[:w.MaxNodes]) < want {
			slices.SortStableFunc(shares, func(a, b share) int { return b.room - a.room })
		}
		shares = shares[:w.MaxNodes]
	}
	tasks = min(want, roomOf(shares))
	return divide(shares, tasks, spread), tasks
}

func roomOf(shares []share) (room int) {
	for i := range shares {
		room += shares[i].room
	}
	return room
}

// divide hands out tasks, for which there is room: in turn, or filling each node before the next.
func divide(shares []share, tasks int, inTurn bool) []share {
	used := 0
	for tasks > 0 {
		for i := 0; i < len(shares) && tasks > 0; i++ {
			more := min(tasks, shares[i].room-shares[i].tasks)
			if inTurn {
				more = min(more, 1)
			}
			shares[i].tasks += more
			tasks, used = tasks-more, max(used, i+1)
		}
	}
	return shares[:used]
}

// take books the shares and returns the host of each task. Hosts with equally many tasks are
// adjacent, because each change in that number costs a pinned job one more component.
func (c *cluster) take(shares []share) []string {
	slices.SortStableFunc(shares, func(a, b share) int { return b.tasks - a.tasks })
	tasks := 0
	for i := range shares {
		tasks += shares[i].tasks
	}
	hosts := make([]string, 0, tasks)
	for _, s := range shares {
		s.node.book(s.need, s.tasks)
		for range s.tasks {
			hosts = append(hosts, s.node.name)
		}
	}
	return hosts
}

// A guess at a cluster that cannot be seen, in tasks. Too small a guess only makes more jobs.
const (
	unseenPerNode = 4
	unseenWhole   = 64
)

// capacity returns how many tasks the best node, and the best partition, hold when idle.
func (c *cluster) capacity(shape Shape) (perNode, whole int) {
	ways := c.route(&shape).ways
	for i := range ways {
		if ways[i].allows(&shape) {
			one, all := ways[i].capacity(&shape)
			perNode, whole = max(perNode, one), max(whole, all)
		}
	}
	if whole == 0 {
		return unseenPerNode, unseenWhole
	}
	return perNode, whole
}

// capacity counts nodes that are down too, since they may come back.
func (w *way) capacity(shape *Shape) (perNode, whole int) {
	d := needOf(shape, &w.Partition)
	holds := func(p *pool) int { return d.within(p.total(&d), p.model) }
	pools, nodes := w.pools, w.MaxNodes
	if nodes > 0 {
		pools = slices.SortedFunc(slices.Values(pools), func(a, b *pool) int { return holds(b) - holds(a) })
	}
	for _, p := range pools {
		each, members := holds(p), p.size
		if w.MaxNodes > 0 {
			members = min(members, nodes)
			nodes -= members
		}
		perNode, whole = max(perNode, each), whole+each*members
	}
	return perNode, whole
}
