package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"path/filepath"
	"slices"

	"github.com/fedsub/fedsub/internal/store/archive"
	"github.com/fedsub/fedsub/internal/sys"
)

// PackFile is the archive that holds a packed run's folders. It is there before the first of them
// goes, and until the last is back. So a reader looks at the file itself, then in the pack, and then
// at the file again.
const PackFile = "packed.zip"

// PackedFolders are those of a run that grow with its workers and jobs.
var PackedFolders = []string{"workers", "logs", "jobs"}

// Packed reports whether the run has a pack.
func (r *Run) Packed() (bool, error) { return hasPack(r.Home.FS, r.Path()) }

func hasPack(files sys.FS, runDir string) (bool, error) {
	names, err := files.List(runDir)
	if isAbsent(err) {
		return false, nil
	}
	return slices.Contains(names, PackFile), err
}

// openPack returns nil if the run has no pack.
func openPack(files sys.FS, runDir string) (*archive.Archive, error) {
	if packed, err := hasPack(files, runDir); !packed {
		return nil, err
	}
	path := filepath.Join(runDir, PackFile)
	pack, err := archive.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil // it has just been unpacked
	}
	return pack, asDamage(path, err)
}

func asDamage(path string, err error) error {
	if errors.Is(err, archive.ErrGarbled) {
		return fmt.Errorf("%s is %w: %w", path, ErrDamaged, err)
	}
	return err
}

// packedReader reads in a run's folders, whether or not they are packed.
type packedReader struct {
	files  sys.FS
	runDir string
}

// fileReader is the part of an FS that reading a cell needs.
type fileReader interface {
	List(dir string) ([]string, error)
	ReadFile(path string) ([]byte, error)
}

// reader lets a worker's cell be read while its run is packed. Writing to it then fails.
func (c Cell[T]) reader() fileReader {
	if c.run == "" {
		return c.sys.FS
	}
	folder := filepath.Dir(c.dir)
	if filepath.Base(folder) != "workers" {
		return c.sys.FS
	}
	return packedReader{files: c.sys.FS, runDir: filepath.Dir(folder)}
}

// List is FS.List.
func (p packedReader) List(dir string) ([]string, error) {
	return readEither(p, dir, p.files.List, (*archive.Archive).List)
}

// ReadFile is FS.ReadFile.
func (p packedReader) ReadFile(path string) ([]byte, error) {
	return readEither(p, path, p.files.ReadFile, readingAtMost(math.MaxInt))
}

// ReadPackable is FS.ReadAtMost for a file in one of PackedFolders, whether or not that is packed.
func (r *Run) ReadPackable(path string, limit int) ([]byte, error) {
	loose := func(path string) ([]byte, error) { return r.Home.FS.ReadAtMost(path, limit) }
	return readEither(packedReader{files: r.Home.FS, runDir: r.Path()}, path, loose, readingAtMost(limit))
}

func readingAtMost(limit int) func(*archive.Archive, string) ([]byte, error) {
	return func(pack *archive.Archive, name string) ([]byte, error) {
		content, err := pack.File(name)
		if err != nil {
			return nil, err
		}
		return io.ReadAll(io.LimitReader(content, int64(limit)))
	}
}

func readEither[T any](p packedReader, path string, loose func(string) (T, error), packed func(*archive.Archive, string) (T, error)) (T, error) {
	value, err := loose(path)
	if !sys.MaybeStale(err) {
		return value, err
	}
	pack, err := openPack(p.files, p.runDir)
	if err != nil {
		return value, err
	}
	if pack == nil {
		return loose(path)
	}
	defer pack.Close()
	name, err := filepath.Rel(p.runDir, path)
	if err != nil {
		return value, err
	}
	return packed(pack, name)
}

// ListPackable returns the sorted names in one of PackedFolders, whether or not it is packed. It asks the
// pack even after a good listing, since one that began just before the folder went may be incomplete.
func (r *Run) ListPackable(folder string) ([]string, error) {
	names, listErr := r.Home.FS.List(r.Path(folder))
	if listErr != nil && !sys.MaybeStale(listErr) {
		return nil, listErr
	}
	pack, err := openPack(r.Home.FS, r.Path())
	switch {
	case err != nil:
		return nil, err
	case pack == nil && listErr != nil:
		return r.Home.FS.List(r.Path(folder))
	case pack == nil:
		return names, nil
	}
	defer pack.Close()
	packed, err := pack.List(folder)
	names = append(names, packed...)
	slices.Sort(names)
	return slices.Compact(names), err
}

// OpenPacked finds the file with that path in its run's pack, which the caller must close. The error
// matches fs.ErrNotExist if there is no pack, or no such file in it.
func OpenPacked(path string) (content *io.SectionReader, pack io.Closer, err error) {
	folder := filepath.Dir(path)
	if !slices.Contains(PackedFolders, filepath.Base(folder)) {
		folder = filepath.Dir(folder) // a job has a folder of its own
	}
	if !slices.Contains(PackedFolders, filepath.Base(folder)) {
		return nil, nil, fs.ErrNotExist
	}
	runDir := filepath.Dir(folder)
	name, err := filepath.Rel(runDir, path)
	if err != nil {
		return nil, nil, err
	}
	packPath := filepath.Join(runDir, PackFile)
	opened, err := archive.Open(packPath)
	if err != nil {
		return nil, nil, asDamage(packPath, err)
	}
	content, err = opened.File(name)
	if err != nil {
		_ = opened.Close()
		return nil, nil, err
	}
	return content, opened, nil
}
