package round

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

func (f *fixture) fork(round int) (*fixture, error) {
	child := *f
	child.Run = &store.Run{Run: record.Run{ID: "fork", Spec: f.Run.Spec, Fork: &record.Fork{Parent: f.Run.ID, Round: round}}}
	return &child, f.Run.Home.Add(child.Run, nil, func(s *record.State) (err error) {
		s.Groups = map[string]*record.Group{"main": {}}
		s.Rounds, err = child.BeginFork(f.Context())
		return err
	})
}

func TestAForkTakesAllThatARoundHasCommitted(t *testing.T) {
	for _, c := range []struct {
		name            string
		round           int
		damage, refusal string
		states          []string
	}{
		{name: "the newest", round: record.NewestRound, states: []string{"A", "b", ""}},
		{name: "an earlier one", round: 1, states: []string{"a", "b", ""}},
		{name: "one that is not kept", round: 0, refusal: "name one of 1, 2"},
		{name: "a damaged one", round: 2, damage: "*.txt", refusal: "fork another"},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t, "")
			f.train("a", "b", "")
			f.expect(1, "12")
			f.train("A", "", "")
			f.expect(2, "12")
			if c.damage != "" {
				f.damage(c.damage)
			}
			child, err := f.fork(c.round)
			if c.refusal != "" {
				if err == nil || !strings.Contains(err.Error(), c.refusal) {
					t.Errorf("got %v", err)
				}
				return
			}
			f.must(err)
			f.must(f.Run.Remove())
			equal(t, "the clients' states", c.states, child.states())
			child.train("", "", "")
			child.expect(child.Run.Fork.Round+1, "12")
		})
	}
}

func TestAForkTakesAProgramsHiddenFiles(t *testing.T) {
	f, p := withProgram(t)
	p.spoil = func(s Step) error { return os.WriteFile(filepath.Join(s.Out, StateFolder, ".hidden"), nil, 0o600) }
	f.train("", "", "")
	f.expect(1, "3")
	child, err := f.fork(1)
	f.must(err)
	_, err = os.Stat(child.Run.Models(child.state().Rounds.Newest().Optimizer, StateFolder, ".hidden"))
	f.must(err)
}
