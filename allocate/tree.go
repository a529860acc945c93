package allocate

// A pool's nodes form a treap, ordered from the fullest to the emptiest by free GPUs, then CPUs,
// then memory. Each knows the most that is free in its subtree, so a search skips whole subtrees
// in which a task cannot fit, and an update costs a logarithm of the pool's size.
type treeLinks struct {
	most        amounts
	left, right *node
	weight      uint32 // never less than a child's
}

func fuller(a, b *node) bool {
	switch {
	case a.free.gpus != b.free.gpus:
		return a.free.gpus < b.free.gpus
	case a.free.cpus != b.free.cpus:
		return a.free.cpus < b.free.cpus
	case a.free.memory != b.free.memory:
		return a.free.memory < b.free.memory
	}
	return a.index < b.index
}

func (a *amounts) raise(b *amounts) {
	a.gpus, a.cpus, a.memory = max(a.gpus, b.gpus), max(a.cpus, b.cpus), max(a.memory, b.memory)
}

func (a *amounts) covers(b *amounts) bool {
	return a.gpus >= b.gpus && a.cpus >= b.cpus && a.memory >= b.memory
}

func (n *node) refresh() *node {
	n.most = n.free
	if n.left != nil {
		n.most.raise(&n.left.most)
	}
	if n.right != nil {
		n.most.raise(&n.right.most)
	}
	return n
}

// insert adds n to a tree and returns the new root.
func insert(root, n *node) *node {
	// A hash stands in for the treap's random number, so that no run differs from another.
	h := uint64(n.index+1) * 0x9e3779b97f4a7c15
	n.weight = uint32((h ^ h>>32) * 0xd6e8feb86659fd93 >> 32)

	link := &root
	for t := *link; t != nil && t.weight >= n.weight; t = *link {
		t.most.raise(&n.free)
		if fuller(n, t) {
			link = &t.left
		} else {
			link = &t.right
		}
	}
	n.left, n.right = split(*link, n)
	*link = n.refresh()
	return root
}

// remove takes n out of a tree that holds it and returns the new root.
func remove(root, n *node) *node {
	switch {
	case root == n:
		return merge(n.left, n.right)
	case fuller(n, root):
		root.left = remove(root.left, n)
	default:
		root.right = remove(root.right, n)
	}
	return root.refresh()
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

// walk visits the nodes that have at least floor free, in order or in reverse, until visit
// returns false. It reports whether it reached the end.
func walk(n *node, floor *amounts, reverse bool, visit func(*node) bool) bool {
	for n != nil && n.most.covers(floor) {
		first, last := n.left, n.right
		if reverse {
			first, last = last, first
		}
		if !walk(first, floor, reverse, visit) || n.free.covers(floor) && !visit(n) {
			return false
		}
		n = last
	}
	return true
}
