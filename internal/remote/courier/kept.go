package courier

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/fedsub/fedsub/internal/sys"
)

// keepLinks keeps the exact model as the next base, where clean-up cannot remove it.
func (c *Courier) keepLinks(m Model) {
	links, err := c.freshPath("links")
	if err == nil {
		err = linkTree(m.Local, links)
	}
	if err != nil {
		c.kept = Kept{} // The next model is a full copy.
		_ = os.RemoveAll(links)
		return
	}
	defer os.RemoveAll(links) // Renaming a link over another to the same file leaves both.
	c.keep(links, Kept{Sum: c.modelSum, Epoch: m.Epoch})
}

// keep moves a model in the courier's folder to where the next base belongs.
func (c *Courier) keep(path string, kept Kept) {
	kept.path = filepath.Join(c.dir, "kept")
	if sys.MoveOver(path, kept.path) != nil {
		kept = Kept{}
	}
	c.kept = kept
}

// keepsSameFile reports that the kept model is a link to this one, as for a worker's second client in a round.
func (c *Courier) keepsSameFile(model string) bool {
	same := c.kept.path != ""
	_ = filepath.Walk(model, func(file string, info fs.FileInfo, err error) error {
		if err == nil && same && !info.IsDir() {
			kept, err := os.Stat(c.kept.path + file[len(model):])
			same = err == nil && os.SameFile(info, kept)
		}
		return nil
	})
	return same
}

// linkTree gives a file, or a folder's files, second names. Where hard links do not work, it copies.
func linkTree(from, to string) error {
	return filepath.WalkDir(from, func(file string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		target := to + file[len(from):]
		if entry.IsDir() {
			return os.Mkdir(target, 0o700)
		}
		if os.Link(file, target) == nil {
			return nil
		}
		return copyFile(file, target)
	})
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = target.ReadFrom(source)
	return errors.Join(err, target.Close())
}
