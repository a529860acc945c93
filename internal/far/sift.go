package far

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// stamp tells whether a file has been written.
type stamp struct {
	Size     int64 `json:"size"`
	Modified int64 `json:"modified"`
}

func stampOf(info fs.FileInfo) stamp { return stamp{info.Size(), info.ModTime().UnixNano()} }

// stamps lists the files under the outputs, but for those in a folder that is not fedsub's own.
func (s *Server) stamps(outputs []string) map[string]stamp {
	found := map[string]stamp{}
	for _, output := range outputs {
		if !strings.HasPrefix(output, s.Root) {
			continue
		}
		_ = filepath.Walk(output, func(name string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().IsRegular() {
				found[name] = stampOf(info)
			}
			return nil
		})
	}
	return found
}

// sift keeps a copy that sync made from going home, where it would replace whatever is newer.
func (s *Server) sift(_ context.Context, a Attempt) (ok bool, err error) {
	var sent map[string]stamp
	if err := load(filepath.Join(s.path(a.Dir()), "sent.json"), &sent); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	for name, before := range sent {
		if info, err := os.Lstat(name); err == nil && stampOf(info) == before {
			if err := os.Remove(name); err != nil {
				return false, err
			}
		}
	}
	return true, nil
}
