package allocate

// bands is how many ranges of free CPUs a pool tells apart before it needs a tree. Small trees keep
// a search of a large cluster within the processor's cache.
const bands = 16

// tree returns the place of the tree for nodes with so much free.
func (p *pool) tree(free amounts) **node { return &p.trees[free.gpus*bands+p.band(free.cpus)] }

func (p *pool) band(cpus int) int { return max(0, min(bands-1, cpus>>p.bandShift)) }

// The nodes of a pool with the same free GPUs and band form a treap, ordered by free CPUs and then
// free memory. Each knows the most memory that is free in its subtree. So the order answers for
// CPUs and that maximum for memory, and both a search and an update cost a logarithm.
type treeLinks struct {
	left, right *node
	mostMemory  int
	index       int32  // in the snapshot; breaks ties
	weight      uint32 // never less than a child's
}

// newLinks gives a hash for the treap's random number, so that no run differs from another.
func newLinks(index int) treeLinks {
	h := uint64(index+1) * 0x9e3779b97f4a7c15
	return treeLinks{index: int32(index), weight: uint32((h ^ h>>32) * 0xd6e8feb86659fd93 >> 32)}
}

func fuller(a, b *node) bool {
	switch {
	case a.free.cpus != b.free.cpus:
		return a.free.cpus < b.free.cpus
	case a.free.memory != b.free.memory:
		return a.free.memory < b.free.memory
	}
	return a.index < b.index
}

func (n *node) refresh() *node {
	most := n.free.memory
	if n.left != nil {
		most = max(most, n.left.mostMemory)
	}
	if n.right != nil {
		most = max(most, n.right.mostMemory)
	}
	n.mostMemory = most
	return n
}

// insert adds n to the tree at link.
func insert(link **node, n *node) {
	for t := *link; t != nil && t.weight >= n.weight; t = *link {
		t.mostMemory = max(t.mostMemory, n.free.memory)
		if fuller(n, t) {
			link = &t.left
		} else {
			link = &t.right
		}
	}
	n.left, n.right = split(*link, n)
	*link = n.refresh()
}

// remove takes n out of the tree at link, which holds it.
func remove(link **node, n *node) {
	for t := *link; t != n; t = *link {
		if fuller(n, t) {
			link = &t.left
		} else {
			link = &t.right
		}
		if t.mostMemory == n.free.memory { // only then can the maximum change
			remove(link, n)
			t.refresh()
			return
		}
	}
	*link = merge(n.left, n.right)
}

func split(root, at *node) (before, after *node) {
	if root == nil {
		return nil, nil
	}
	if fuller(root, at) {
		root.right, after = split(root.right, at)
		return root.refresh(), after
	}
	before, root.left = split(root.left, at)
	return before, root.refresh()
}

func merge(before, after *node) *node {
	switch {
	case before == nil:
		return after
	case after == nil:
		return before
	case before.weight >= after.weight:
		before.right = merge(before.right, after)
		return before.refresh()
	}
	after.left = merge(before, after.left)
	return after.refresh()
}

// walk visits the pool's nodes that have at least floor free, from the fullest to the emptiest or
// in reverse, until visit returns false.
func (p *pool) walk(floor amounts, reverse bool, visit func(*node) bool) {
	lowest := p.band(floor.cpus)
	for i := range p.gpus + 1 - floor.gpus {
		for j := range bands - lowest {
			gpus, band := floor.gpus+i, lowest+j
			if reverse {
				gpus, band = p.gpus-i, bands-1-j
			}
			if root := p.trees[gpus*bands+band]; root != nil && !walkTree(root, &floor, reverse, visit) {
				return
			}
		}
	}
}

func walkTree(n *node, floor *amounts, reverse bool, visit func(*node) bool) (finished bool) {
	for n != nil && n.mostMemory >= floor.memory {
		if n.free.cpus < floor.cpus {
			n = n.right
			continue
		}
		first, last := n.left, n.right
		if reverse {
			first, last = last, first
		}
		if !walkTree(first, floor, reverse, visit) || n.free.memory >= floor.memory && !visit(n) {
			return false
		}
		n = last
	}
	return true
}
