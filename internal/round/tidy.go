package round

import (
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// Tidy removes used updates, old models, and what closers staged in vain. It is safe with a stale
// state: it leaves alone whatever was staged for a later commit, and a model that a state has
// dropped never comes back. Workers read a model through a link of their own, which outlives this.
func Tidy(r *store.Run, s *record.State) error {
	names, err := r.Home.FS.List(r.Models())
	if err != nil {
		return err
	}
	wanted := map[string]bool{s.Rounds.Inbox: true}
	for _, m := range s.Rounds.Models {
		for _, name := range m.Files() {
			wanted[name] = true
		}
	}
	for _, name := range names {
		prefix, _, _ := strings.Cut(name, ".")
		serial, err := strconv.Atoi(prefix)
		canNoLongerCommit := err == nil && serial <= s.Rounds.Serial
		if !canNoLongerCommit || wanted[name] {
			continue
		}
		if err := r.Home.FS.Remove(r.Models(name)); err != nil {
			return err
		}
	}
	return nil
}

// Seal is Tidy for a run that has ended. It first moves the serial on, so that what a closer had
// staged when it was killed goes too.
func Seal(r *store.Run) error {
	s, err := r.Change(func(s *record.State) error {
		if s.Phase.Ended() {
			s.Rounds.Serial++
		}
		return nil
	})
	if err != nil {
		return err
	}
	return Tidy(r, s)
}
