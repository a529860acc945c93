package closing

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// trained is a state in which rounds 0 to last of 5 have been committed, with a loss that falls.
func trained(f *spec.Federate, last int, optimizer string) *record.State {
	s := &record.State{Groups: map[string]*record.Group{"main": {Outcome: record.Finished}}, Rounds: &record.Rounds{Target: 5, First: true, Opened: now.Add(-time.Second)}}
	for round := range last + 1 {
		model := record.Model{Round: round, File: fmt.Sprint("model", round), Optimizer: optimizer}
		Commit(s, f, model, record.RoundRecord{Round: round, Metrics: map[string]float64{"loss": float64(9 - round)}}, now)
	}
	return s
}

func lastEntry(s *record.State) string { return s.Outbox[len(s.Outbox)-1].Text }

func TestCommit(t *testing.T) {
	if s := trained(&spec.Federate{}, 0, ""); !s.Rounds.First || lastEntry(s) != "the first model is ready" {
		t.Errorf("after round 0: %+v", s)
	}
	if s := trained(&spec.Federate{}, 2, ""); s.Rounds.First || s.Rounds.Open() != 3 || lastEntry(s) != "round 2/5: 0 clients in 1.00s  loss=7" {
		t.Errorf("after round 2: %+v", s)
	}
	misspelt := &spec.Federate{Keep: spec.Keep{Best: 1, Metric: "los"}}
	if got := lastEntry(trained(misspelt, 1, "")); !strings.HasPrefix(got, `keep.metric is "los", which was not reported`) {
		t.Error(got)
	}
}

func TestEveryNthAndTheLastModelAreScoredOnce(t *testing.T) {
	f := &spec.Federate{Evaluate: &spec.Evaluate{Every: 2}, Keep: spec.Keep{Best: 1, Metric: "accuracy", Mode: "max"}}
	s := trained(f, 5, "")
	var scored []int
	for model := s.Rounds.Unscored(); model != nil; model = s.Rounds.Unscored() {
		scored = append(scored, model.Round)
		var skipped error
		if model.Round == 5 {
			skipped = errors.New("damaged")
		}
		for _, accuracy := range []float64{1 / float64(model.Round), 99} {
			Score(s, f, model.File, record.RoundRecord{Metrics: map[string]float64{"accuracy": accuracy}}, skipped, now)
		}
	}
	best := Best(s.Rounds, f)
	if !slices.Equal(scored, []int{2, 4, 5}) || best.Round != 2 || best.Scores["accuracy"] != 0.5 || lastEntry(s) != "round 5 was not evaluated: damaged" {
		t.Errorf("scored %v; the best is %+v; last, %s", scored, best, lastEntry(s))
	}
}

func TestFallBack(t *testing.T) {
	f := &spec.Federate{Group: "main", Keep: spec.Keep{Last: 9}}
	for name, c := range map[string]struct {
		last, falls int
		optimizer   string
		committed   int // or -1 if the run errors
	}{
		"once":                        {3, 1, "state", 2},
		"twice without an optimizer":  {3, 2, "", 1},
		"beyond the optimizer states": {3, 2, "state", -1},
		"from the first model":        {0, 1, "", -1},
	} {
		s := trained(f, c.last, c.optimizer)
		for range c.falls {
			FallBack(s, f, errors.New("bad"), now)
		}
		fellBack := s.Rounds.Committed() == c.committed && s.Rounds.Epoch == c.falls && !s.Groups["main"].Ended()
		if errored := s.Phase == record.Errored; errored != (c.committed < 0) || !errored && !fellBack {
			t.Errorf("%s: %s, %+v", name, s.Phase, s.Rounds)
		}
	}
}
