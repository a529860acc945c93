package archive

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/fedsub/fedsub/internal/sys"
)

// ErrGarbled means that an archive is not what was written.
var ErrGarbled = errors.New("it is not a whole archive")

// Archive is an open archive. The names in it have slashes, and are relative to the root that it was made of.
type Archive struct {
	file *os.File
	*index
}

// index says where each file is, and what each folder holds.
type index struct {
	of      fs.FileInfo
	files   map[string]span
	folders map[string][]string
}

type span struct{ offset, size int64 }

// recent holds the last few indexes, since a reader opens one archive again for each of its thousands
// of files. No file stays open, which on NFS would keep its folder from being removed.
var recent struct {
	sync.Mutex
	indexes []*index
}

const mostRecent = 4

// Open opens an archive for reading.
func Open(name string) (*Archive, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	index, err := indexOf(file)
	if err != nil {
		_ = file.Close()
		return nil, err
	}
	return &Archive{file, index}, nil
}

func indexOf(file *os.File) (*index, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	recent.Lock()
	defer recent.Unlock()
	for _, known := range recent.indexes {
		if os.SameFile(known.of, info) && known.of.Size() == info.Size() && known.of.ModTime().Equal(info.ModTime()) {
			return known, nil
		}
	}
	index, err := readIndex(file, info)
	if err != nil {
		return nil, blame(err)
	}
	recent.indexes = slices.Insert(recent.indexes, 0, index)
	recent.indexes = recent.indexes[:min(len(recent.indexes), mostRecent)]
	return index, nil
}

func readIndex(file *os.File, info fs.FileInfo) (*index, error) {
	in, err := zip.NewReader(file, info.Size())
	if err != nil {
		return nil, err
	}
	index := &index{of: info, files: map[string]span{}, folders: map[string][]string{}}
	for _, entry := range in.File {
		name, isFolder := strings.CutSuffix(entry.Name, "/")
		parent := path.Dir(name)
		index.folders[parent] = append(index.folders[parent], path.Base(name))
		if isFolder {
			index.folders[name] = []string{} // it comes before what it holds
			continue
		}
		if entry.Method != zip.Store {
			return nil, fmt.Errorf("%s has been compressed", name)
		}
		offset, err := entry.DataOffset()
		if err != nil {
			return nil, err
		}
		index.files[name] = span{offset, int64(entry.UncompressedSize64)}
	}
	return index, nil
}

// blame tells a fault in an archive from one of the filesystem.
func blame(err error) error {
	if err == nil || sys.Transient(err) {
		return err
	}
	return fmt.Errorf("%w: %w", ErrGarbled, err)
}

// Close ends all reading from the archive.
func (a *Archive) Close() error { return a.file.Close() }

// List returns the sorted names in a folder. They must not be changed.
func (a *Archive) List(folder string) ([]string, error) {
	names, found := a.folders[folder]
	if !found {
		return nil, a.lacks(folder)
	}
	return names, nil
}

// File returns a file's content.
func (a *Archive) File(name string) (*io.SectionReader, error) {
	at, found := a.files[name]
	if !found {
		return nil, a.lacks(name)
	}
	return io.NewSectionReader(a.file, at.offset, at.size), nil
}

func (a *Archive) lacks(name string) error {
	return fmt.Errorf("%s in %s: %w", name, a.file.Name(), fs.ErrNotExist)
}

// Each calls visit for every folder and file, with a folder before what it holds. For a folder the
// content is nil. No checksum is verified, so that one spoilt file does not keep back all the others.
func (a *Archive) Each(visit func(name string, content io.Reader) error) error {
	in, err := zip.NewReader(a.file, a.of.Size())
	if err != nil {
		return blame(err)
	}
	for _, entry := range in.File {
		if err := visitEntry(entry, visit); err != nil {
			return err
		}
	}
	return nil
}

func visitEntry(entry *zip.File, visit func(name string, content io.Reader) error) error {
	name, isFolder := strings.CutSuffix(entry.Name, "/")
	if !filepath.IsLocal(name) {
		return fmt.Errorf("%w: it names %q", ErrGarbled, name)
	}
	if isFolder {
		return visit(name, nil)
	}
	content, err := entry.OpenRaw()
	if err != nil {
		return blame(err)
	}
	return visit(name, content)
}
