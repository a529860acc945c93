package store

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
)

// ErrNoRun means that what the user typed names no run, or several.
var ErrNoRun = errors.New("`fedsub list` shows the runs")

// Find opens the run with that id, else the newest with that name, else the one whose id starts so.
// If the run that is meant has a damaged record, the error is a *DamageError.
func (h *Home) Find(ref string) (*Run, error) {
	ids, err := h.Runs()
	if err != nil {
		return nil, err
	}
	var named *Run
	var prefixed []string
	var unread []unreadRun
	stem := idStem(ref)
	for _, id := range ids {
		isPrefix := ref != "" && strings.HasPrefix(id, ref)
		mayBearName := ref != "" && strings.HasPrefix(id, stem)
		if !isPrefix && !mayBearName {
			continue
		}
		r, err := h.RunOrDamage(id)
		switch {
		case errors.Is(err, fs.ErrNotExist):
			continue
		case id == ref:
			return r, err
		case err != nil && hasStem(id, stem):
			unread = append(unread, unreadRun{id, err})
		case err == nil && r.Spec.Name == ref && (named == nil || r.Created.After(named.Created)):
			named = r
		}
		if isPrefix {
			prefixed = append(prefixed, id)
		}
	}
	switch {
	case named != nil:
		return h.unlessInDoubt(named, unread)
	case len(prefixed) == 1:
		return h.RunOrDamage(prefixed[0])
	case len(prefixed) > 1:
		return nil, fmt.Errorf("%q could be %s; %w", ref, strings.Join(prefixed[:min(len(prefixed), 5)], " or "), ErrNoRun)
	case len(unread) == 1:
		return nil, unread[0].err
	}
	return nil, fmt.Errorf("there is no run %q in %s; %w", ref, h.Dir, ErrNoRun)
}

// unreadRun is a run that may bear the name that is sought, and whose record cannot be read.
type unreadRun struct {
	id  string
	err error
}

// unlessInDoubt returns the newest readable run of a name, unless an unreadable one may be what
// the user means. A run whose record is damaged for good is in no doubt once it has left the index.
func (h *Home) unlessInDoubt(named *Run, unread []unreadRun) (*Run, error) {
	if len(unread) == 0 {
		return named, nil
	}
	active, err := h.Active()
	if err != nil {
		return nil, err
	}
	for _, other := range unread {
		unreadForGood := errors.Is(other.err, ErrDamaged) || errors.Is(other.err, ErrNewer)
		if !unreadForGood || len(active[other.id]) > 0 {
			// The cause is not wrapped, so that no caller acts on a run that the user may not mean.
			return nil, fmt.Errorf("%q could be %s, or %s, which cannot be read (%s); give the id; %w",
				named.Spec.Name, named.ID, other.id, other.err.Error(), ErrNoRun)
		}
	}
	return named, nil
}

// hasStem reports that NewID could have made the id from a name with that stem.
func hasStem(id, stem string) bool {
	suffix, found := strings.CutPrefix(id, stem+"-")
	return found && len(suffix) == idSuffixLength
}
