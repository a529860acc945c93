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

var errCutOff = errors.New("the file is cut off")

// Budget shares descriptors and memory among files that are open together. Small files are read
// whole; of the others, as many as the limit on open files allows stay open, and the rest are opened
// anew for each read.
type Budget struct {
	descriptors atomic.Int64
	small       int64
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
		err = errors.New("this is a folder; name the weight file or the .index.json in it")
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
	file := s.file
	if file == nil {
		reopened, info, err := openRegular(s.path)
		if err != nil {
			return err
		}
		defer reopened.Close()
		if info.Size() != s.Size || !os.SameFile(info, s.Info) {
			return errors.New("the file changed while it was being read")
		}
		file = reopened
	}
	_, err := file.ReadAt(p, offset)
	if errors.Is(err, io.EOF) {
		return errCutOff
	}
	return err
}
