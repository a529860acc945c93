package spec

import (
	"maps"
	"slices"
	"strings"
)

type kind int

const (
	scalarNode kind = iota
	listNode
	mapNode
)

// node is a value as it was typed. YAML's own idea of a scalar's type is never used, for it reads
// 010 as 8 and 1.10 as 1.1: the key's shape reads the text.
type node struct {
	kind kind
	at   position

	text  string
	null  bool // nothing, ~ or null: takes an inherited value away
	plain bool // not in quotes
	stray bool // its key follows a comma inside braces and has no colon, as b does in {A: a,b}

	items []*node

	keys   []string // in the file's order
	fields map[string]*node
	keyAt  position // of the key that holds this node

	// Set by check.
	path  string
	value any
	bad   bool // reported already, so nothing further is concluded from it
}

func newMap(at position) *node {
	return &node{kind: mapNode, at: at, keyAt: at, fields: map[string]*node{}}
}

func newText(at position, text string) *node { return &node{at: at, keyAt: at, text: text} }

func (n *node) put(key string, value *node) {
	if _, known := n.fields[key]; !known {
		n.keys = append(n.keys, key)
	}
	n.fields[key] = value
}

// get returns a field, or nil. Any node may be asked, also nil.
func (n *node) get(key string) *node {
	if n == nil {
		return nil
	}
	return n.fields[key]
}

func (n *node) given() bool { return n != nil && !n.null }

// with returns a copy of a map in which key has another value, or none if that is nil.
func (n *node) with(key string, value *node) *node {
	if n == nil || n.kind != mapNode {
		return n
	}
	c := *n
	c.keys, c.fields = slices.Clone(n.keys), maps.Clone(n.fields)
	if value != nil {
		c.put(key, value)
	} else {
		c.keys = slices.DeleteFunc(c.keys, func(k string) bool { return k == key })
		delete(c.fields, key)
	}
	return &c
}

// clone returns a copy that a check can change without changing n.
func (n *node) clone() *node {
	c := *n
	c.items, c.keys, c.fields = slices.Clone(n.items), slices.Clone(n.keys), maps.Clone(n.fields)
	for i, item := range c.items {
		c.items[i] = item.clone()
	}
	for key, field := range c.fields {
		c.fields[key] = field.clone()
	}
	return &c
}

// size counts the values in a tree.
func (n *node) size() int {
	size := 1
	for _, inner := range slices.AppendSeq(slices.Clone(n.items), maps.Values(n.fields)) {
		size += inner.size()
	}
	return size
}

// inOneLine shows a value much as YAML would, but without quotes.
func (n *node) inOneLine() string {
	var parts []string
	for _, item := range n.items {
		parts = append(parts, item.inOneLine())
	}
	for _, key := range n.keys {
		parts = append(parts, key+": "+n.fields[key].inOneLine())
	}
	switch {
	case n.kind == listNode:
		return "[" + strings.Join(parts, ", ") + "]"
	case n.kind == mapNode:
		return "{" + strings.Join(parts, ", ") + "}"
	case n.null:
		return "null"
	}
	return n.text
}

// overlay lays one checked tree over another and changes neither. Maps merge key by key; anything
// else replaces.
func overlay(under, over *node) *node {
	if over == nil {
		return under
	}
	if under == nil || under.kind != mapNode || over.kind != mapNode {
		return over
	}
	merged := *over
	merged.keys, merged.fields = slices.Clone(under.keys), maps.Clone(under.fields)
	for _, key := range over.keys {
		merged.put(key, overlay(under.fields[key], over.fields[key]))
	}
	return &merged
}

func (n *node) describe() string {
	switch {
	case n.kind == listNode:
		return "a list"
	case n.kind == mapNode:
		return "keys with values"
	case n.null:
		return "nothing"
	}
	return quote(n.text)
}
