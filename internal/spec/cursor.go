package spec

// cursor points at a key of a checked tree, whether it was given or not. Its getters fall back on
// the key table's default, and then on zero.
type cursor struct {
	ps   *problems
	node *node // nil if the key is absent
	row  key
	path string
	near position // of the closest section that was given
}

func (ps *problems) cursor(tree *node, s *shape) cursor {
	return cursor{ps: ps, node: tree, row: key{shape: s}, near: tree.keyAt}
}

func (c cursor) at(name string) cursor {
	return c.step(c.node.get(name), c.row.shape.child(name), join(c.path, name))
}

func (c cursor) step(n *node, row key, path string) cursor {
	next := cursor{c.ps, n, row, path, c.near}
	switch {
	case n != nil:
		next.near = n.keyAt
	case c.bad():
		next.node = &node{bad: true, at: c.near}
	}
	return next
}

// over lays the value here over an inherited one.
func (c cursor) over(under *node) cursor {
	if c.given() {
		c.node = overlay(under, c.node)
	} else {
		c.node = under
	}
	return c
}

func (c cursor) given() bool { return c.node.given() }

// own reports a value that the spec gives itself, rather than the site's defaults.
func (c cursor) own() bool { return c.given() && !c.node.at.config }

// withoutDefaults returns the cursor as it would be if the site had no defaults.
func (c cursor) withoutDefaults() cursor {
	if !c.given() || c.node.kind != mapNode {
		if !c.own() {
			c.node = nil
		}
		return c
	}
	for _, name := range c.names() {
		// A group inherits keys of the top level that have no row in its own table.
		child := cursor{ps: c.ps, node: c.node.get(name)}
		c.node = c.node.with(name, child.withoutDefaults().node)
	}
	return c
}

// bad reports a value that has been refused, or an absent one in a section that has.
func (c cursor) bad() bool { return c.node != nil && c.node.bad }

// fail reports a problem with the value, where it was typed, unless one has been reported.
func (c cursor) fail(format string, args ...any) {
	switch {
	case c.bad():
	case c.given() && c.node.kind == mapNode:
		c.ps.add(c.node.keyAt, c.path, format, args...)
	case c.given():
		c.ps.add(c.node.at, c.node.path, format, args...)
	default:
		c.ps.add(c.near, c.path, format, args...)
	}
}

func valueOr[T any](c cursor, fallback T) T {
	var value any
	if c.given() && !c.bad() {
		value = c.node.value
	} else if c.row.def != "" {
		value, _ = c.row.shape.read(c.row.def) // a test reads every default
	}
	if typed, ok := value.(T); ok {
		return typed
	}
	return fallback
}

func (c cursor) text() string       { return valueOr(c, "") }
func (c cursor) int() int           { return int(valueOr[int64](c, 0)) }
func (c cursor) float() float64     { return valueOr(c, 0.0) }
func (c cursor) bool() bool         { return valueOr(c, false) }
func (c cursor) duration() Duration { return valueOr[Duration](c, 0) }

// items returns those of a list's items that passed the check.
func (c cursor) items() []cursor {
	var items []cursor
	if c.given() {
		for _, item := range c.node.items {
			if !item.bad {
				items = append(items, c.step(item, key{shape: c.row.shape.item}, c.path))
			}
		}
	}
	return items
}

func (c cursor) empty() bool {
	return c.given() && c.node.kind != scalarNode && len(c.node.items)+len(c.node.keys) == 0
}

func (c cursor) texts() []string {
	var texts []string
	for _, item := range c.items() {
		texts = append(texts, item.text())
	}
	return texts
}

func (c cursor) names() []string {
	if !c.given() {
		return nil
	}
	return c.node.keys
}

func (c cursor) variables() map[string]string {
	if len(c.names()) == 0 {
		return nil
	}
	env := make(map[string]string, len(c.names()))
	for _, name := range c.names() {
		env[name] = c.at(name).text()
	}
	return env
}

func (c cursor) command() Command {
	if !c.given() || c.node.kind != listNode {
		return Command{Shell: c.text()}
	}
	if c.empty() || c.node.items[0].value == "" {
		c.fail("the list must start with a program, as in [python, train.py]")
	}
	return Command{Argv: c.texts()}
}
