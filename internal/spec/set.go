package spec

import (
	"cmp"
	"strings"

	"go.yaml.in/yaml/v4"
)

// set applies one --set KEY=VALUE to a spec that has not been checked yet, so that a flag can
// replace a value that is wrong. The check finds unknown keys. If flag is not empty, messages
// name it in place of --set.
func (ps *problems) set(tree *node, flag, assignment string) {
	path, text, found := strings.Cut(assignment, "=")
	at := position{source: &source{name: cmp.Or(flag, "--set "+clip(path)), key: path}}
	names := strings.Split(strings.TrimSpace(path), ".")
	if !found || len(names) > maxDepth || strings.Contains("."+path+".", "..") {
		ps.add(at, "", "want KEY=VALUE, such as resources.gpus=2")
		return
	}
	parent, s := tree, specShape
	for i, name := range names {
		if !s.isMap() {
			ps.add(at, "", "%s is %s and has no keys; set it as a whole", strings.Join(names[:i], "."), s.want)
			return
		}
		s = s.child(name).shape
		if s == nil {
			parent.put(name, newText(at, text))
			return
		}
		if i == len(names)-1 {
			parent.put(name, ps.flagValue(at, text, s))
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
