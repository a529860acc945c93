package far

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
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

func (s *Server) clear(_ context.Context, c Clear) (ok bool, err error) {
	root, err := os.OpenRoot(s.Root)
	if err != nil {
		return false, err
	}
	defer root.Close()
	aside := filepath.Join(c.Slot, "unfetched", time.Now().UTC().Format("2006-01-02T150405.000"))
	for _, name := range c.Paths {
		from, to := filepath.Join(c.Code, name), filepath.Join(aside, name)
		if _, err = root.Lstat(from); errors.Is(err, fs.ErrNotExist) {
			continue
		} else if c.Fetched {
			err = root.RemoveAll(from)
		} else if err = root.MkdirAll(filepath.Dir(to), 0o700); err == nil {
			err = root.Rename(from, to)
		}
		if err != nil {
			return false, err
		}
	}
	return true, nil
}

func (s *Server) measure(_ context.Context, c Clear) (size int64, _ error) {
	for _, name := range c.Paths {
		_ = filepath.Walk(s.path(filepath.Join(c.Code, name)), func(_ string, info fs.FileInfo, err error) error {
			if err == nil && info.Mode().IsRegular() {
				size += info.Size()
			}
			return nil
		})
	}
	return size, nil
}
