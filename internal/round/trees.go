package round

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/sys"
)

// The entries of the folders that a task gets and hands in beside its model, and that a strategy's program leaves.
const (
	StateFolder = "state"
	ExtrasFile  = "extras.safetensors"
	ConfigFile  = "config.json"
)

// subfolder returns the digest of one folder within another.
func subfolder(digest weights.Digest, name string) weights.Digest {
	var files []weights.FileDigest
	for _, file := range digest.Files {
		if inner, isInside := strings.CutPrefix(file.Name, name+"/"); isInside {
			file.Name = inner
			files = append(files, file)
		}
	}
	return weights.DigestOfFiles(files)
}

func hasFile(digest weights.Digest, name string) bool {
	return slices.ContainsFunc(digest.Files, func(file weights.FileDigest) bool { return file.Name == name })
}

// MakeFolders makes a folder and its parents below root. It never makes root, which may belong to a deleted run.
func MakeFolders(files sys.FS, root, dir string) error {
	if len(dir) <= len(root) {
		return nil
	}
	if err := MakeFolders(files, root, filepath.Dir(dir)); err != nil {
		return err
	}
	if err := files.Mkdir(dir, 0o700); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// eachFile makes the folders of a tree's copy at to, and has place put each file there.
func (c Closer) eachFile(from, to string, digest weights.Digest, place func(from, to string, file weights.FileDigest) error) error {
	for _, file := range digest.Files {
		target := filepath.Join(to, file.Name)
		if err := MakeFolders(c.Run.Home.FS, filepath.Dir(to), filepath.Dir(target)); err != nil {
			return err
		}
		if err := place(filepath.Join(from, file.Name), target, file); err != nil {
			return err
		}
	}
	return nil
}

// copyTree makes a verified copy, with which a command may do as it likes.
func (c Closer) copyTree(from, to string, digest weights.Digest) error {
	return c.eachFile(from, to, digest, func(from, to string, file weights.FileDigest) error {
		if err := c.Weights.Copy(from, to); err != nil {
			return err
		}
		return c.checkFile(to, from, weights.Digest{Size: file.Size, Blocks: file.Blocks})
	})
}

// linkDurably gives a tree whose files are durable a second, durable name.
func (c Closer) linkDurably(from, to string, digest weights.Digest) error {
	var folders []string
	copied := false
	err := c.eachFile(from, to, digest, func(from, target string, _ weights.FileDigest) error {
		for dir := filepath.Dir(target); len(dir) >= len(to) && !slices.Contains(folders, dir); dir = filepath.Dir(dir) {
			folders = append(folders, dir)
		}
		linked, err := c.linkOrCopy(from, target)
		copied = copied || !linked
		return err
	})
	if err == nil && copied {
		_, err = c.Weights.Seal(to)
	}
	for _, dir := range folders {
		if err == nil {
			err = c.Run.Home.FS.SyncDir(dir)
		}
	}
	return err
}

// linkOrCopy copies a file where hard links do not work.
func (c Closer) linkOrCopy(from, to string) (linked bool, err error) {
	err = c.Run.Home.FS.Link(from, to)
	if err == nil || errors.Is(err, fs.ErrExist) {
		return true, nil
	}
	if sys.MaybeStale(err) || sys.Full(err) {
		return false, err
	}
	return false, c.Weights.Copy(from, to)
}

// checkFile compares a file or a model's folder with its digest. shown is its name in an error.
func (c Closer) checkFile(path, shown string, want weights.Digest) error {
	got, err := c.Weights.Sum(path)
	if err == nil && !got.Equal(want) {
		return fmt.Errorf("%s: %w", shown, aggregate.ErrDigest)
	}
	return err
}

// checkTree verifies the files that a folder's digest lists.
func (c Closer) checkTree(dir string, digest weights.Digest) error {
	for _, file := range digest.Files {
		path := filepath.Join(dir, file.Name)
		if err := c.checkFile(path, path, weights.Digest{Size: file.Size, Blocks: file.Blocks}); err != nil {
			return err
		}
	}
	return nil
}

// checkOwnFiles verifies the files that lie in a folder itself, and not in its subfolders.
func (c Closer) checkOwnFiles(dir string, digest weights.Digest) error {
	inSubfolder := func(file weights.FileDigest) bool { return strings.Contains(file.Name, "/") }
	digest.Files = slices.DeleteFunc(slices.Clone(digest.Files), inSubfolder)
	return c.checkTree(dir, digest)
}
