package sys

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
)

// Streamer is an FS that can read and write a file piece by piece. Callers use OpenFile and
// CreateWith, which work on any FS.
type Streamer interface {
	// Open starts reading a file.
	Open(path string) (io.ReadCloser, error)
	// CreateWith is Create for a private file whose content comes from write.
	CreateWith(path string, write func(io.Writer) error) error
}

const privateFile fs.FileMode = 0o600

// OpenFile starts reading a file. An FS that is no Streamer reads it whole.
func OpenFile(f FS, path string) (io.ReadCloser, error) {
	if streamer, ok := f.(Streamer); ok {
		return streamer.Open(path)
	}
	data, err := f.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

// CreateWith makes a private file of what write writes. An FS that is no Streamer gets it whole.
func CreateWith(f FS, path string, write func(io.Writer) error) error {
	if streamer, ok := f.(Streamer); ok {
		return streamer.CreateWith(path, write)
	}
	var data bytes.Buffer
	if err := write(&data); err != nil {
		return err
	}
	return f.Create(path, data.Bytes(), privateFile)
}

func (osFS) Open(path string) (io.ReadCloser, error) { return os.Open(path) }

func (osFS) CreateWith(path string, write func(io.Writer) error) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, privateFile)
	if err != nil {
		return err
	}
	err = write(file)
	if err == nil {
		err = file.Sync()
	}
	// The close is where NFS reports a full disk.
	err = errors.Join(err, file.Close())
	if err != nil {
		_ = os.Remove(path)
	}
	return err
}
