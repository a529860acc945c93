package spec

// Defaults is the configuration's defaults section: spec keys that lie under every spec. The zero
// value has none.
type Defaults struct {
	tree *node
}

// under returns a checked spec with the defaults beneath it. Defaults tune a feature that the spec
// uses, and never switch one on: a site's burst.image must not make every run rent.
func (d Defaults) under(spec *node) *node {
	site := d.tree
	if !site.given() {
		return spec
	}
	backend := overlay(site.get("backend"), spec.get("backend"))
	remote := backend != nil && (backend.value == Vast || backend.value == SSH)
	if !remote && !spec.get("burst").given() {
		site = site.with("burst", nil)
	}
	site = site.with("federate", federateDefaults(site.get("federate"), spec.get("federate")))
	// Only the groups that the spec has, and in its order.
	if groups := spec.get("groups"); groups.given() {
		for _, name := range groups.keys {
			if inherited := site.get("groups").get(name); groups.get(name).given() {
				groups = groups.with(name, overlay(inherited, groups.get(name)))
			} else if inherited != nil {
				groups = groups.with(name, inherited)
			}
		}
		spec = spec.with("groups", groups)
	}
	site = site.with("groups", nil)
	if !spec.get("sweep").given() {
		site = site.with("sweep", nil)
	}
	return overlay(site, spec)
}

func federateDefaults(site, own *node) *node {
	if !own.given() {
		return nil
	}
	if !own.get("evaluate").given() {
		site = site.with("evaluate", nil)
	}
	if !own.get("privacy").given() {
		site = site.with("privacy", nil)
	}
	if own.get("init") != nil {
		site = site.with("init", nil)
	}
	// One strategy's learning rate is wrong for another.
	siteName, ownName := site.get("strategy").get("name"), own.get("strategy").get("name")
	if siteName.given() && ownName.given() && siteName.value != ownName.value {
		strategy := site.get("strategy")
		for _, parameter := range strategyParameters(new(Strategy)) {
			strategy = strategy.with(parameter.name, nil)
		}
		site = site.with("strategy", strategy)
	}
	return site
}
