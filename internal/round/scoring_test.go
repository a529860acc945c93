package round

import (
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

func (f *fixture) score(rank int, accuracy float64) {
	f.Helper()
	task := f.take(rank)
	equal(f, "that the task scores", true, task.Scores)
	part := record.Contribution{Client: rank, Rank: rank, Samples: new(int64(1 + rank%2)), Metrics: map[string]float64{"accuracy": accuracy}}
	f.must(task.Deliver(&Update{Contribution: part}, "", ""))
}

func TestScoresWaitForEveryClient(t *testing.T) {
	for name, damaged := range map[string]bool{"whole": false, "with a damaged report": true} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "evaluate: {clients: all}")
			f.train("", "", "")
			f.expect(1, "12")
			f.score(0, 1)
			f.score(1, 0.25)
			f.tryClose()
			equal(t, "the early scores", 0, len(f.state().Rounds.Newest().Scores))

			f.score(2, 0.5)
			if damaged {
				f.damage("*.scores/2.0.done")
				f.tryClose()
				f.score(2, 0.5)
			}
			f.tryClose()
			equal(t, "the scores", map[string]float64{"accuracy": 0.5, "accuracy_worst": 0.25}, f.state().Rounds.Newest().Scores)
			equal(t, "that the next task scores", false, f.take(0).Scores)
		})
	}
}

func TestScoresWaitForAHungClientOnlyUntilTheGraceEnds(t *testing.T) {
	f := newFixture(t, "evaluate: {clients: all}, quorum: 2, grace: 1m")
	f.train("", "", "")
	f.expect(1, "12")
	f.score(0, 1)
	f.score(1, 0.25)
	equal(t, "that a time is set", false, f.tryClose().Again.IsZero())
	equal(t, "the early scores", 0, len(f.state().Rounds.Newest().Scores))
	f.wait(time.Minute)
	f.tryClose()
	equal(t, "the score", 0.5, f.state().Rounds.Newest().Scores["accuracy"])
}

func TestOneClientsNaNIsTheWorstScoreToo(t *testing.T) {
	f := newFixture(t, "evaluate: {clients: all}")
	f.train("", "", "")
	f.expect(1, "12")
	f.score(0, 1)
	f.score(1, 0.25)
	f.must(f.take(2).Deliver(&Update{Contribution: record.Contribution{Client: 2, Rank: 2, Samples: new(int64(1)), NaN: []string{"accuracy"}}}, "", ""))
	f.tryClose()
	equal(t, "the scores that are NaN", []string{"accuracy", "accuracy_worst"}, f.state().Rounds.NaNScores)
}
