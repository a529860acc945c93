package spec

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"
)

// set applies one --set KEY=VALUE to a spec that has not been checked yet, so that a flag can
// replace a value that is wrong. The check finds unknown keys. If flag is not empty, messages
// name it in place of --set.
func (ps *problems) set(tree *node, flag, assignment string) {
	ps.assign(tree, flag, assignment, ps.flagValue)
}

// setText is set for a value that is text, whatever it looks like.
func (ps *problems) setText(tree *node, assignment string) {
	ps.assign(tree, "", assignment, func(at position, text string, _ *shape) *node { return newText(at, text) })
}

func (ps *problems) assign(tree *node, flag, assignment string, read func(position, string, *shape) *node) {
	path, text, found := strings.Cut(assignment, "=")
	at := position{source: &source{name: cmp.Or(flag, "--set "+clip(path)), key: path}}
	names := strings.Split(strings.TrimSpace(path), ".")
	if len(names) > 2 && names[0] == "sweep" {
		names = []string{"sweep", strings.Join(names[1:], ".")}
	}
	if !found || len(names) > maxDepth || slices.Contains(names, "") {
		ps.add(at, "", "want KEY=VALUE, such as resources.gpus=2")
		return
	}
	ps.put(tree, at, names, func(s *shape, _ *node) *node {
		if s == nil {
			return newText(at, text)
		}
		return read(at, text, s)
	})
}

// put gives a key of an unchecked spec a value, and makes the sections on the way. value is told the
// key's shape, which is nil for an unknown key, and what the spec has there so far.
func (ps *problems) put(tree *node, at position, names []string, value func(s *shape, earlier *node) *node) {
	parent, s := tree, specShape
	for i, name := range names {
		if !s.isMap() {
			ps.add(at, "", "%s is %s and has no keys; set it as a whole", strings.Join(names[:i], "."), s.want)
			return
		}
		s = s.child(name).shape
		if s == nil || i == len(names)-1 {
			parent.put(name, value(s, parent.get(name)))
			return
		}
		child := newMap(at)
		if typed := parent.get(name); typed.given() {
			child = s.expand(typed)
		}
		if child.kind != mapNode && s.isMap() {
			return // the check reports what the file has here
		}
		if s.isMap() {
			parent.put(name, child)
		}
		parent = child
	}
}

// flagValue reads a flag's value as YAML, except where the key wants text: the shell has taken the
// user's quotes off, and "echo a: b # c" must not turn into a map and a comment.
func (ps *problems) flagValue(at position, text string, s *shape) *node {
	if s.keepNull {
		return newText(at, text)
	}
	trimmed := strings.TrimSpace(text)
	if trimmed == "" || trimmed == "null" {
		return &node{at: at, keyAt: at, null: true}
	}
	wantsText := takesText(s)
	isList := trimmed[0] == '[' && (s.item != nil || s.shortTakesList())
	isSection := trimmed[0] == '{' && s.keys != nil
	structured := isList || isSection
	quoted := s.read != nil && s.item == nil && s != anyText && strings.ContainsAny(trimmed[:1], `"'`)
	if wantsText && !structured && !quoted {
		return newText(at, text)
	}
	var syntax problems
	root, ok := syntax.parseYAML(at.source, []byte(text))
	switch {
	case (!ok || root == nil) && s.verbatim: // such as "[ -f x ] && y"
		return newText(at, text)
	case !ok:
		ps.add(at, "", "%s", syntax.list[0].text)
		return &node{at: at, keyAt: at, bad: true}
	case root == nil:
		root = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!null"}
	}
	b := builder{problems: ps, src: at.source, flag: true}
	value := b.build(root, 0)
	if b.stopped {
		return &node{at: at, keyAt: at, bad: true}
	}
	return value
}

// takesText reports whether a lone scalar of this shape is text.
func takesText(s *shape) bool {
	switch {
	case s.short != "":
		return takesText(s.child(s.short).shape)
	case s.item != nil:
		return s.item.verbatim
	}
	return s.verbatim
}
