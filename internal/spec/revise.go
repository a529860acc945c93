package spec

import (
	"cmp"
	"slices"
	"strings"
)

// Revise returns a run's spec with assignments of --set laid over it, and what those change. It
// refuses the keys that a run cannot change. Every error is an *Error.
func Revise(s Spec, assignments []string) (Spec, []Change, error) {
	noMore := func(*Spec) []setting { return nil }
	return revise(s, assignments, occasion{dir: "/", settings: noMore, words: strings.NewReplacer()})
}

// occasion is what tells a resume from a fork.
type occasion struct {
	// dir is where paths start.
	dir string
	// settings lists the keys that can change beside those of a resume.
	settings func(*Spec) []setting
	// words fits the messages, which speak of a resume.
	words *strings.Replacer
}

func revise(s Spec, assignments []string, on occasion) (Spec, []Change, error) {
	var ps problems
	asked := newMap(position{source: &source{name: "--set"}})
	for _, assignment := range assignments {
		ps.set(asked, "", assignment)
	}
	asked = ps.check(asked, specShape, "")
	ps.refuseFixedKeys(&s, asked, on)
	if err := ps.err(); err != nil {
		return Spec{}, nil, err
	}
	outline := s.outline()
	outline.putSettings("", on.settings(&s))
	tree := layOver(ps.check(outline, specShape, ""), asked)
	top := ps.cursor(tree, specShape)
	keepClients(top, &s, on)
	if err := ps.err(); err != nil {
		return Spec{}, nil, err
	}
	resolved := resolve(top, s.Name, on.dir)
	if err := ps.err(); err != nil {
		return Spec{}, nil, err
	}
	for i, g := range s.Groups {
		leftToScript := g.Script != nil && !top.at("groups").at(g.Name).at("resources").at("cpus").given()
		if leftToScript {
			resolved.Groups[i].Resources.CPUs = 0
		}
	}
	revised := s.withOwnSections()
	changes := revised.takeSettingsOf(&resolved)
	return revised, append(changes, takeSettings("", on.settings(&revised), on.settings(&resolved))...), nil
}

// layOver puts what was asked for over an outline. An outline has all of a group's values in the
// group itself, so a key at the top goes into each.
func layOver(outline, asked *node) *node {
	forEveryGroup := newMap(asked.at)
	for _, name := range asked.keys {
		if isGroupKey(name) {
			forEveryGroup.put(name, asked.get(name))
		}
	}
	groups := outline.get("groups")
	for _, name := range groups.keys {
		groups.put(name, overlay(groups.get(name), forEveryGroup))
	}
	return overlay(outline, asked)
}

func isGroupKey(name string) bool { return groupShape.child(name).shape != nil }

// keepClients refuses to change the number of clients, from which every round's draw follows.
func keepClients(top cursor, before *Spec, on occasion) {
	if before.Federate == nil {
		return
	}
	group := before.Federate.Group
	clients := cmp.Or(before.Federate.Clients, before.Group(group).Count)
	typedClients, typedCount := top.at("federate").at("clients"), top.at("groups").at(group).at("count")
	pooled := before.Federate.Clients > 0 || typedClients.given()
	switch {
	case pooled && typedClients.int() != clients:
		typedClients.fail("%s: the draws of all rounds rest on there being %d clients", on.words.Replace("cannot change on a resume"), clients)
	case !pooled && typedCount.int() != clients:
		typedCount.fail("each of the %d workers is a client, and the draws rest on their number; "+
			"if the command picks its data by FEDSUB_CLIENT, add --set federate.clients=%[1]d, and any number of workers shares them", clients)
	}
}

// withOwnSections returns a copy whose settings can be replaced without changing s.
func (s *Spec) withOwnSections() Spec {
	own := *s
	own.Groups = slices.Clone(s.Groups)
	if s.Federate != nil {
		own.Federate = new(*s.Federate)
	}
	if s.Burst != nil {
		own.Burst = new(*s.Burst)
	}
	return own
}

func (s *Spec) takeSettingsOf(resolved *Spec) (changes []Change) {
	severalGroups := len(s.ownGroups()) > 1
	for i := range s.Groups {
		g := &s.Groups[i]
		source := resolved.Group(g.Name)
		switch {
		case s.isEvaluator(g):
			changes = append(changes, takeSettings("federate.evaluate.", g.Resources.settings(), source.Resources.settings())...)
			takeSettings("", g.settings(), source.settings()) // the rest is the trainers', and told as theirs
		case severalGroups:
			changes = append(changes, takeSettings("groups."+g.Name+".", g.settings(), source.settings())...)
		default:
			changes = append(changes, takeSettings("", g.settings(), source.settings())...)
		}
	}
	return append(changes, takeSettings("", s.settings(), resolved.settings())...)
}

// refuseFixedKeys reports each value under n, in a checked tree, that a resume cannot set.
func (ps *problems) refuseFixedKeys(s *Spec, n *node, on occasion) {
	if n.bad {
		return
	}
	if n.kind == mapNode && (len(n.keys) > 0 || len(ps.list) > 0) {
		for _, name := range n.keys {
			ps.refuseFixedKeys(s, n.get(name), on)
		}
		return
	}
	if why := s.whyFixed(n.path); why != "" && !hasSetting(on.settings(s), n.path) {
		ps.add(n.at, n.path, "%s", on.words.Replace(why))
	}
}

// whyFixed says why a resume cannot set a key, or returns nothing if it can.
func (s *Spec) whyFixed(key string) string {
	first, rest, _ := strings.Cut(key, ".")
	evaluatorKey, isForEvaluator := strings.CutPrefix(key, "federate.evaluate.")
	switch {
	case s.sweeps(key):
		return "cannot change on a resume, since the sweep's values tell its runs apart; submit anew"
	case first == "groups":
		name, groupKey, _ := strings.Cut(rest, ".")
		return s.whyFixedInGroup(name, groupKey)
	case isGroupKey(first):
		return s.whyFixedInGroups(s.ownGroups(), key)
	case first == "federate" && s.Federate == nil, first == "burst" && s.Burst == nil:
		return "the run was submitted without " + first + ", which a resume cannot add; submit anew"
	case isForEvaluator && s.Federate.HasEvaluator() && hasSetting(new(Resources).settings(), evaluatorKey):
		return ""
	case hasSetting(s.settings(), key):
		return ""
	case strings.HasPrefix(key, "federate.strategy."):
		return "cannot change on a resume, since the optimizer's state rests on it; set one parameter, such as federate.strategy.lr"
	}
	return s.fixedAdvice()
}

func (s *Spec) whyFixedInGroup(name, key string) string {
	var names []string
	for _, g := range s.ownGroups() {
		if g.Name == name {
			return s.whyFixedInGroups([]*Group{g}, key)
		}
		names = append(names, g.Name)
	}
	return "a resume cannot add or remove a group; " + suggest(name, names)
}

func (s *Spec) whyFixedInGroups(groups []*Group, key string) string {
	variable, isVariable := strings.CutPrefix(key, "env.")
	_, isSwept := s.Sweep[variable]
	switch {
	case isVariable && isSwept, key == "env" && len(s.Sweep) > 0:
		return "cannot change on a resume, since the sweep's variables tell its runs apart; submit anew"
	case key == "count" && slices.ContainsFunc(groups, func(g *Group) bool { return g.Script != nil }):
		return "a script has one worker for each index of its array; change that, and submit anew"
	case !isVariable && !hasSetting(groups[0].settings(), key):
		return s.fixedAdvice()
	}
	// A stored spec does not say which groups inherited a value, and which had their own.
	for _, g := range groups[1:] {
		if g.valueOf(key) != groups[0].valueOf(key) {
			return "the groups " + groups[0].Name + " and " + g.Name + " differ in it; name the group, as in groups." + g.Name + "." + key
		}
	}
	return ""
}

func (g *Group) valueOf(key string) string {
	if variable, isVariable := strings.CutPrefix(key, "env."); isVariable {
		return g.Env[variable]
	}
	settings := g.settings()
	return settings[slices.IndexFunc(settings, func(s setting) bool { return s.key == key })].text()
}

func (s *Spec) fixedAdvice() string {
	if s.Federate != nil {
		return "cannot change on a resume; submit anew, with federate.init set to the last model"
	}
	return "cannot change on a resume; submit anew"
}

func hasSetting(settings []setting, key string) bool {
	return slices.ContainsFunc(settings, func(s setting) bool { return s.key == key })
}
