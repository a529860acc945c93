package codec

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"unicode"

	"github.com/zeebo/xxh3"
)

// modelFiles are the files of a model, each opened when it is first read.
type modelFiles struct {
	path string
	// list is in a fixed order. A model that is one file has one entry, without a name.
	list []listedFile

	mu   sync.Mutex
	open map[uint32]*os.File
}

type listedFile struct {
	name string
	size int64
}

// listFiles lists the model at path. An empty path has no files.
func listFiles(path string) (*modelFiles, error) {
	m := &modelFiles{path: path, open: map[uint32]*os.File{}}
	if path == "" {
		return m, nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.IsDir() {
		return m, m.add("", info)
	}
	return m, fs.WalkDir(os.DirFS(path), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		if !validName(name) {
			return fmt.Errorf("the name %.200q is too long or cannot be printed", name)
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		return m.add(name, info)
	})
}

func (m *modelFiles) add(name string, info fs.FileInfo) error {
	if !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", filepath.Join(m.path, name))
	}
	m.list = append(m.list, listedFile{name, info.Size()})
	return nil
}

// validName reports that a name stays inside its folder, and cannot drive a terminal.
func validName(name string) bool {
	return fs.ValidPath(name) && name != "." && len(name) <= maxName && !strings.ContainsFunc(name, unicode.IsControl)
}

// outline returns a checksum of the files' names and sizes.
func (m *modelFiles) outline() uint64 {
	hash := xxh3.New()
	for _, file := range m.list {
		fmt.Fprintf(hash, "%s\x00%d\x00", file.name, file.size)
	}
	return hash.Sum64()
}

// holds reports that a file has so many bytes at offset.
func (m *modelFiles) holds(file uint32, offset int64, size int) bool {
	return int64(file) < int64(len(m.list)) && offset >= 0 && offset <= m.list[file].size-int64(size)
}

// read fills data.
func (m *modelFiles) read(data []byte, file uint32, offset int64) error {
	f, err := m.opened(file)
	if err != nil {
		return err
	}
	_, err = f.ReadAt(data, offset)
	if errors.Is(err, io.EOF) {
		return fmt.Errorf("%s changed while it was read", f.Name())
	}
	return err
}

func (m *modelFiles) opened(file uint32) (*os.File, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if f := m.open[file]; f != nil {
		return f, nil
	}
	// Without the flag, a pipe that has taken the file's name would block for ever.
	f, err := os.OpenFile(filepath.Join(m.path, m.list[file].name), os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err == nil {
		m.open[file] = f
	}
	return f, err
}

// release closes the files that are open. A later read opens its file again.
func (m *modelFiles) release() {
	for _, f := range m.open {
		f.Close()
	}
	clear(m.open)
}

// createFile makes one file of the model at path. It never makes the folder that path is in.
func createFile(path, name string) (*os.File, error) {
	const flags = os.O_RDWR | os.O_CREATE | os.O_EXCL
	if name == "" {
		return os.OpenFile(path, flags, 0o600)
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	if err := root.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return nil, err
	}
	return root.OpenFile(name, flags, 0o600)
}

// refuseExisting makes sure that what a failed call removes is its own.
func refuseExisting(paths ...string) error {
	for _, path := range paths {
		if _, err := os.Lstat(path); err == nil {
			return &fs.PathError{Op: "create", Path: path, Err: fs.ErrExist}
		}
	}
	return nil
}
