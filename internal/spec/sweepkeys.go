package spec

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// sweepShape takes variables, and keys of the spec. A key's values are checked where they are set.
var sweepShape = func() *shape {
	name := matching(`^[A-Za-z_][A-Za-z0-9_]{0,255}$|^[\w-]*(\.[\w-]+)+$`, "a variable's name such as LR, or a key with a dot such as resources.gpus or .count",
		func(text string) error {
			first, _, _ := strings.Cut(keyOf(text), ".")
			switch {
			case !isSweptKey(text):
				return notReserved(text)
			case first == "sweep":
				return errors.New("a sweep cannot sweep itself; name the variable alone")
			}
			return nil
		})
	s := mapOf(name, listOf(literal), maxVariables, "{LR: [0.1, 0.01]}")
	s.dottedEntry = &shape{unchecked: true}
	return s
}()

func isSweptKey(name string) bool { return strings.Contains(name, ".") }

// keyOf takes off the dot that marks a key of the top level.
func keyOf(sweptName string) string { return strings.TrimPrefix(sweptName, ".") }

// assignment is one swept key with one of its values.
type assignment struct {
	key   string
	value *node
}

func axisOfKey(name string, c cursor) axis {
	a := axis{name: name}
	switch {
	case !c.given() || c.bad() || c.empty():
	case c.node.kind == listNode:
		a.typed = c.node.items
	default:
		a.typed = []*node{c.node}
	}
	for _, value := range a.typed {
		a.values = append(a.values, value.inOneLine())
	}
	return a
}

// withKeys returns a copy of a spec that has not been checked yet, with swept keys set.
func (ps *problems) withKeys(tree *node, keys []assignment) *node {
	tree = tree.clone()
	for _, swept := range keys {
		ps.put(tree, swept.value.at, strings.Split(swept.key, "."), func(_ *shape, earlier *node) *node {
			if earlier != nil && earlier.at.key == swept.key {
				ps.add(earlier.at, "", "the sweep sets this key; to run one value, write --set 'sweep.%s=[VALUE]'", sweptName(swept.key))
			}
			return swept.value.clone()
		})
	}
	return tree
}

func sweptName(key string) string {
	if isSweptKey(key) {
		return key
	}
	return "." + key
}

// checkSharedKeys refuses runs that differ in what a submission has only once.
func checkSharedKeys(c cursor, runs []Spec) {
	first := runs[0].sharedKeys()
	for _, run := range runs[1:] {
		own := run.sharedKeys()
		for _, key := range slices.Sorted(maps.Keys(first)) {
			if !reflect.DeepEqual(first[key], own[key]) {
				c.fail("the runs of one sweep share their %s; submit each value by itself, with --set", key)
				return
			}
		}
	}
}

func (s *Spec) sharedKeys() map[string]any {
	var budget float64
	if s.Burst != nil {
		budget = s.Burst.Budget
	}
	var synced, inSnapshot []any
	for _, g := range s.Groups {
		synced = append(synced, g.Sync)
		if s.Snapshot != nil {
			inSnapshot = append(inSnapshot, g.Workdir, g.Outputs)
		}
	}
	return map[string]any{
		"name": s.Name, "backend": s.Backend, "burst.budget": budget,
		"sync": slices.CompactFunc(synced, reflect.DeepEqual), "snapshot, with its workdir and outputs": inSnapshot,
	}
}

// SweptKeys tells apart the runs of a sweep that differ in more than their variables.
func (s *Spec) SweptKeys() string {
	keys := maps.Clone(s.Sweep)
	maps.DeleteFunc(keys, func(name, _ string) bool { return !isSweptKey(name) })
	return fmt.Sprintf("%q", keys)
}

// sweeps reports whether the sweep sets a key, or a section that holds it.
func (s *Spec) sweeps(key string) bool {
	for name := range s.Sweep {
		if isSweptKey(name) && strings.HasPrefix(key+".", keyOf(name)+".") {
			return true
		}
	}
	return false
}

// SweepWarnings tells of swept variables that have the name of a key.
func (s *Spec) SweepWarnings() (warnings []string) {
	for _, name := range slices.Sorted(maps.Keys(s.Sweep)) {
		key := specShape.find(name, "")
		unused := strings.HasPrefix(key, "federate.") && s.Federate == nil || strings.HasPrefix(key, "burst.") && s.Burst == nil
		if key != "" && !unused {
			warnings = append(warnings, fmt.Sprintf("sweep.%s sets the variable $%[1]s, and leaves the key %s as it is; to sweep the key, name it %s", name, key, sweptName(key)))
		}
	}
	return warnings
}
