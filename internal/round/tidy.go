package round

import (
	"errors"
	"io/fs"
	"math"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// Tidy removes used updates, old models, and what closers staged in vain. It is safe with a stale
// state: it leaves alone whatever was staged for a later commit, and a model that a state has
// dropped never comes back. Workers read a model through a link of their own, which outlives this.
func Tidy(r *store.Run, s *record.State) error {
	strays, err := Strays(r, s.Rounds)
	for _, path := range strays {
		if err := r.Home.FS.Remove(path); err != nil {
			return err
		}
	}
	if err == nil && r.Spec.Federate.Async != nil {
		return tidyBuffer(r, s.Rounds)
	}
	return err
}

// Inboxes names the folders among the models into which workers may have been writing.
func Inboxes(rounds *record.Rounds) []string {
	names := []string{rounds.Inbox}
	for _, m := range rounds.Models {
		if mayTakeScores(rounds, m) {
			names = append(names, scoresFolder(m))
		}
	}
	return names
}

func mayTakeScores(rounds *record.Rounds, m *record.Model) bool {
	return m.Unscored || m == rounds.Newest()
}

// Strays lists the paths in the models folder that neither those rounds nor any later ones have a use for.
// With an error, which may pass, it may have left some out.
func Strays(r *store.Run, rounds *record.Rounds) (paths []string, err error) {
	names, err := r.Home.FS.List(r.Models())
	if err != nil {
		return nil, err
	}
	wanted := map[string]bool{rounds.Inbox: true}
	statesAreKnown := true
	for _, m := range rounds.Models {
		files, unread := FilesOf(r, m)
		statesAreKnown = statesAreKnown && unread == nil
		if sys.Transient(unread) && !errors.Is(unread, fs.ErrNotExist) {
			err = unread
		}
		for _, name := range files {
			wanted[name] = true
		}
		wanted[scoresFolder(m)] = mayTakeScores(rounds, m)
	}
	for _, name := range names {
		mayBeWanted := wanted[name] || !statesAreKnown && isClientState(name)
		if serialOf(name) <= rounds.Serial && !mayBeWanted {
			paths = append(paths, r.Models(name))
		}
	}
	return paths, err
}

// serialOf returns the serial that a file was staged for. One that fedsub has not made is never due.
func serialOf(name string) int {
	prefix, _, _ := strings.Cut(name, ".")
	serial, err := strconv.Atoi(prefix)
	if err != nil {
		return math.MaxInt
	}
	return serial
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
