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

// Mirror makes remoteDir hold the given files and folders of localBase, with their layout and execute
// bits. It sends only what differs. It removes what an earlier Mirror to remoteDir sent and this one
// does not, and leaves everything else there alone. Local links are followed.
func (c *Conn) Mirror(ctx context.Context, localBase string, paths []string, remoteDir string) error {
	found := map[string]bool{}
	for _, name := range paths {
		if !filepath.IsLocal(name) {
			return fmt.Errorf("sync %s: the path must stay inside %s; link it there", name, localBase)
		}
		if err := gather(found, localBase, path.Clean(name), nil); err != nil {
			return fmt.Errorf("sync %s: %w", name, err)
		}
	}
	names := slices.Sorted(maps.Keys(found))
	// The manifest goes first, so that it covers whatever a broken Mirror leaves behind.
	if err := c.sendManifest(ctx, names, remoteDir); err != nil {
		return fmt.Errorf("sync to %s: %w", remoteDir, err)
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(filesAtOnce)
	for _, name := range names {
		if !strings.HasSuffix(name, "/") {
			group.Go(func() error { return c.Push(ctx, filepath.Join(localBase, name), path.Join(remoteDir, name), nil) })
		}
	}
	return group.Wait()
}

// gather adds name, its folders and all below it to found. The parents are the folders being walked.
func gather(found map[string]bool, base, name string, parents []fs.FileInfo) error {
	info, err := os.Stat(filepath.Join(base, name))
	if errors.Is(err, fs.ErrNotExist) && len(parents) > 0 {
		return nil // a dangling link, such as an editor's lock
	}
	if err != nil {
		return err
	}
	for dir := path.Dir(name); dir != "."; dir = path.Dir(dir) {
		found[dir+"/"] = true
	}
	if info.Mode().IsRegular() {
		found[name] = true
	}
	if !info.IsDir() || slices.ContainsFunc(parents, func(p fs.FileInfo) bool { return os.SameFile(p, info) }) {
		return nil
	}
	found[name+"/"] = true
	entries, err := os.ReadDir(filepath.Join(base, name))
	for _, entry := range entries {
		if err == nil && !strings.HasPrefix(entry.Name(), ownPrefix) {
			err = gather(found, base, path.Join(name, entry.Name()), append(parents, info))
		}
	}
	return err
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
