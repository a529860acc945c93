package spec

import (
	"slices"
	"strings"
)

func (r *resolver) checkGangs() {
	leaders := map[string]string{}
	for _, g := range r.Groups {
		c := r.sources[g.Name]
		if g.Gang != "" && r.remote() {
			c.at("gang").fail("a gang cannot run on the backend %s, whose machines cannot reach each other; use slurm or local", r.Backend)
		}
		switch first, led := leaders[g.Gang]; {
		case !g.Leader || c.at("gang").bad():
		case g.Gang == "":
			c.at("leader").fail("only a gang has a leader; add gang: NAME to the groups that run together")
		case led:
			c.at("leader").fail("the gang %s has a leader already, %s; keep one", g.Gang, first)
		default:
			leaders[g.Gang] = g.Name
		}
	}
}

// checkStages makes sure that every group can start some day.
func (r *resolver) checkStages() {
	// A gang starts as one, so it waits for whatever any of its groups waits for.
	stage := func(g *Group) string {
		if g.Gang != "" {
			return "gang " + g.Gang
		}
		return g.Name
	}
	type edge struct {
		to    string
		typed cursor
	}
	waits := map[string][]edge{}
	reported := map[*node]bool{} // finding a name to suggest is slow, and many groups may inherit the item
	for i := range r.Groups {
		g := &r.Groups[i]
		for _, item := range r.sources[g.Name].at("after").items() {
			switch earlier := r.Group(item.text()); {
			case r.top.ps.more:
				return
			case earlier != nil:
				waits[stage(g)] = append(waits[stage(g)], edge{stage(earlier), item})
			case !r.top.at("groups").bad() && !reported[item.node]:
				reported[item.node] = true
				item.fail("there is no group %s; %s", quote(item.text()), suggest(item.text(), r.groupNames()))
			}
		}
	}
	done := map[string]bool{}
	var visit func(trail []string)
	visit = func(trail []string) {
		here := trail[len(trail)-1]
		if done[here] {
			return
		}
		for _, wait := range waits[here] {
			longer := append(slices.Clip(trail), wait.to)
			if start := slices.Index(trail, wait.to); start >= 0 {
				wait.typed.fail("%s, so none can start; remove one of these", strings.Join(longer[start:], " waits for "))
				break
			}
			visit(longer)
		}
		done[here] = true
	}
	for i := range r.Groups {
		visit([]string{stage(&r.Groups[i])})
	}
}
