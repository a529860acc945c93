package executor

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"time"
)

// fingerprint changes when a file under the paths does. It looks at a bounded number of files, and
// passes over those that it cannot read.
func fingerprint(paths []string) string {
	const maxFiles = 10000
	var files, size int64
	var newest time.Time
	for _, path := range paths {
		_ = filepath.WalkDir(path, func(_ string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return nil
			}
			if info, err := entry.Info(); err == nil {
				size += info.Size()
				if info.ModTime().After(newest) {
					newest = info.ModTime()
				}
			}
			files++
			if files >= maxFiles {
				return fs.SkipAll
			}
			return nil
		})
	}
	return fmt.Sprint(files, size, newest.UnixNano())
}
