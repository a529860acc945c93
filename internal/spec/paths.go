package spec

import (
	"errors"
	"os"
	"path/filepath"
	"regexp"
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

// lookUp returns why a path cannot be found, or nil. It asks once, however many groups inherit the path.
func (r *resolver) lookUp(path string) error {
	err, known := r.found[path]
	if !known {
		_, err = os.Stat(path)
		r.found[path] = err
	}
	return err
}

// mustExist reports whether a path exists, and makes it a problem if it does not.
func (r *resolver) mustExist(c cursor, path string) bool {
	err := r.lookUp(path)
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
		r.mustExist(c, path)
	}
	return path
}

func (r *resolver) workdir(c cursor) string {
	path := r.absolute(c, c.text())
	if r.mustExist(c, path) {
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
