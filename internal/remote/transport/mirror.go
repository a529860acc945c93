package transport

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
// else there alone, unless it is in the way.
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
	err = errors.Join(err, f.Close())
	if err != nil {
		return err
	}
	if err := c.push(ctx, f.Name(), path.Join(remoteDir, newManifest), nil); err != nil {
		return err
	}
	_, err = c.do(ctx, request{Op: opPrune, Name: path.Clean(remoteDir)}, nil)
	return err
}

func namesOf(manifest []byte) []string {
	return strings.FieldsFunc(string(manifest), func(r rune) bool { return r == 0 })
}

// Mirrored lists, at the far end, what the last Mirror to dir was to send.
func Mirrored(dir string) []string {
	data, _ := os.ReadFile(filepath.Join(dir, manifest))
	return namesOf(data)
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
		return namesOf(data), err
	}
	wanted, err := read(newManifest)
	if err != nil {
		return err
	}
	sent, err := read(manifest)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, name := range sent {
		if name, isDir := strings.CutSuffix(name, "/"); isDir {
			makeWritable(root, name)
		}
	}
	for _, name := range slices.Backward(sent) { // a folder's files go before it
		if _, keep := slices.BinarySearch(wanted, name); !keep {
			// What cannot be removed is by now the command's: a folder with its files, or a place behind its link.
			name = strings.TrimSuffix(name, "/")
			_ = root.Remove(partial(name))
			_ = root.Remove(name)
		}
	}
	if err := root.Rename(newManifest, manifest); err != nil {
		return err
	}
	for _, name := range wanted { // a folder comes before its files
		name, isDir := strings.CutSuffix(name, "/")
		if info, err := root.Lstat(name); err == nil && info.IsDir() != isDir {
			if err := removeAll(root, name); err != nil {
				return err
			}
		}
		if isDir {
			if err := root.MkdirAll(name, 0o700); err != nil {
				return err
			}
			makeWritable(root, name)
		}
	}
	return nil
}

// makeWritable lets the owner change a folder, and reports whether name is one.
func makeWritable(root *os.Root, name string) (isDir bool) {
	info, err := root.Lstat(name)
	isDir = err == nil && info.IsDir()
	if isDir && info.Mode()&0o700 != 0o700 {
		_ = root.Chmod(name, info.Mode()|0o700) // or the change itself fails
	}
	return isDir
}

// Walk calls visit with name and, for as long as that returns true, with all below it. It follows no
// link, takes any name, and lets the owner change each folder: a command may have made it read-only.
func Walk(root *os.Root, name string, visit func(name string) bool) {
	if isDir := makeWritable(root, name); !visit(name) || !isDir {
		return
	}
	dir, err := root.Open(name)
	if err != nil {
		return
	}
	names, _ := dir.Readdirnames(0)
	dir.Close()
	for _, child := range names {
		Walk(root, path.Join(name, child), visit)
	}
}

// removeAll is root.RemoveAll, also for read-only folders.
func removeAll(root *os.Root, name string) error {
	if root.RemoveAll(name) == nil {
		return nil
	}
	Walk(root, name, func(string) bool { return true })
	return root.RemoveAll(name)
}
