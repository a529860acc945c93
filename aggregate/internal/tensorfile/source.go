package tensorfile

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"
)

var le = binary.LittleEndian

// ErrFolder means that a path which has to be a file is not.
var ErrFolder = errors.New("this is a folder, not a file")

var errCutOff = errors.New("the file is cut off")

// Budget shares descriptors and memory among files that are open together. Small files are read
// whole; of the others, as many as the limit on open files allows stay open, and the rest are opened
// anew for each read.
type Budget struct {
	descriptors atomic.Int64
	small       int64
	lastTable   atomic.Pointer[safetensorsTable]
}

// NewBudget returns a budget for so many files.
func NewBudget(files int) *Budget {
	b := &Budget{small: min(64<<10, 8<<20/int64(max(files, 1)))}
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) == nil {
		b.descriptors.Store(int64(min(limit.Cur, 1<<20) / 3))
	}
	return b
}

// Source is the bytes of one file on disk. It is safe for concurrent reads. It uses pread, because
// a mapped file that is cut short raises SIGBUS.
type Source struct {
	Size int64
	Info fs.FileInfo
	// Name is its path from the folder or the index that it belongs to, if any.
	Name string

	path    string
	file    *os.File // nil if the bytes are in data, or the budget had no descriptor left
	data    []byte
	members members
	blocks  []block // nil until Hash is called
}

// OpenSource opens a regular file without parsing it.
func (b *Budget) OpenSource(path string) (*Source, error) {
	file, info, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	s := &Source{Size: info.Size(), Info: info, path: path, file: file}
	if s.Size > b.small {
		return s, nil
	}
	defer s.Close()
	data := make([]byte, s.Size)
	if err := s.read(data, 0); err != nil {
		return nil, err
	}
	s.data = data
	return s, nil
}

func (b *Budget) settle(s *Source) {
	if s.file != nil && b.descriptors.Add(-1) < 0 {
		s.Close()
	}
}

func openRegular(path string) (*os.File, fs.FileInfo, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0) // a FIFO would block for ever
	if err != nil {
		return nil, nil, err
	}
	info, err := file.Stat()
	switch {
	case err != nil:
	case info.IsDir():
		err = ErrFolder
	case !info.Mode().IsRegular():
		err = errors.New("not a regular file")
	case info.Size() > maxFile:
		err = fmt.Errorf("the file is over %d TiB", maxFile>>40)
	default:
		return file, info, nil
	}
	file.Close()
	return nil, nil, err
}

// Close releases the descriptor.
func (s *Source) Close() {
	if s.file != nil {
		s.file.Close()
		s.file = nil
	}
}

// ReadAt implements io.ReaderAt.
func (s *Source) ReadAt(p []byte, offset int64) (int, error) {
	if offset < 0 || offset > s.Size {
		return 0, io.EOF
	}
	n := int(min(int64(len(p)), s.Size-offset))
	if err := s.read(p[:n], offset); err != nil {
		return 0, err
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

// read fills p.
func (s *Source) read(p []byte, offset int64) error {
	if offset < 0 || offset > s.Size-int64(len(p)) {
		return errCutOff
	}
	if s.data != nil {
		copy(p, s.data[offset:])
		return nil
	}
	if s.file == nil {
		return s.reopenAndRead(p, offset)
	}
	_, err := s.file.ReadAt(p, offset)
	if errors.Is(err, io.EOF) {
		return errCutOff
	}
	return err
}

// reopenAndRead uses bare system calls, since an os.File would double their number and make garbage.
func (s *Source) reopenAndRead(p []byte, offset int64) error {
	fd, err := s.call("open", func() (int, error) {
		return syscall.Open(s.path, syscall.O_RDONLY|syscall.O_NONBLOCK|syscall.O_CLOEXEC, 0)
	})
	if err != nil {
		return err
	}
	defer syscall.Close(fd)
	var now syscall.Stat_t
	if _, err := s.call("stat", func() (int, error) { return 0, syscall.Fstat(fd, &now) }); err != nil {
		return err
	}
	if was, ok := s.Info.Sys().(*syscall.Stat_t); !ok || now.Ino != was.Ino || now.Size != was.Size {
		return errors.New("the file changed while it was being read")
	}
	for len(p) > 0 {
		n, err := s.call("read", func() (int, error) { return syscall.Pread(fd, p, offset) })
		if err != nil {
			return err
		} else if n == 0 {
			return errCutOff
		}
		p, offset = p[n:], offset+int64(n)
	}
	return nil
}

func (s *Source) call(op string, call func() (int, error)) (int, error) {
	for {
		if n, err := call(); err == nil {
			return n, nil
		} else if !errors.Is(err, syscall.EINTR) {
			return 0, &fs.PathError{Op: op, Path: s.path, Err: err}
		}
	}
}
