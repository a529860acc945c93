package executor

import (
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"

	"github.com/fedsub/fedsub/aggregate/weights"
)

// collectFolder leaves in a folder only plain files of the model. Its other files count only for the first
// model, and such things as an optimizer's state never, so they need not travel.
func collectFolder(dir string, isFirstModel bool) error {
	model, err := weights.Open(dir)
	if err != nil {
		return nil // the agent's check says what is wrong with it
	}
	wanted, others := model.Parts()
	_ = model.Close()
	if isFirstModel {
		wanted = append(wanted, others...)
	}
	// A file that is not wanted may be what a wanted link leads to, so the links go first.
	for _, name := range wanted {
		if err := collect(filepath.Join(dir, name), math.MaxInt64); err != nil {
			return err
		}
	}
	return fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || slices.Contains(wanted, name) {
			return err
		}
		if entry.Type()&fs.ModeSymlink != 0 && slices.ContainsFunc(wanted, func(file string) bool { return isUnder(file, name) }) {
			return errors.New(name + " is a link to a folder; save the files themselves")
		}
		return os.Remove(filepath.Join(dir, name))
	})
}

func isUnder(file, folder string) bool {
	relative, err := filepath.Rel(folder, file)
	return err == nil && filepath.IsLocal(relative)
}

// SizeOf returns the bytes in a file, or in all of a folder's files.
func SizeOf(path string) (size int64, isFolder bool, err error) {
	err = filepath.WalkDir(path, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			isFolder = isFolder || err == nil
			return err
		}
		info, err := entry.Info()
		if err == nil {
			size += info.Size()
		}
		return err
	})
	return size, isFolder, err
}
