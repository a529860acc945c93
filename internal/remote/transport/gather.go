package transport

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// A Tree is the local files and folders to mirror.
type Tree struct {
	// sources has the local path for each name. A folder's name ends in a slash, and has none.
	sources map[string]string
	size    int64
}

// NewTree returns an empty tree.
func NewTree() *Tree { return &Tree{sources: map[string]string{}} }

// Size is that of all the tree's files, in bytes. A nil tree has none.
func (t *Tree) Size() int64 {
	if t == nil {
		return 0
	}
	return t.size
}

// LeftOut is what a tree passes over, with all below it.
type LeftOut struct {
	// Files are local paths, which are left out by whatever name they are come upon.
	Files []string
	// Names are in the tree.
	Names []string
}

// Gather lists the given files and folders of base, following links.
func Gather(base string, paths []string, leftOut LeftOut) (*Tree, error) {
	t := NewTree()
	for _, name := range paths {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("sync %s: the path must stay inside %s; link it there", name, base)
		}
		if err := t.Add(filepath.Join(base, name), name, leftOut); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// Add takes in a local file or folder under a name, following links.
func (t *Tree) Add(local, name string, leftOut LeftOut) error {
	w := walk{tree: t, leftOutNames: leftOut.Names}
	for _, file := range leftOut.Files {
		if info, err := os.Stat(file); err == nil {
			w.leftOutFiles = append(w.leftOutFiles, info)
		}
	}
	if err := w.add(local, path.Clean(name), nil); err != nil {
		return fmt.Errorf("sync %s: %w", name, err)
	}
	return nil
}

// AddFolder takes in an empty folder, and those above it.
func (t *Tree) AddFolder(name string) {
	for ; name != "."; name = path.Dir(name) {
		t.sources[name+"/"] = ""
	}
}

type walk struct {
	tree         *Tree
	leftOutFiles []fs.FileInfo
	leftOutNames []string
}

// add takes in name, its folders and all below it. The parents are the folders being walked.
func (w walk) add(local, name string, parents []fs.FileInfo) error {
	if slices.Contains(w.leftOutNames, name) {
		return nil
	}
	info, err := os.Stat(local)
	if errors.Is(err, fs.ErrNotExist) && len(parents) > 0 {
		return nil // a dangling link, such as an editor's lock
	}
	same := func(other fs.FileInfo) bool { return os.SameFile(other, info) }
	if err != nil || slices.ContainsFunc(w.leftOutFiles, same) {
		return err
	}
	w.tree.AddFolder(path.Dir(name))
	if info.Mode().IsRegular() {
		if w.tree.sources[name] == "" {
			w.tree.size += info.Size()
		}
		w.tree.sources[name] = local
	}
	if !info.IsDir() || slices.ContainsFunc(parents, same) {
		return nil
	}
	w.tree.sources[name+"/"] = ""
	entries, err := os.ReadDir(local)
	for _, entry := range entries {
		if err == nil && !strings.HasPrefix(entry.Name(), ownPrefix) {
			err = w.add(filepath.Join(local, entry.Name()), path.Join(name, entry.Name()), append(parents, info))
		}
	}
	return err
}
