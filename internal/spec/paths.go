package spec

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// folderVariable finds a shell variable that stands for a whole folder. Any other $ is just text.
var folderVariable = regexp.MustCompile(`(^|/)\$(\{\w+\}|[A-Z_][A-Z0-9_]*)(/|$)`)

// absolute resolves ~ and a path relative to dir.
func absolute(path, dir, home string) (string, error) {
	if path == "~" || strings.HasPrefix(path, "~/") {
		if home == "" {
			return "", errors.New("HOME is not set, so ~ has no meaning; write the whole path")
		}
		return filepath.Join(home, path[1:]), nil
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path), nil
	}
	return filepath.Join(dir, path), nil
}

func (r *resolver) absolute(c cursor, path string) string {
	path, err := absolute(path, r.Dir, os.Getenv("HOME"))
	if err != nil {
		c.fail("%v", err)
		return r.Dir
	}
	return path
}

// exists reports a path that does not. Each is looked up once, however many groups inherit it.
func (r *resolver) exists(c cursor, path string) bool {
	err, known := r.found[path]
	if !known {
		_, err = os.Stat(path)
		r.found[path] = err
	}
	switch {
	case err == nil:
	case strings.ContainsAny(c.text(), "$*?"):
		c.fail("%s: %v; variables and wildcards are not expanded in paths", path, cause(err))
	case strings.Contains(c.text(), `\`):
		c.fail("%s: %v; separate folders with /", path, cause(err))
	default:
		c.fail("%s: %v; paths start from the spec's folder", path, cause(err))
	}
	return err == nil
}

// onNode resolves a path that may exist only on compute nodes, or only later. One that holds a
// variable is looked up all the same, or the mistake would show only after the wait in the queue.
func (r *resolver) onNode(c cursor, text string) string {
	path := r.absolute(c, text)
	if folderVariable.MatchString(text) {
		r.exists(c, path)
	}
	return path
}

func (r *resolver) workdir(c cursor) string {
	path := r.absolute(c, c.text())
	if r.exists(c, path) {
		if info, err := os.Stat(path); err == nil && !info.IsDir() {
			c.fail("%s is a file; name a folder", path)
		}
	}
	return path
}

// within returns an absolute path relative to the spec's folder, if it lies inside.
func (r *resolver) within(path string) (string, bool) {
	relative, err := filepath.Rel(r.Dir, path)
	return relative, err == nil && filepath.IsLocal(relative)
}

// mirrored returns the paths of a list that remote workers have a copy of, if they also pass ok.
func (r *resolver) mirrored(list cursor, ok func(item cursor, path string) bool) []string {
	var paths []string
	for _, item := range list.items() {
		path := r.absolute(item, item.text())
		if relative, inside := r.within(path); !inside {
			item.fail("%s is outside the spec's folder, which is all that remote workers mirror; move it into %s", quote(item.text()), r.Dir)
		} else if ok(item, path) {
			paths = append(paths, relative)
		}
	}
	return distinct(paths)
}

// syncPaths leaves it to checkSync whether they exist.
func (r *resolver) syncPaths(list cursor) []string {
	return r.mirrored(list, func(cursor, string) bool { return true })
}

// checkSync demands that what a group syncs is there, or among the outputs of a group before it.
func (r *resolver) checkSync() {
	for _, g := range r.Groups {
		var made []string
		for earlier, i := slices.Clone(g.After), 0; i < len(earlier); i++ {
			if before := r.Group(earlier[i]); before != nil {
				made, earlier = append(made, before.Outputs...), distinct(append(earlier, before.After...))
			}
		}
		for _, item := range r.sources[g.Name].at("sync").items() {
			path := r.absolute(item, item.text())
			relative, inside := r.within(path)
			overlaps := func(output string) bool {
				return strings.HasPrefix(relative+"/", output+"/") || strings.HasPrefix(output, relative+"/")
			}
			if inside && !slices.ContainsFunc(made, overlaps) {
				r.exists(item, path)
			}
		}
	}
}

func (r *resolver) outputPaths(list cursor) []string {
	return r.mirrored(list, func(item cursor, path string) bool {
		switch {
		case path == r.Dir:
			item.fail("a remote worker's copy would replace the whole project; name a folder in it, such as results/")
		case strings.Contains(item.text(), "*"):
			item.fail("wildcards are not expanded in paths; name a file or a folder, such as results/")
		}
		return true
	})
}
