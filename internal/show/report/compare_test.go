package report

import (
	"bytes"
	"fmt"
	"math"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
)

// trial is a finished run with those variables, and a round for each loss.
func trial(t *testing.T, id string, env map[string]string, losses ...float64) *Report {
	s := newStory(t, 1, len(losses))
	s.run.ID, s.run.Spec.Groups[0].Env = id, env
	for i, loss := range losses {
		round := s.close(float64(i+1), map[string]float64{"loss": loss}, part(0, float64(i), float64(i+1)))
		if math.IsNaN(loss) {
			round.Metrics, round.NaN = nil, []string{"loss"}
		}
	}
	s.state.Phase, s.state.Ended = record.Finished, at(9)
	return s.report(9)
}

func TestRunsAreRankedByTheirBestRound(t *testing.T) {
	c := compare(
		trial(t, "a", map[string]string{"LR": "10", "KEY": "hunter2"}, math.NaN(), math.NaN()),
		trial(t, "b", map[string]string{"LR": "0.01", "KEY": "hunter2"}, 3, 2),
		trial(t, "c", map[string]string{"LR": "1", "KEY": "hunter3"}, 1, math.NaN()),
	)
	var got []string
	for _, run := range c.runs {
		o := run.outcomes[0]
		got = append(got, fmt.Sprint(run.Status.ID, " ", run.settings, " ", o.best, " ", o.bestRound, " ", o.last))
	}
	if diff := cmp.Diff([]string{"c [(text 2) 1] 1 1 NaN", "b [(text 1) 0.01] 2 2 2", "a [(text 1) 10] NaN 0 NaN"}, got); diff != "" {
		t.Error(diff)
	}
	for _, f := range Formats() {
		if f.Compare == nil {
			continue
		}
		var out bytes.Buffer
		if err := f.Compare(c, &out); err != nil || strings.Contains(out.String(), "hunter") || !strings.Contains(out.String(), "env.LR") {
			t.Errorf("the %s fails with %v, shows a variable's text or lacks the setting", f.Name, err)
		}
	}
}

func TestATieIsNoWin(t *testing.T) {
	const want = "a and 1 other run have the lowest loss: 1."
	if got := compare(trial(t, "a", nil, 2, 1), trial(t, "b", nil, 1, 2)).Verdict(); got != want {
		t.Errorf("the verdict is %q", got)
	}
}

func TestAHealthyRunHasNoStragglers(t *testing.T) {
	s := newStory(t, 4, 40)
	for n := range 40 {
		var parts []record.Contribution
		for rank := range 4 {
			parts = append(parts, part(rank, float64(10*n), float64(10*n+9)+0.2*float64((n+rank)%4)))
		}
		s.close(float64(10*n+10), nil, parts...)
	}
	if rows := s.report(400).stragglerRows(); len(rows) > 0 {
		t.Errorf("the stragglers are %+v", rows)
	}
}

func TestTimeLeavesOutThePauseBeforeAResume(t *testing.T) {
	s := newStory(t, 1, 3)
	s.attempt(0, record.Attempt{Start: at(100), End: at(125), Cause: record.Failed})
	s.close(110, nil, part(0, 100, 110))
	s.close(120, nil, part(0, 110, 120))
	s.attempt(0, record.Attempt{Life: 1, Start: at(9000), End: at(9010), Cause: record.Done})
	s.close(9010, nil, part(0, 9000, 9010))
	s.state.Life, s.state.Phase, s.state.Started, s.state.Ended = 1, record.Finished, at(9000), at(9010)
	r := s.report(9999)
	if got := fmt.Sprint(r.axes(r.rounds).Seconds, r.took()); got != "[10 20 35] 35s" {
		t.Errorf("the rounds' times and the run's are %s", got)
	}
}

func TestABareNameRanksByTheEvaluation(t *testing.T) {
	scored := func(id string, training, evaluation float64) *Report {
		r := trial(t, id, nil, training)
		r.rounds[0].scores = map[string]float64{"loss": evaluation}
		return r
	}
	for name, want := range map[string]string{
		"":              "b has the lowest evaluation loss: 3 in round 1.",
		"loss":          "b has the lowest evaluation loss: 3 in round 1.",
		"evaluate.loss": "b has the lowest evaluation loss: 3 in round 1.",
		"train.loss":    "a has the lowest training loss: 1 in round 1.",
	} {
		c := compare(scored("a", 1, 4), scored("b", 2, 3))
		if err := c.RankBy(name); err != nil || c.Verdict() != want {
			t.Errorf("by %q: %q, %v", name, c.Verdict(), err)
		}
	}
}

func TestAForkHasItsValueInTheColumnOfTheSweep(t *testing.T) {
	member := func(id, rate, optimizer string, isSwept bool) *Report {
		env := map[string]string{"LR": rate, "OPT": optimizer}
		r := trial(t, id, env, 1)
		if isSwept {
			r.Status.Spec.Sweep = env
		}
		return r
	}
	c := compare(member("a", "0.1", "adam", true), member("b", "0.2", "sgd", true), member("c", "0.3", "sgd", false))
	if got := fmt.Sprint(c.settings, c.runs[2].settings); got != "[LR OPT] [0.3 sgd]" {
		t.Errorf("the settings and the fork's values are %s", got)
	}
	c = compare(member("a", "0.1", "adam", true), member("b", "0.2", "sgd", true), member("c", "0.3", "hunter2", false))
	if got := fmt.Sprint(c.runs[2].settings); strings.Contains(got, "hunter") {
		t.Errorf("the fork's values are %s", got)
	}
}
