package upkeep

import (
	"errors"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/fedsub/fedsub/internal/store"
)

// MendHints resets the damaged cells under cache/ and hosts/, and the team's lock if lockDir is
// set. They hold listings, lock holders and what was last seen of machines, all of which is found
// again. It returns the paths of those that it reset.
func MendHints(home *store.Home, lockDir string) (mended []string, err error) {
	var failures []error
	mend := func(cell string, shared bool) {
		reset, err := store.MendHint(home.System, cell, shared)
		if reset && err == nil {
			mended = append(mended, cell)
		}
		failures = append(failures, err)
	}
	for _, folder := range []string{"cache", "hosts"} {
		names, err := listOrRemake(home, home.Path(folder))
		failures = append(failures, err)
		for _, name := range names {
			// Staged folders are hidden. Flocks and the doctor's weight files have an extension.
			isCell := !strings.HasPrefix(name, ".") && (folder == "hosts" || filepath.Ext(name) == "")
			if isCell {
				mend(home.Path(folder, name), false)
			}
		}
	}
	if lockDir != "" {
		// A submit makes the folder and the lock, and says so if it cannot.
		if names, _ := home.FS.List(lockDir); slices.Contains(names, "lock") {
			mend(filepath.Join(lockDir, "lock"), true)
		}
	}
	return mended, errors.Join(failures...)
}

// listOrRemake lists a folder, and makes it anew if it is missing or a file stands in its place.
func listOrRemake(home *store.Home, dir string) ([]string, error) {
	names, err := home.FS.List(dir)
	if errors.Is(err, syscall.ENOTDIR) {
		if err := home.FS.Remove(dir); err != nil {
			return nil, err
		}
	} else if !errors.Is(err, fs.ErrNotExist) {
		return names, err
	}
	// A home that has been deleted is not brought back, so the folders above are not made.
	if err := home.FS.Mkdir(dir, 0o700); !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	return nil, nil
}
