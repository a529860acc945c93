package gc

import (
	"errors"
	"io/fs"
	"path/filepath"
	"time"
)

// extent is what there is at or below some paths.
type extent struct {
	bytes int64
	// files counts folders too, as a quota on inodes does.
	files int
	// odd is the path of something that is neither a plain file nor a folder, if there is any.
	odd string
	// changed is when the last of it changed, and zero if there is nothing.
	changed time.Time
}

// measure follows no link. A missing path counts as empty. After an error, the extent is that of
// what could be read.
func measure(paths ...string) (total extent, failure error) {
	visit := func(path string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if err != nil {
			if failure == nil && !errors.Is(err, fs.ErrNotExist) {
				failure = err
			}
			return nil
		}
		total.files++
		if info.Mode().IsRegular() {
			total.bytes += info.Size()
		} else if !info.IsDir() {
			total.odd = path
		}
		if info.ModTime().After(total.changed) {
			total.changed = info.ModTime()
		}
		return nil
	}
	for _, path := range paths {
		_ = filepath.WalkDir(path, visit) // visit keeps the errors
	}
	return total, failure
}

// size is measure for a figure that is only shown, or that spares files by being too low.
func size(paths ...string) Size {
	total, _ := measure(paths...)
	return total.size()
}

func (e extent) size() Size { return Size{Bytes: e.bytes, Files: e.files} }
