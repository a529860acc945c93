package codesnapshot

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// manifest holds the stamp of each file that was copied, by its path in the tree.
type manifest struct {
	// Project is the folder that was copied, and Place is where its copy lies in the tree.
	Project string           `json:"project"`
	Place   string           `json:"place"`
	Files   map[string]stamp `json:"files"`
}

// manifestKey spells a name so that JSON keeps it, even if it is not UTF-8.
func manifestKey(name string) string { return strconv.Quote(name) }

// Written returns the paths of the first few files that commands have made or changed in the code
// snapshot, and that the project does not have. Removing it would lose them.
func Written(root string, most int) (paths []string, err error) {
	data, err := os.ReadFile(filepath.Join(root, manifestName))
	if err != nil {
		return nil, err
	}
	var m manifest
	if err := json.Unmarshal(data, &m); err != nil {
		return nil, fmt.Errorf("read %s: %w", filepath.Join(root, manifestName), err)
	}
	tree := filepath.Join(root, treeName)
	err = filepath.WalkDir(tree, func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case len(paths) == most:
			return fs.SkipAll
		case entry.IsDir() && entry.Name() == "__pycache__":
			return fs.SkipDir
		case !entry.Type().IsRegular():
			return nil
		}
		info, err := entry.Info()
		if err == nil && !m.accountsFor(strings.TrimPrefix(path, tree+"/"), info) {
			paths = append(paths, path)
		}
		return ignoreMissing(err)
	})
	return paths, err
}

// accountsFor reports whether a file is as it was copied, or has been delivered to the project.
func (m *manifest) accountsFor(name string, info fs.FileInfo) bool {
	if copied, known := m.Files[manifestKey(name)]; known && copied == stampOf(info) {
		return true
	}
	relative, _ := filepath.Rel(m.Place, name)
	inProject, err := os.Lstat(filepath.Join(m.Project, relative))
	return err == nil && inProject.Mode().IsRegular() && sameVersion(info, inProject)
}
