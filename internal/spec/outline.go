package spec

import "strings"

// outline turns a resolved spec back into a tree, so that changed values are checked against the
// rest as they are at submit. It has every setting, and of the other keys only what those checks
// look at. It names no file, since the project may have moved on. Its values count as inherited,
// like the site's defaults, for they have been accepted once.
func (s *Spec) outline() *node {
	tree := newMap(position{source: &source{name: "the run's spec", config: true}})
	tree.putText("backend", s.Backend)
	for _, g := range s.ownGroups() {
		prefix := "groups." + g.Name + "."
		tree.putText(prefix+"command", "true")
		tree.putText(prefix+"gang", g.Gang)
		tree.putSettings(prefix, g.settings())
	}
	tree.putSettings("", s.settings())
	if s.Federate != nil {
		s.outlineFederate(tree)
	}
	if s.Burst != nil {
		tree.putSettings("", []setting{listSetting("burst.to", &s.Burst.To)})
		if s.Burst.MaxWorkers == s.workers() { // the default, which follows count
			tree.putText("burst.max_workers", "")
		}
	}
	return tree
}

func (s *Spec) outlineFederate(tree *node) {
	f := s.Federate
	tree.putText("federate.group", f.Group)
	tree.putText("federate.strategy.name", f.Strategy.Name)
	tree.putSettings("", []setting{numberSetting("federate.fraction", &f.Fraction)})
	if f.Privacy != nil {
		tree.putSettings("", []setting{numberSetting("federate.privacy.delta", &f.Privacy.Delta)})
	}
	if f.Stop != nil {
		tree.putText("federate.stop.metric", f.Stop.Metric)
	}
	if !f.HasEvaluator() {
		return
	}
	tree.putText("federate.evaluate.command", "true")
	// Where the evaluator has what the trainers have, it goes on inheriting that.
	trainers := s.Group(f.Group).Resources.settings()
	for i, own := range s.Group(EvaluateGroup).Resources.settings() {
		if !own.equals(trainers[i]) {
			tree.putAt("federate.evaluate."+own.key, own.node(tree.at))
		}
	}
}

// ownGroups are those that the spec's file names, and so not the evaluator.
func (s *Spec) ownGroups() (groups []*Group) {
	for i := range s.Groups {
		if !s.isEvaluator(&s.Groups[i]) {
			groups = append(groups, &s.Groups[i])
		}
	}
	return groups
}

func (s *Spec) isEvaluator(g *Group) bool { return s.Federate != nil && g.Name == EvaluateGroup }

func (s *Spec) workers() (total int) {
	for _, g := range s.Groups {
		total += g.Count
	}
	return total
}

func (n *node) putSettings(prefix string, settings []setting) {
	for _, s := range settings {
		n.putAt(prefix+s.key, s.node(n.at))
	}
}

// putText leaves the key unset if the text is empty.
func (n *node) putText(path, text string) { n.putSettings("", []setting{textSetting(path, &text)}) }

// putAt puts a value under a dotted path, and makes the sections on the way.
func (n *node) putAt(path string, value *node) {
	name, rest, nested := strings.Cut(path, ".")
	if !nested {
		n.put(name, value)
		return
	}
	if n.get(name) == nil {
		n.put(name, newMap(n.at))
	}
	n.get(name).putAt(rest, value)
}
