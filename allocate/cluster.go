package allocate

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/fedsub/fedsub/multiprog"
	"github.com/fedsub/fedsub/slurm"
)

// cluster is the inventory, indexed for search, less what has been planned on it so far.
type cluster struct {
	nodes      []node
	pools      []*pool // those with the fewest GPUs first
	partitions []slurm.Partition
	routes     map[filter]*route
	lastRoute  *route                     // saves hashing one request's filter again and again
	hostSets   map[string]map[string]bool // by host list
	found      []share                    // reused by each search
}

// pool is nodes that differ only in how busy they are. A filter admits all of a pool or none, so
// it is tested once per pool, not once per node.
type pool struct {
	model *slurm.Node // any member
	size  int         // members, usable or not
	gpus  int         // on each member, of all types
	free  amounts     // summed over the usable members

	trees     []*node // the usable members, by free GPUs and then by band
	bandShift int
}

type amounts struct{ gpus, cpus, memory int }

// node holds what a search reads on its way down a tree, and fills one cache line.
type node struct {
	free amounts
	treeLinks
	*details
}

type details struct {
	byType []int // free GPUs, in the order of the model's
	name   string
	pool   *pool
}

func newCluster(s Snapshot) *cluster {
	c := &cluster{
		nodes: make([]node, len(s.Nodes)), partitions: s.Partitions,
		routes: map[filter]*route{}, hostSets: map[string]map[string]bool{},
	}
	features, lists := c.mentioned(s)
	pools := map[string]*pool{}
	var key []byte
	all := make([]details, len(s.Nodes))
	types := make([]int, 0, len(s.Nodes))
	for i := range s.Nodes {
		from := &s.Nodes[i]
		key = poolKey(key[:0], from, features, lists[from.Name])
		p := pools[string(key)]
		if p == nil {
			p = &pool{model: from}
			for _, gpu := range from.GPUs {
				p.gpus += max(0, gpu.Total)
			}
			p.trees, p.bandShift = make([]*node, (p.gpus+1)*bands), bits.Len(uint(max(0, from.CPUs-1)/bands))
			pools[string(key)], c.pools = p, append(c.pools, p)
		}
		p.size++
		n := &c.nodes[i]
		all[i] = details{name: from.Name, pool: p}
		n.treeLinks, n.details = newLinks(i), &all[i]
		if !from.Usable {
			continue
		}
		n.free = amounts{cpus: from.FreeCPUs, memory: from.FreeMemoryMiB}
		for _, gpu := range from.GPUs {
			free := max(0, min(gpu.Free, gpu.Total))
			types, n.free.gpus = append(types, free), n.free.gpus+free
		}
		n.byType = types[len(types)-len(from.GPUs):]
		p.add(n)
	}
	slices.SortStableFunc(c.pools, func(a, b *pool) int { return a.gpus - b.gpus })
	return c
}

// mentioned returns all that filters can tell nodes apart by: the features that some constraint
// names, and for each host the numbers of the host lists that hold it.
func (c *cluster) mentioned(s Snapshot) (features map[string]bool, lists map[string][]int) {
	features, lists = map[string]bool{}, map[string][]int{}
	constraints := map[string]bool{"": true}
	note := func(shape *Shape) {
		if !constraints[shape.Constraint] {
			constraints[shape.Constraint] = true
			for _, token := range constraintToken.FindAllString(shape.Constraint, -1) {
				features[token] = true
			}
		}
		for _, list := range [...]string{shape.Nodelist, shape.Exclude} {
			if list == "" || c.hostSets[list] != nil {
				continue
			}
			hosts, _ := multiprog.Expand(list) // its route reports a bad list
			c.hostSets[list] = make(map[string]bool, len(hosts))
			for _, host := range hosts {
				c.hostSets[list][host] = true
				lists[host] = append(lists[host], len(c.hostSets))
			}
		}
	}
	for i := range s.Claims {
		note(&s.Claims[i].Shape)
	}
	for i := range s.Requests {
		for j := range s.Requests[i].Parts {
			note(&s.Requests[i].Parts[j].Shape)
		}
	}
	return features, lists
}

func poolKey(key []byte, n *slurm.Node, features map[string]bool, lists []int) []byte {
	for _, number := range [...]int{n.CPUs, n.MemoryMiB, n.ThreadsPerCore, len(n.GPUs), len(n.Partitions), len(lists)} {
		key = binary.AppendVarint(key, int64(number))
	}
	for _, gpu := range n.GPUs {
		key = append(append(binary.AppendVarint(key, int64(gpu.Total)), gpu.Type...), 0)
	}
	for _, name := range n.Partitions {
		key = append(append(key, name...), 0)
	}
	for _, list := range lists {
		key = binary.AppendVarint(key, int64(list))
	}
	for _, name := range n.Features {
		if features[name] {
			key = append(append(key, name...), 0)
		}
	}
	return key
}

func (p *pool) add(n *node) {
	insert(p.tree(n.free), n)
	p.free = amounts{p.free.gpus + n.free.gpus, p.free.cpus + n.free.cpus, p.free.memory + n.free.memory}
}

// set changes what is free on a usable node, and so its place in the pool.
func (n *node) set(free amounts) {
	p := n.pool
	remove(p.tree(n.free), n)
	p.free = amounts{p.free.gpus - n.free.gpus, p.free.cpus - n.free.cpus, p.free.memory - n.free.memory}
	n.free = free
	p.add(n)
}

// honour takes what earlier plans have promised: first on the nodes they named, then anywhere.
func (c *cluster) honour(claims []Claim) {
	if len(claims) == 0 {
		return
	}
	byName := make(map[string]*node, len(c.nodes))
	for i := range c.nodes {
		byName[c.nodes[i].name] = &c.nodes[i]
	}
	claims = slices.DeleteFunc(slices.Clone(claims), func(claim Claim) bool { return !claim.Shape.valid() })
	for _, claim := range claims {
		tasks := map[*node]int{}
		for _, host := range claim.Nodes {
			if n := byName[host]; n != nil && n.free.cpus > 0 {
				tasks[n]++
			}
		}
		for n, k := range tasks {
			var partition slurm.Partition
			if ways := c.route(&claim.Shape).ways; len(ways) > 0 {
				partition = ways[max(0, slices.IndexFunc(ways, func(w way) bool { return slices.Contains(w.pools, n.pool) }))].Partition
			}
			n.book(needOf(&claim.Shape, &partition), k)
		}
	}
	for _, claim := range claims {
		if len(claim.Nodes) == 0 && claim.Tasks > 0 {
			c.take(c.find(claim.Shape, claim.Tasks, claim.Tasks, Auto))
		}
	}
}
