package remote

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

const (
	filesAtOnce = 32
	// A mirrored folder keeps a manifest of what was sent: names ended by NULs, folders with a final slash.
	manifest    = ownPrefix + "mirror"
	newManifest = ownPrefix + "mirror.new"
)

// A Tree is the local files and folders to mirror.
type Tree struct {
	Size int64 // of all its files, in bytes

	base    string
	names   map[string]bool
	private []fs.FileInfo
}

// Gather lists the given files and folders of base, following links. It leaves out the private ones,
// by whatever name it comes upon them.
func Gather(base string, paths, private []string) (*Tree, error) {
	t := &Tree{base: base, names: map[string]bool{}}
	for _, name := range private {
		if info, err := os.Stat(name); err == nil {
			t.private = append(t.private, info)
		}
	}
	for _, name := range paths {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("sync %s: the path must stay inside %s; link it there", name, base)
		}
		if err := t.add(path.Clean(name), nil); err != nil {
			return nil, fmt.Errorf("sync %s: %w", name, err)
		}
	}
	return t, nil
}

// add takes in name, its folders and all below it. The parents are the folders being walked.
func (t *Tree) add(name string, parents []fs.FileInfo) error {
	info, err := os.Stat(filepath.Join(t.base, name))
	if errors.Is(err, fs.ErrNotExist) && len(parents) > 0 {
		return nil // a dangling link, such as an editor's lock
	}
	same := func(other fs.FileInfo) bool { return os.SameFile(other, info) }
	if err != nil || slices.ContainsFunc(t.private, same) {
		return err
	}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		t.names[dir+"/"] = true
	}
	if info.Mode().IsRegular() && !t.names[name] {
		t.names[name] = true
		t.Size += info.Size()
	}
	if !info.IsDir() || slices.ContainsFunc(parents, same) {
		return nil
	}
	t.names[name+"/"] = true
	entries, err := os.ReadDir(filepath.Join(t.base, name))
	for _, entry := range entries {
		if err == nil && !strings.HasPrefix(entry.Name(), ownPrefix) {
			err = t.add(path.Join(name, entry.Name()), append(parents, info))
		}
	}
	return err
}

// Mirror makes remoteDir hold the tree, with its layout and execute bits. It sends only what differs.
// It removes what an earlier Mirror to remoteDir sent and this one does not, and leaves everything
// else there alone.
func (c *Conn) Mirror(ctx context.Context, tree *Tree, remoteDir string) error {
	names := slices.Sorted(maps.Keys(tree.names))
	// The manifest goes first, so that it covers whatever a broken Mirror leaves behind.
	if err := c.sendManifest(ctx, names, remoteDir); err != nil {
		return fmt.Errorf("sync to %s: %w", remoteDir, err)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(filesAtOnce)
	for _, name := range names {
		if strings.HasSuffix(name, "/") {
			continue
		}
		group.Go(func() error {
			local := filepath.Join(tree.base, name)
			err := c.Push(ctx, local, path.Join(remoteDir, name), nil)
			if errors.Is(err, fs.ErrNotExist) {
				if _, err := os.Stat(local); errors.Is(err, fs.ErrNotExist) {
					return nil // deleted since, as is an editor's or another worker's temporary file
				}
			}
			return err
		})
	}
	return group.Wait()
}

func (c *Conn) sendManifest(ctx context.Context, names []string, remoteDir string) error {
	f, err := os.CreateTemp("", "fedsub-mirror-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.WriteString(strings.Join(append(names, ""), "\x00"))
	if err = errors.Join(err, f.Close()); err != nil {
		return err
	}
	if err := c.push(ctx, f.Name(), path.Join(remoteDir, newManifest), nil); err != nil {
		return err
	}
	_, err = c.do(ctx, request{Op: opPrune, Name: path.Clean(remoteDir)}, nil)
	return err
}

// prune removes what only the old manifest of dir names, adopts the new one and makes its folders.
func (d *disk) prune(dir string) error {
	root, err := d.root.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	read := func(name string) ([]string, error) {
		data, err := root.ReadFile(name)
		return strings.FieldsFunc(string(data), func(r rune) bool { return r == 0 }), err
	}
	wanted, err := read(newManifest)
	if err != nil {
		return err
	}
	sent, err := read(manifest)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, name := range slices.Backward(sent) { // a folder's files go before it
		if _, keep := slices.BinarySearch(wanted, name); keep {
			continue
		}
		name, isDir := strings.CutSuffix(name, "/")
		_ = root.Remove(partial(name))
		// A folder stays if a command has put files of its own there.
		if err := root.Remove(name); err != nil && !isDir && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := root.Rename(newManifest, manifest); err != nil {
		return err
	}
	for _, name := range wanted {
		if name, isDir := strings.CutSuffix(name, "/"); isDir {
			if err := root.MkdirAll(name, 0o700); err != nil {
				return err
			}
		}
	}
	return nil
}
