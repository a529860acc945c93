package round

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/internal/record"
)

func TestAClientSeesTheStateThatGoesWithTheModel(t *testing.T) {
	for _, c := range []struct {
		name string
		// second is what the clients hand in for round 2. One that is not listed misses it.
		second   []string
		fallBack bool
		want     []string
	}{
		{"all are used", []string{"A", "B", "C"}, false, []string{"A", "B", "C"}},
		{"one has no new state", []string{"A", "", "C"}, false, []string{"A", "b", "C"}},
		{"one misses the round", []string{"A", "B"}, false, []string{"A", "B", "c"}},
		{"the round is given up", []string{"A", "B", "C"}, true, []string{"a", "b", "c"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t, "quorum: 2, grace: 0s")
			equal(t, "the first states", []string{"", "", ""}, f.states())
			f.train("a", "b", "c")
			f.expect(1, "12")
			f.train(c.second...)
			equal(t, "that the round has closed", true, f.tryClose().State != nil)
			if c.fallBack {
				_, err := f.FallBack(f.state().Rounds, errors.New("damaged"))
				f.must(err)
			}
			f.tidy()
			equal(t, "the states", c.want, f.states())
		})
	}
}

func TestADamagedStateIsNeverHandedOut(t *testing.T) {
	f := newFixture(t, "")
	f.train("a", "", "")
	f.expect(1, "12")
	f.train("", "B", "")
	f.expect(2, "12")
	f.damage("*client1.state/notes")
	_, err := f.PrepareInputs(f.state().Rounds, f.take(1), filepath.Join(t.TempDir(), "inputs"))
	equal(t, "that the damage is named", true, errors.Is(err, aggregate.ErrDigest))
	equal(t, "the round", 1, f.state().Rounds.Committed())
	equal(t, "the states", []string{"a", "", ""}, f.states())
}

func TestADamagedStateThatNoFallBackWouldMendEndsTheRun(t *testing.T) {
	f := newFixture(t, "")
	f.train("a", "", "")
	f.expect(1, "12")
	f.train("", "", "")
	f.expect(2, "12")
	f.damage("*client0.state/notes")
	_, err := f.PrepareInputs(f.state().Rounds, f.take(0), filepath.Join(t.TempDir(), "inputs"))
	s := f.state()
	if err == nil || s.Phase != record.Errored || s.Rounds.Epoch != 0 || !strings.Contains(s.Reason, "the state of client 0") {
		t.Errorf("after %v, the run is %s in epoch %d: %s", err, s.Phase, s.Rounds.Epoch, s.Reason)
	}
}

func TestAStateThatCannotBeCopiedIsNotTakenForDamaged(t *testing.T) {
	f := newFixture(t, "")
	f.train("a", "", "")
	f.expect(1, "12")
	f.wait(time.Hour)
	_, err := f.PrepareInputs(f.state().Rounds, f.take(0), filepath.Join(t.TempDir(), "removed", "inputs"))
	equal(t, "that it failed", true, err != nil)
	f.expect(1, "12")
}
