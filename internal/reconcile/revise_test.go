package reconcile

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func TestResumeOfAFinishedRunWithARevision(t *testing.T) {
	const twoStages = "groups: {first: {}, last: {after: [first]}}"
	tests := []struct{ spec, set, want string }{
		{batch, "count=3", "reopens [main]"},
		{batch, "time=1h", "nothing to run again"},
		{batch + "gang: g", "count=3", "the gang g has finished"},
		{twoStages, "groups.last.count=2", "reopens [last]"},
		{twoStages, "groups.first.count=2", "last comes after first, and has finished"},
		{federated, "federate.rounds=5", "reopens [main] for 5 rounds"},
		{federated, "federate.rounds=2", "has done 3 rounds"},
		{rented, "count=2 burst.budget=25", "reopens [main] with $25"},
	}
	for _, test := range tests {
		t.Run(test.set, func(t *testing.T) {
			w := newWorld(t, test.spec)
			if w.State.Rounds != nil {
				w.commitAllRounds()
			}
			for _, g := range w.State.Groups {
				g.Outcome = record.Finished
			}
			w.State.Phase, w.State.Clean = record.Finished, true
			revised, changes, err := spec.Revise(SpecAsItStands(w.Run, w.State), strings.Fields(test.set))
			if err != nil {
				t.Fatal(err)
			}
			next := w.Run.Revised(record.NewRevision(1, "nonce"), revised, changes)
			s, err := Resume(w.Run, w.State, Resumption{Revision: &next}, now)
			got := fmt.Sprint(err)
			if err == nil {
				got = describeReopened(s)
			}
			if !strings.Contains(got, test.want) {
				t.Errorf("got %q, want %q", got, test.want)
			}
		})
	}
}

func describeReopened(s *record.State) string {
	var reopened []string
	for name, g := range s.Groups {
		if !g.Ended() {
			reopened = append(reopened, name)
		}
	}
	if s.Rounds != nil {
		return fmt.Sprint("reopens ", reopened, " for ", s.Rounds.Target, " rounds")
	}
	return fmt.Sprint("reopens ", reopened, " with $", s.Budget)
}
