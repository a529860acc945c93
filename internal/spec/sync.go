package spec

import (
	"slices"
	"strings"
)

// projectPath is an item of sync or outputs that lies in the spec's folder.
type projectPath struct {
	item               cursor
	absolute, relative string
}

// projectPaths resolves a list of paths that remote workers have a copy of.
func (r *resolver) projectPaths(list cursor) []projectPath {
	return r.paths.of(list, func() []projectPath {
		var paths []projectPath
		for _, item := range list.items() {
			if item.node.kind == mapNode {
				continue // See data.
			}
			path := r.absolute(item, item.text())
			if relative, inside := r.within(path); inside {
				paths = append(paths, projectPath{item, path, relative})
			} else {
				item.fail("%s is outside the spec's folder, which is all that remote workers mirror; move it into %s%s", quote(item.text()), r.Dir, orMapIt(list))
			}
		}
		return paths
	})
}

func orMapIt(list cursor) string {
	if list.row.shape.item == syncItem {
		return ", or write {from: PATH, to: NAME}"
	}
	return ""
}

// relativePaths returns a list of sync or outputs as a Group holds it.
func (r *resolver) relativePaths(list cursor) []string {
	return r.lists.of(list, func() []string {
		var relative []string
		for _, path := range r.projectPaths(list) {
			relative = append(relative, path.relative)
		}
		return distinct(relative)
	})
}

// checkOutputs refuses outputs that could not be fetched, and returns the others for checkSync.
func (r *resolver) checkOutputs(list cursor) pathSet {
	var outputs []string
	for _, path := range r.projectPaths(list) {
		switch {
		case path.absolute == r.Dir:
			path.item.fail("a remote worker's copy would replace the whole project; name a folder in it, such as results/")
		case strings.Contains(path.item.text(), "*"):
			path.item.fail("wildcards are not expanded in paths; name a file or a folder, such as results/")
		}
		outputs = append(outputs, path.relative)
	}
	return newPathSet(outputs)
}

// checkSync demands that what a group syncs is there, or among the outputs of a group before it.
func (r *resolver) checkSync() {
	outputs, sets := map[string]pathSet{}, byValue[pathSet]{}
	for _, g := range r.Groups {
		list := r.sources[g.Name].at("outputs")
		outputs[g.Name] = sets.of(list, func() pathSet { return r.checkOutputs(list) })
		r.checkData(g, outputs[g.Name])
	}
	for _, g := range r.Groups {
		var missing []projectPath
		for _, path := range r.projectPaths(r.sources[g.Name].at("sync")) {
			if r.lookUp(path.absolute) != nil {
				missing = append(missing, path)
			}
		}
		if len(missing) == 0 {
			continue
		}
		for _, earlier := range r.groupsBefore(g) {
			missing = slices.DeleteFunc(missing, func(path projectPath) bool { return outputs[earlier].overlaps(path.relative) })
		}
		for _, path := range missing {
			r.mustExist(path.item, path.absolute)
		}
	}
}

// groupsBefore names the groups that a group waits for, directly or through others.
func (r *resolver) groupsBefore(g Group) []string {
	names, seen := slices.Clone(g.After), map[string]bool{}
	for _, name := range names {
		seen[name] = true
	}
	for i := 0; i < len(names); i++ {
		earlier := r.Group(names[i])
		if earlier == nil {
			continue
		}
		for _, name := range earlier.After {
			if !seen[name] {
				seen[name] = true
				names = append(names, name)
			}
		}
	}
	return names
}

// pathSet holds relative paths in order. Each ends in a slash, and none lies inside another.
type pathSet []string

func newPathSet(paths []string) pathSet {
	sorted := make([]string, len(paths))
	for i, path := range paths {
		sorted[i] = path + "/"
	}
	slices.Sort(sorted)
	var set pathSet
	for _, path := range sorted {
		insideLast := len(set) > 0 && strings.HasPrefix(path, set[len(set)-1])
		if !insideLast {
			set = append(set, path)
		}
	}
	return set
}

// overlaps reports whether a path is one of the set's, holds one, or lies inside one.
func (s pathSet) overlaps(path string) bool {
	path += "/"
	i, _ := slices.BinarySearch(s, path)
	holdsNext := i < len(s) && strings.HasPrefix(s[i], path)
	insidePrevious := i > 0 && strings.HasPrefix(path, s[i-1])
	return holdsNext || insidePrevious
}
