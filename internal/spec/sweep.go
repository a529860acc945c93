package spec

import (
	"fmt"
	"maps"
)

// axis is one name of a sweep, with its values as they are shown.
type axis struct {
	name   string
	values []string
	// typed has the values of a key, which may be lists or sections. It is nil for a variable.
	typed []*node
}

// combination picks one value of each axis.
type combination []int

// sweep returns one spec for each combination of values. read resolves the spec with some keys set.
func sweep(c cursor, read func([]assignment) Spec) []Spec {
	axes := axesOf(c)
	combinations := combine(axes)
	switch {
	case len(axes) == 0:
		return []Spec{read(nil)}
	case combinations == nil:
		c.fail("more combinations than the limit of %d; split it over several submissions", maxRuns)
		return nil
	}
	var runs []Spec
	variables := 0
	resolved := map[string]Spec{} // by the values of the swept keys
	for _, picked := range combinations {
		keys, id := picked.assignments(axes)
		base, known := resolved[id]
		if !known {
			base = read(keys)
			resolved[id] = base
		}
		for _, g := range base.Groups {
			variables += len(g.Env) + len(axes)
		}
		if variables > maxSweepEnv {
			c.fail("its runs have more variables over all groups than the limit of %d; split it over several submissions", maxSweepEnv)
			return nil
		}
		runs = append(runs, base.swept(axes, picked))
	}
	if len(resolved) > 1 && len(c.ps.list) == 0 {
		checkSharedKeys(c, runs)
	}
	return runs
}

func axesOf(c cursor) (axes []axis) {
	for _, name := range c.names() {
		typed := c.at(name)
		// "LR:" with nothing after it is a mistake, whereas "LR: null" removes an inherited variable.
		blank := !typed.given() && typed.node.at.line > 0 && typed.node.text == ""
		if typed.empty() || blank {
			typed.fail("has no values; write a list such as [0.1, 0.01]")
		}
		next := axis{name: name}
		if isSweptKey(name) {
			next = axisOfKey(name, typed)
		} else {
			next.values = typed.texts()
		}
		if len(next.values) > 0 {
			axes = append(axes, next)
		}
	}
	return axes
}

// combine lists the combinations with the last axis changing fastest, or none if they are too many.
func combine(axes []axis) []combination {
	total := 1
	for _, a := range axes {
		total *= len(a.values)
		if total > maxRuns {
			return nil
		}
	}
	combinations := make([]combination, total)
	for n := range combinations {
		combinations[n] = make(combination, len(axes))
		rest := n
		for i := len(axes) - 1; i >= 0; i-- {
			combinations[n][i] = rest % len(axes[i].values)
			rest /= len(axes[i].values)
		}
	}
	return combinations
}

// assignments returns the values of the swept keys, and a text that stands for them.
func (picked combination) assignments(axes []axis) (keys []assignment, id string) {
	for i, a := range axes {
		if a.typed != nil {
			keys = append(keys, assignment{keyOf(a.name), a.typed[picked[i]]})
			id += fmt.Sprint(picked[i], " ")
		}
	}
	return keys, id
}

// swept returns a copy whose groups, Federate and Burst are its own. The lists inside them are
// shared between the runs of a sweep.
func (s *Spec) swept(axes []axis, picked combination) Spec {
	run := s.withOwnSections()
	run.Sweep = map[string]string{}
	variables := map[string]string{}
	for i, a := range axes {
		run.Sweep[a.name] = a.values[picked[i]]
		if a.typed == nil {
			variables[a.name] = a.values[picked[i]]
		}
	}
	for i := range run.Groups {
		env := map[string]string{}
		maps.Copy(env, run.Groups[i].Env)
		maps.Copy(env, variables)
		run.Groups[i].Env = env
	}
	return run
}
