package tensorboard

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
)

// writeAt makes a file hold the data at an offset. The same journal always gives the same bytes, so
// what an earlier export has written is left alone, and a TensorBoard that has read it goes on
// reading. Whatever differs is cut off.
func writeAt(path string, data []byte, offset int64) (err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	present := make([]byte, len(data))
	kept, err := file.ReadAt(present, offset)
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	if !bytes.Equal(present[:kept], data[:kept]) {
		kept = 0
		if err := file.Truncate(offset); err != nil {
			return err
		}
	}
	_, err = file.WriteAt(data[kept:], offset+int64(kept))
	return err
}
