package closing

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func TestABufferTakesTheOldestUpdatesThatStillCount(t *testing.T) {
	rounds := &record.Rounds{Models: []*record.Model{{Round: 2, File: "kept as the best"}, {Round: 4, File: "a"}, {Round: 5, File: "b"}}}
	arrivals := []Arrival{
		{Rank: 0, N: 9, Base: 5}, {Rank: 0, N: 8, Base: 5}, {Rank: 0, N: 10, Base: 6},
		{Rank: 1, N: 1, Base: 2}, {Rank: 1, N: 2, Base: 4}, {Rank: 2, N: 3, Base: 4, Empty: true}, {Rank: 3, N: 1, Base: 3},
	}
	if choice := Choose(arrivals, rounds, 4, 2); choice.Due || len(choice.Used) != 3 {
		t.Errorf("a buffer of four: %+v", choice)
	}
	choice := Choose(arrivals, rounds, 2, 2)
	if !choice.Due || !slices.Equal(choice.Used, []Arrival{arrivals[4], arrivals[1]}) || choice.Left != 1 {
		t.Errorf("a buffer of two: %+v", choice)
	}
	if got := fmt.Sprint(choice.Dropped(rounds)); got != "[{0 1 3} {0 3 2}]" {
		t.Errorf("dropped: %s", got)
	}
	choice.Take(rounds)
	if got := fmt.Sprint(rounds.Taken); got != "map[0:{8 0 0} 1:{2 1 0} 2:{3 0 0} 3:{1 1 1}]" {
		t.Errorf("taken: %s", got)
	}
}

func TestLateUpdatesWeighLess(t *testing.T) {
	for _, samples := range []int64{1, 600, 1e12} {
		w := Discount([]int64{samples, samples, 3 * samples}, []int{0, 3, 1})
		if w[0] != 2*w[1] || math.Abs(float64(w[2])/float64(w[0])-3/math.Sqrt2) > 1e-12 || w[0]+w[1]+w[2] > 1<<53 {
			t.Errorf("%d samples: %v", samples, w)
		}
	}
}

func TestWhenScoringCloses(t *testing.T) {
	now := time.Unix(1000, 0)
	for name, c := range map[string]struct {
		quorum, reported int
		owed             Owed
		overtaken        bool
		waited           time.Duration
		due              bool
	}{
		"all have scored":                  {reported: 3, owed: ByLiveWorker, due: true},
		"one is at it":                     {reported: 2, owed: ByLiveWorker, overtaken: true},
		"one is at it, with a quorum":      {quorum: 2, reported: 2, owed: ByLiveWorker},
		"training has gone on without it":  {quorum: 2, reported: 2, owed: ByLiveWorker, overtaken: true, due: true},
		"one is queued":                    {reported: 2, owed: ByQueuedWorker},
		"one is queued, with a quorum":     {quorum: 2, reported: 2, owed: ByQueuedWorker, due: true},
		"one has been queued for too long": {reported: 2, owed: ByQueuedWorker, waited: time.Hour, due: true},
		"all have been queued for long":    {owed: ByQueuedWorker, waited: time.Hour},
		"nobody is left":                   {owed: ByNobody, due: true},
	} {
		model := &record.Model{}
		rounds := &record.Rounds{Models: []*record.Model{model}, Opened: now.Add(-c.waited)}
		if c.overtaken {
			rounds.Models = append(rounds.Models, &record.Model{})
		}
		s := &spec.Spec{Federate: &spec.Federate{Quorum: c.quorum, IdleTimeout: spec.Duration(time.Minute)}}
		if got := DecideScoring(Facts{Spec: s, Rounds: rounds, Reported: c.reported, Selected: 3, Owed: &c.owed}, model, now); got.Due != c.due {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestTheWorstScoreFollowsTheMetricsMode(t *testing.T) {
	part := func(samples int64, value float64) record.Contribution {
		return record.Contribution{Samples: &samples, Metrics: map[string]float64{"accuracy": value, "loss": value, "error": value}}
	}
	f := &spec.Federate{Stop: &spec.Stop{Metric: "error_worst", Mode: "min"}}
	summary, err := SummarizeScores(f, 1, []record.Contribution{part(1, 1), part(3, 5), part(0, -9)})
	if got := fmt.Sprint(summary.Metrics, err); got != "map[accuracy:4 accuracy_worst:1 error:4 error_worst:5 loss:4 loss_worst:5] <nil>" {
		t.Error(got)
	}
}
