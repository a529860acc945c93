package gc

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/fedsub/fedsub/internal/codesnapshot"
)

// findUnusedCodeSnapshots finds the code snapshots whose runs are all gone, or are about to go.
func (f *finder) findUnusedCodeSnapshots() error {
	going := map[string]bool{}
	for _, item := range f.Items {
		going[item.Owner] = f.Depth == All
	}
	roots := f.codeSnapshots // the storage setting may have changed since these were taken
	var problems []error
	if !f.named() {
		for _, storage := range []string{"", f.Storage} {
			folder := codesnapshot.Folder(f.home.Dir, f.home.Installation, storage)
			names, err := f.list(folder)
			problems = append(problems, err)
			for _, name := range names {
				roots = append(roots, filepath.Join(folder, name))
			}
		}
	}
	slices.Sort(roots)
	for _, root := range slices.Compact(roots) {
		if err := f.findCodeSnapshot(root, going); err != nil {
			problems = append(problems, fmt.Errorf("the code snapshot %s was left alone: %w", root, err))
		}
	}
	return errors.Join(problems...)
}

func (f *finder) findCodeSnapshot(root string, going map[string]bool) error {
	if !codesnapshot.Recognise(root) {
		return nil
	}
	users, err := codesnapshot.Users(root)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(users, func(id string) bool { return !going[id] && f.mayExist(id) }) {
		return nil
	}
	found, err := measure(root)
	if err != nil || found.changed.IsZero() {
		return err
	}
	lastRunIsGoing := slices.ContainsFunc(users, func(id string) bool { return going[id] })
	mayBeInTheMaking := !lastRunIsGoing && f.now.Sub(found.changed) < fresh
	if mayBeInTheMaking {
		return nil
	}
	written, err := writtenByRuns(root, users)
	if err != nil {
		return err
	}
	if len(written) > 0 {
		f.remark("%s is left alone: commands wrote files there that the project lacks, such as %s; move or delete them, and a later gc frees the rest", root, written[0])
		return nil
	}
	owner := filepath.Join("code", filepath.Base(root))
	f.Items = append(f.Items, Item{Owner: owner, What: "a code snapshot that no run uses", Size: found.size(), Free: func() error {
		return f.freeCodeSnapshot(root)
	}})
	return nil
}

func (f *finder) freeCodeSnapshot(root string) error {
	users, err := codesnapshot.Users(root)
	if err != nil {
		return err
	}
	if i := slices.IndexFunc(users, f.mayExist); i >= 0 {
		return fmt.Errorf("run %s may still need it", users[i])
	}
	written, err := writtenByRuns(root, users)
	if err != nil {
		return err
	}
	if len(written) > 0 {
		return fmt.Errorf("%s has just been written", written[0])
	}
	return codesnapshot.Remove(root)
}

// writtenByRuns returns a file that would be lost. A copy that no run was given may be unfinished.
func writtenByRuns(root string, users []string) ([]string, error) {
	if len(users) == 0 {
		return nil, nil
	}
	return codesnapshot.Written(root, 1)
}

// mayExist is false only if the filesystem answers that the run has no folder.
func (f *finder) mayExist(id string) bool {
	_, err := os.Lstat(f.home.Path("runs", id))
	return !errors.Is(err, fs.ErrNotExist)
}
