package view

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/fedsub/fedsub/internal/store"
)

// stem is an id without its random end. A sweep's runs share a name, and so a stem.
func stem(id string) string { return id[:strings.LastIndexByte(id, '-')+1] }

// MayShareSweep tells by their ids alone whether two runs can be of one sweep.
func MayShareSweep(a, b string) bool { return stem(a) == stem(b) }

// RestOfSweeps returns the other runs that were submitted with these. unread says why some may be missing.
func RestOfSweeps(home *store.Home, runs []*store.Run) (others []*store.Run, unread []error, err error) {
	stems, submissions, named := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, r := range runs {
		if len(r.Spec.Sweep) > 0 {
			stems[stem(r.ID)], submissions[r.Submission], named[r.ID] = true, true, true
		}
	}
	if len(stems) == 0 {
		return nil, nil, nil
	}
	ids, err := home.Runs()
	for _, id := range ids {
		if named[id] || !stems[stem(id)] {
			continue
		}
		if r, err := home.Run(id); err == nil && submissions[r.Submission] {
			others = append(others, r)
		} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
			unread = append(unread, fmt.Errorf("run %s cannot be read: %w", id, err))
		}
	}
	return others, unread, err
}
