package provenance

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

const (
	// maxEntries bounds the files and folders under sync that are looked at.
	maxEntries = 5000
	// A file up to this size is hashed, so that saving it unchanged is not taken for a change.
	maxHashedBytes = 64 << 10
	// maxListed bounds the names in a Change.
	maxListed = 20
)

// stamp describes a file under sync at submit.
type stamp struct {
	// Name is relative to the project. It is bytes because JSON would change text that is not UTF-8.
	Name     []byte `json:"name"`
	Size     int64  `json:"size"`
	Modified int64  `json:"modified"` // in nanoseconds since 1970
	Hash     uint64 `json:"hash,omitempty"`
}

// Change tells of files under sync that were edited or removed between submit and a worker's start.
// Its field names are a promise.
type Change struct {
	Worker string `json:"worker"`
	// Files are the first few of Count.
	Files []string `json:"files"`
	Count int      `json:"count"`
}

// ReadChange returns the first change that a worker of the run has met, or nil.
func ReadChange(r *store.Run) *Change { return read[Change](r, changedFile) }

// NoteChange records that a worker which is starting gets other files than those at submit, if it
// does. The run goes on whatever it meets.
func NoteChange(r *store.Run, worker string) {
	stamps := read[[]stamp](r, stampsFile)
	if stamps == nil || ReadChange(r) != nil {
		return
	}
	change := Change{Worker: worker}
	for _, before := range *stamps {
		if !before.differsFrom(filepath.Join(r.Spec.CodeDir(), string(before.Name))) {
			continue
		}
		change.Count++
		if len(change.Files) < maxListed {
			change.Files = append(change.Files, string(before.Name))
		}
	}
	if change.Count > 0 {
		_ = write(r, changedFile, change) // of several workers, the first is kept
	}
}

func (s stamp) differsFrom(path string) bool {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return errors.Is(err, fs.ErrNotExist)
	case info.Size() != s.Size:
		return true
	case info.ModTime().UnixNano() == s.Modified:
		return false
	}
	return s.Hash == 0 || s.Hash != hash(path, info)
}

// hash is zero for a file that is large or cannot be read.
func hash(path string, info fs.FileInfo) uint64 {
	if !info.Mode().IsRegular() || info.Size() > maxHashedBytes {
		return 0
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return 0
	}
	return xxh3.Hash(data)
}

// stampSynced describes the files under sync, following links as sync does. It leaves out what is
// meant to change: outputs, the files of git and Python, and fedsub's own.
func stampSynced(ctx context.Context, s *spec.Spec, home string) (stamps []stamp) {
	var queue []string
	skip := map[string]bool{}
	for _, g := range s.Groups {
		queue = append(queue, g.Sync...)
		for _, output := range g.Outputs {
			skip[output] = true
		}
	}
	state, _ := os.Stat(home)
	for looked := 0; len(queue) > 0 && looked < maxEntries && ctx.Err() == nil; {
		name := queue[0]
		queue = queue[1:]
		if skip[name] || slices.Contains([]string{".git", "__pycache__"}, filepath.Base(name)) {
			continue
		}
		skip[name] = true // groups often sync the same files
		looked++
		path := filepath.Join(s.CodeDir(), name)
		info, err := os.Stat(path)
		switch {
		case err != nil || os.SameFile(info, state):
		case info.Mode().IsRegular():
			stamps = append(stamps, stamp{Name: []byte(name), Size: info.Size(), Modified: info.ModTime().UnixNano(), Hash: hash(path, info)})
		case info.IsDir() && len(queue) < maxEntries:
			for _, child := range firstNames(path) {
				queue = append(queue, filepath.Join(name, child))
			}
		}
	}
	return stamps
}

func firstNames(dir string) []string {
	folder, err := os.Open(dir)
	if err != nil {
		return nil
	}
	defer folder.Close()
	names, _ := folder.Readdirnames(maxEntries)
	slices.Sort(names)
	return names
}
