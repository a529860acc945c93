package closing

import (
	"io/fs"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func metricRecord(round int, name string, value float64) record.RoundRecord {
	if math.IsNaN(value) {
		return record.RoundRecord{Round: round, NaN: []string{name}}
	}
	return record.RoundRecord{Round: round, Metrics: map[string]float64{name: value}}
}

func commitRecord(s *record.State, f *spec.Federate, summary record.RoundRecord) {
	Commit(s, f, record.Model{Round: summary.Round, File: strings.Repeat("m", summary.Round+1)}, summary, time.Time{})
}

func stateAtRoundOne() *record.State {
	return &record.State{Rounds: &record.Rounds{Target: 100, Models: []*record.Model{{File: "m"}}}, Groups: map[string]*record.Group{"": {}}}
}

func TestAMetricStopsTraining(t *testing.T) {
	nan := math.NaN()
	for _, c := range []struct {
		name   string
		rule   spec.Stop
		values []float64
		after  int
		reason string
	}{
		{"at the target", spec.Stop{Mode: "max", Target: new(0.9)}, []float64{0.5, 0.9, 1}, 2, "m was 0.9 in round 2"},
		{"below a target", spec.Stop{Mode: "min", Target: new(-1.0)}, []float64{0, nan, -2}, 3, "meets the target of -1"},
		{"never at the target", spec.Stop{Mode: "max", Target: new(0.9)}, []float64{0.5, nan, 0.89}, 0, ""},
		{"out of patience", spec.Stop{Mode: "min", Patience: 2}, []float64{3, 4, 2, 2, nan, 1}, 5, "on round 3's 2"},
		{"a first value of zero", spec.Stop{Mode: "max", Patience: 1}, []float64{0, -1}, 2, "on round 1's 0"},
		{"NaN from the start", spec.Stop{Mode: "max", Patience: 2}, []float64{nan, nan}, 2, "has been NaN"},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.rule.Metric = "m"
			s, f, after := stateAtRoundOne(), &spec.Federate{Stop: &c.rule}, 0
			for i, value := range c.values {
				commitRecord(s, f, metricRecord(i+1, "m", value))
				if s.Rounds.Complete() {
					after = i + 1
					break
				}
			}
			if after != c.after || !strings.Contains(s.Rounds.Stopped, c.reason) {
				t.Errorf("it stopped after round %d with %q", after, s.Rounds.Stopped)
			}
		})
	}
}

func TestAnEvaluationsMetricComesBeforeTheWorkers(t *testing.T) {
	s, f := stateAtRoundOne(), &spec.Federate{Stop: &spec.Stop{Metric: "m", Mode: "max", Target: new(1.0)}, Evaluate: &spec.Evaluate{Every: 2}}
	for round := 1; round <= 3; round++ {
		commitRecord(s, f, metricRecord(round, "m", 5))
	}
	if s.Rounds.Complete() {
		t.Fatal("the workers' own figure has stopped the run")
	}
	Score(s, f, s.Rounds.Unscored().File, metricRecord(2, "m", 1), nil, time.Time{})
	if last := s.Rounds.Unscored(); !s.Rounds.Complete() || last == nil || last.Round != 3 {
		t.Errorf("stopped: %q; the model to score: %+v", s.Rounds.Stopped, last)
	}
}

func TestARoundThatIsDoneAgainSpendsNoPatience(t *testing.T) {
	s, f := stateAtRoundOne(), &spec.Federate{Stop: &spec.Stop{Metric: "m", Mode: "max", Patience: 2}}
	commitRecord(s, f, metricRecord(1, "m", 5))
	commitRecord(s, f, metricRecord(2, "m", 4))
	FallBack(s, f, fs.ErrNotExist, time.Time{})
	commitRecord(s, f, metricRecord(2, "m", 4))
	if s.Rounds.Complete() || s.Rounds.Plateau.Length != 1 {
		t.Errorf("%+v", s.Rounds)
	}
}

func TestAMisspeltMetricAndAClientsWish(t *testing.T) {
	s, f := stateAtRoundOne(), &spec.Federate{Stop: &spec.Stop{Metric: "precision", Patience: 1}}
	summary := metricRecord(1, "accuracy", 1)
	summary.Clients = []record.Contribution{{Client: 0}, {Client: 4, Stop: "asked for it"}}
	commitRecord(s, f, summary)
	if !strings.Contains(s.Troubles[stopSubject], "there are: accuracy=1") || s.Rounds.Stopped != "client 4 asked for it" {
		t.Errorf("troubles %q, stopped %q", s.Troubles, s.Rounds.Stopped)
	}
}
