package ray

import (
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// stopNotes is a folder with an empty file for each job that Ray has agreed to stop. Ray goes on
// listing such a job as pending until it finds room or times out, and nothing in its answers tells
// it from the others. Without the notes, cancelling a queued run would take up to 15 minutes.
type stopNotes struct {
	fs  sys.FS
	dir string
}

func (b Backend) stopNotes() stopNotes {
	// Upkeep takes a folder there for a cell unless its name has an extension.
	return stopNotes{b.Home.FS, b.Home.Path("cache", store.MarketFile("ray", b.Address())+".stopped")}
}

func (n stopNotes) add(id string) error {
	if err := store.MkdirAll(n.fs, n.dir); err != nil {
		return err
	}
	if err := n.fs.Create(filepath.Join(n.dir, id), nil, 0o600); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (n stopNotes) list() (map[string]bool, error) {
	names, err := n.fs.List(n.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	ids := map[string]bool{}
	for _, name := range names {
		ids[name] = true
	}
	return ids, nil
}

// remove may fail, since the next listing tries again.
func (n stopNotes) remove(id string) { _ = n.fs.Remove(filepath.Join(n.dir, id)) }
