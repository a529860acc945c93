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

// Mirror makes remoteDir hold the tree, with its layout and execute bits. It sends only what differs,
// compressed if the link is slow. It removes what an earlier Mirror to remoteDir sent and this one does
// not, and leaves everything else there alone, unless it is in the way.
func (c *Conn) Mirror(ctx context.Context, tree *Tree, remoteDir string, progress Progress) error {
	return c.mirror(ctx, tree, remoteDir, opPrune, progress)
}

// Extend is Mirror without removing anything. To the next Mirror, both were one.
func (c *Conn) Extend(ctx context.Context, tree *Tree, remoteDir string, progress Progress) error {
	return c.mirror(ctx, tree, remoteDir, opExtend, progress)
}

// mirror has the far end adopt the tree's manifest by the given operation, and then sends the files.
func (c *Conn) mirror(ctx context.Context, tree *Tree, remoteDir string, adopt operation, progress Progress) error {
	names := slices.Sorted(maps.Keys(tree.sources))
	// The manifest goes first, so that it covers whatever a broken Mirror leaves behind.
	err := c.sendManifest(ctx, names, remoteDir)
	if err == nil {
		_, err = c.do(ctx, request{Op: adopt, Name: path.Clean(remoteDir)}, nil)
	}
	if err != nil {
		return fmt.Errorf("sync to %s: %w", remoteDir, err)
	}
	var speed linkSpeed
	all := tally{size: tree.size, progress: progress}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(filesAtOnce)
	for _, name := range names {
		local := tree.sources[name]
		if local == "" {
			continue
		}
		group.Go(func() error {
			err := c.push(ctx, local, path.Join(remoteDir, name), all.part(), &speed)
			if err == nil {
				return nil
			}
			if _, statErr := os.Stat(local); errors.Is(err, fs.ErrNotExist) && errors.Is(statErr, fs.ErrNotExist) {
				return nil // deleted since, as is an editor's or another worker's temporary file
			}
			return fmt.Errorf("push %s: %w", local, err)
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
	return c.push(ctx, f.Name(), path.Join(remoteDir, newManifest), nil, nil)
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
	return makeFolders(root, wanted)
}

// extend adds the new manifest of dir to the old one, and makes its folders.
func (d *disk) extend(dir string) error {
	root, err := d.root.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	more, err := root.ReadFile(newManifest)
	if err != nil {
		return err
	}
	file, err := root.OpenFile(manifest, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	// The first NUL ends a name that an earlier call may have left cut short.
	_, err = file.Write(append([]byte{0}, more...))
	if err := errors.Join(err, file.Close(), root.Remove(newManifest)); err != nil {
		return err
	}
	return makeFolders(root, namesOf(more))
}

// makeFolders makes the folders of a manifest, and removes what is in the way of its names.
func makeFolders(root *os.Root, wanted []string) error {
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
