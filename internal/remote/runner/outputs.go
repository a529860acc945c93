package runner

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/remote/transport"
)

// stamp tells whether a file has been changed. Files that were synced together can have the same
// time, so only the inode shows that one has taken another's name.
type stamp struct {
	Size     int64       `json:"size"`
	Modified int64       `json:"modified"`
	Inode    uint64      `json:"inode"`
	Mode     fs.FileMode `json:"mode"`
}

func stampOf(info fs.FileInfo) stamp {
	return stamp{info.Size(), info.ModTime().UnixNano(), info.Sys().(*syscall.Stat_t).Ino, info.Mode()}
}

// stamps lists what is under the outputs, but for those in a folder that is not fedsub's own.
func (s *Server) stamps(outputs []string) map[string]stamp {
	found := map[string]stamp{}
	for _, output := range outputs {
		if !strings.HasPrefix(output, s.Root) {
			continue
		}
		_ = filepath.Walk(output, func(name string, info fs.FileInfo, err error) error {
			if err == nil {
				found[name] = stampOf(info)
			}
			return nil
		})
	}
	return found
}

// noteCopies records the files that sync has put in a code folder, for a later worker's clear.
func (s *Server) noteCopies(code string) error {
	var copies []stamp
	for _, name := range transport.Mirrored(s.path(code)) {
		if info, err := os.Lstat(filepath.Join(s.path(code), name)); err == nil {
			copies = append(copies, stampOf(info))
		}
	}
	return save(s.path(code+".json"), copies)
}

// copies returns what noteCopies recorded. Without a record, nothing is known to be a copy.
func (s *Server) copies(code string) map[stamp]bool {
	var list []stamp
	_ = load(s.path(code+".json"), &list)
	copies := map[stamp]bool{}
	for _, one := range list {
		copies[one] = true
	}
	return copies
}

// dropUnchanged keeps a copy that sync made from going home, where it would replace whatever is newer.
func (s *Server) dropUnchanged(_ context.Context, a Attempt) (ok bool, err error) {
	var sent map[string]stamp
	if err := load(filepath.Join(s.path(a.Dir()), "sent.json"), &sent); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return false, err
	}
	for _, name := range slices.Backward(slices.Sorted(maps.Keys(sent))) { // a folder's files go before it
		switch info, err := os.Lstat(name); {
		case err != nil:
		case info.IsDir() && sent[name].Mode.IsDir():
			_ = os.Remove(name) // unless the command has left something there
		case stampOf(info) == sent[name]:
			_ = os.Chmod(filepath.Dir(name), 0o700) // the command may have made it read-only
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
	copies := sync.OnceValue(func() map[stamp]bool { return s.copies(c.Code) })
	existsOnlyHere := func(name string) bool {
		info, err := root.Lstat(name)
		if err != nil {
			return false
		}
		unfetched := !transport.Fetchable(name) || !c.Fetched && !info.IsDir()
		return unfetched && !copies()[stampOf(info)]
	}
	for _, name := range c.Paths {
		output := filepath.Join(c.Code, name)
		// The output may be missing, or the command may have put a file or a link on the way to it.
		if _, err := root.Lstat(output); err != nil {
			continue
		}
		_ = root.Chmod(filepath.Dir(output), 0o700) // the command may have made it read-only
		transport.Walk(root, output, func(from string) bool {
			if err != nil || !existsOnlyHere(from) {
				return err == nil
			}
			to := filepath.Join(aside, strings.TrimPrefix(from, c.Code))
			err = root.MkdirAll(filepath.Dir(to), 0o700)
			if err == nil {
				err = root.Rename(from, to)
			}
			return false
		})
		if err == nil {
			err = root.RemoveAll(output)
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
