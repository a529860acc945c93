package spec

import (
	"maps"
)

// sweep returns one copy of a spec for each combination of values.
func sweep(c cursor, base Spec) []Spec {
	combinations := []map[string]string{{}}
	for _, name := range c.names() {
		typed := c.at(name)
		values := typed.texts()
		// "LR:" with nothing after it is a mistake, whereas "LR: null" removes an inherited variable.
		blank := !typed.given() && typed.node.at.line > 0 && typed.node.text == ""
		if typed.empty() || blank {
			typed.fail("has no values; write a list such as [0.1, 0.01]")
		}
		if len(values) == 0 {
			continue
		}
		if len(combinations)*len(values) > maxRuns {
			c.fail("more combinations than the limit of %d; split it over several submissions", maxRuns)
			return nil
		}
		var longer []map[string]string
		for _, combination := range combinations {
			for i, value := range values {
				if i > 0 {
					combination = maps.Clone(combination)
				}
				combination[name] = value
				longer = append(longer, combination)
			}
		}
		combinations = longer
	}
	if len(combinations[0]) == 0 {
		return []Spec{base}
	}
	variables := 0
	for _, g := range base.Groups {
		variables += len(combinations) * (len(g.Env) + len(combinations[0]))
	}
	if variables > maxSweepEnv {
		c.fail("its runs have %d variables over all groups, more than the limit of %d; split it over several submissions", variables, maxSweepEnv)
		return nil
	}
	runs := make([]Spec, len(combinations))
	for i, combination := range combinations {
		runs[i] = base.swept(combination)
	}
	return runs
}

// swept returns a copy whose groups, Federate and Burst are its own. The lists inside them are
// shared between the runs of a sweep.
func (s *Spec) swept(combination map[string]string) Spec {
	run := s.withOwnSections()
	run.Sweep = combination
	for i := range run.Groups {
		env := map[string]string{}
		maps.Copy(env, run.Groups[i].Env)
		maps.Copy(env, combination)
		run.Groups[i].Env = env
	}
	return run
}
