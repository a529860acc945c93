package spec

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// shape says what a value may look like. The reader, --set and the JSON Schema all work from it.
// A shape has a read function, items, keys or entries; only a command and an item of sync have two of them.
type shape struct {
	want string // for messages: "a whole number"

	read     func(text string) (any, error)
	schema   object // of the scalar
	verbatim bool   // text, in which YAML's punctuation means nothing when it comes from --set
	keepNull bool   // "null", "~" and nothing are text too

	item *shape // a list; one scalar stands for a list of one
	most int    // items or entries

	keys  []key
	short string // the key that a lone scalar stands for
	extra bool   // "$schema" and keys that start with "x-" are passed over

	name, entry *shape // a map whose keys the user chooses
	dottedEntry *shape // in place of entry, under a name with a dot

	unchecked bool // any value
}

// key is one row of a key table.
type key struct {
	name  string
	shape *shape
	def   string // the default, as a user would type it; "" where there is none or it depends
	doc   string
}

func section(keys ...key) *shape { return &shape{want: "keys with values", keys: keys} }

func sectionSuchAs(example string, keys ...key) *shape {
	s := section(keys...)
	s.want += ", such as " + example
	return s
}

func sectionOr(short string, keys ...key) *shape {
	s := section(keys...)
	s.short = short
	return s
}

func listOf(item *shape) *shape { return &shape{want: "a list", item: item, most: maxItems} }

func mapOf(name, entry *shape, most int, example string) *shape {
	return &shape{want: "names with values, such as " + example, name: name, entry: entry, most: most}
}

// child returns the row for a key, whose shape is nil if there is no such key.
func (s *shape) child(name string) key {
	if i := slices.IndexFunc(s.keys, func(k key) bool { return k.name == name }); i >= 0 {
		return s.keys[i]
	}
	if s.dottedEntry != nil && strings.Contains(name, ".") {
		return key{name: name, shape: s.dottedEntry}
	}
	return key{name: name, shape: s.entry}
}

// isMap reports whether the shape holds keys, be they fixed or the user's own.
func (s *shape) isMap() bool { return s.keys != nil || s.entry != nil }

// shortTakesList reports whether the key that a short form stands for takes a list.
func (s *shape) shortTakesList() bool { return s.short != "" && s.child(s.short).shape.item != nil }

// isShortForm reports whether a value stands for one key of this section.
func (s *shape) isShortForm(n *node) bool {
	if n.kind == listNode {
		return s.shortTakesList()
	}
	return n.kind == scalarNode && s.short != ""
}

// ignores reports whether a key is there only for editors, or to hold YAML anchors.
func (s *shape) ignores(name string) bool {
	return s.extra && (name == "$schema" || strings.HasPrefix(name, "x-"))
}

// expand writes a short form out: "strategy: median" is "strategy: {name: median}".
func (s *shape) expand(n *node) *node {
	if n.null || n.bad {
		return n
	}
	var long *node
	switch {
	case s.isShortForm(n):
		long = newMap(n.at)
		long.put(s.short, n)
	case s.item != nil && s.read == nil && n.kind == scalarNode:
		long = &node{kind: listNode, at: n.at, items: []*node{n}}
	default:
		return n
	}
	long.keyAt = n.keyAt
	return long
}

// check reports where a tree departs from its shape, and reads its scalars.
func (ps *problems) check(typed *node, s *shape, path string) *node {
	n := s.expand(typed)
	n.path = path
	unset := n.null && !s.keepNull
	switch {
	case n.bad || unset || s.unchecked:
	case n.kind == scalarNode && s.read != nil:
		ps.checkScalar(n, s)
	case s.most > 0 && len(n.items)+len(n.keys) > s.most:
		ps.refuse(n, "%d entries are more than the limit of %d", len(n.items)+len(n.keys), s.most)
	case n.kind == listNode && s.item != nil:
		for i, item := range n.items {
			n.items[i] = ps.check(item, s.item, path)
			if n.items[i].null {
				ps.refuse(item, "an item of the list is empty; remove it, or put it in quotes")
			}
		}
	case n.kind == mapNode && s.isMap():
		ps.checkFields(n, s)
	case n.kind != scalarNode && s.verbatim:
		ps.refuse(n, `want %s, got %s; put text with ": ", brackets or braces in quotes`, s.want, n.describe())
	case oddSpace.MatchString(n.text):
		ps.refuse(n, "want %s, got %s; %s", s.want, n.describe(), oddSpaceAdvice)
	case n.kind == scalarNode && strings.Contains(strings.TrimSpace(n.text), ":") && !strings.Contains(n.text, ": "):
		ps.refuse(n, "want %s, got %s; put a space after each colon", s.want, n.describe())
	default:
		ps.refuse(n, "want %s, got %s", s.want, n.describe())
	}
	return n
}

// refuse reports a value and empties it.
func (ps *problems) refuse(n *node, format string, args ...any) {
	ps.add(n.at, n.path, format, args...)
	*n = node{at: n.at, keyAt: n.keyAt, path: n.path, bad: true}
}

func (ps *problems) checkScalar(n *node, s *shape) {
	n.null = false
	first, _ := utf8.DecodeRuneInString(n.text)
	last, _ := utf8.DecodeLastRuneInString(n.text)
	const typographic = "“”„‘’"
	switch {
	case !utf8.ValidString(n.text) || strings.Contains(n.text, "\x00"):
		ps.refuse(n, "want UTF-8 text without NUL characters")
	case len(n.text) > maxWordBytes:
		ps.refuse(n, "longer than the limit of %d KiB; put it in a file", maxWordBytes>>10)
	case n.plain && strings.ContainsRune(typographic, first) && strings.ContainsRune(typographic, last):
		ps.refuse(n, `typographic quotes do not quote; use straight ones (" or '), around these if they belong to the text`)
	default:
		var err error
		n.value, err = ps.readOnce(s, n.text)
		if err != nil {
			ps.refuse(n, "%v", err)
		}
	}
}

// scalar is a text, with the shape that reads it.
type scalar struct {
	shape *shape
	text  string
}

type reading struct {
	value any
	err   error
}

// readOnce reads a text as a shape, or returns what the last such reading gave.
func (ps *problems) readOnce(s *shape, text string) (any, error) {
	result, known := ps.readings[scalar{s, text}]
	if !known {
		result.value, result.err = s.read(text)
		if ps.readings == nil {
			ps.readings = map[scalar]reading{}
		}
		ps.readings[scalar{s, text}] = result
	}
	return result.value, result.err
}

func (ps *problems) checkFields(n *node, s *shape) {
	var kept []string
	for _, name := range n.keys {
		field, path := n.fields[name], join(n.path, clip(name))
		var fault error
		switch row := s.child(name); {
		case s.ignores(name), ps.more:
			delete(n.fields, name)
			continue
		case field.stray && (row.shape == nil || row.shape.keepNull):
			fault = errors.New("inside braces, a comma ends a value; put the value before it in quotes, or give this key one")
		case row.shape == nil:
			advice, meant := s.advise(name, n.path, field.keyAt.config)
			fault = fmt.Errorf("unknown key; %s", advice)
			// "comand" is one mistake, not also a missing command.
			if meant != "" && n.get(meant) == nil {
				n.fields[meant] = &node{at: field.at, keyAt: field.keyAt, bad: true}
				kept = append(kept, meant)
			}
		case s.name != nil:
			_, fault = s.name.read(name)
		}
		if fault != nil {
			ps.add(field.keyAt, path, "%v", fault)
			delete(n.fields, name)
			n.bad = n.bad || s.name != nil
			continue
		}
		n.fields[name] = ps.check(field, s.child(name).shape, path)
		kept = append(kept, name)
	}
	n.keys = kept
}

func join(path, name string) string {
	if path == "" {
		return name
	}
	return path + "." + name
}
