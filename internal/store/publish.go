package store

import (
	"bytes"
	"errors"
	"io/fs"
	"path/filepath"

	"github.com/fedsub/fedsub/internal/sys"
)

// Publish creates a file whole, or fails with fs.ErrExist: of several who race, one wins.
// It never creates the folder, so it fails once clean-up has retired that. After an error
// that is sys.MaybeStale the file may be this call's all the same.
func Publish(s sys.System, path string, data []byte) error {
	dir := filepath.Dir(path)
	staged := filepath.Join(dir, "."+s.Nonce()+".tmp")
	if err := s.FS.Create(staged, data, 0o600); err != nil {
		return err
	}
	err := s.FS.Link(staged, path)
	_ = s.FS.Remove(staged)
	if errors.Is(err, fs.ErrExist) {
		// A repeated NFS request reports our own link as someone else's.
		if got, readErr := s.FS.ReadFile(path); readErr != nil {
			err = errors.Join(err, readErr)
		} else if bytes.Equal(got, data) {
			err = nil
		}
	}
	if err != nil {
		return err
	}
	return s.FS.SyncDir(dir)
}
