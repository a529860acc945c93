package closing

import (
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// Subject is the name under which a run's troubles list a round that cannot be closed.
const Subject = "closing rounds"

// Commit adds a round's model to s, and the round to the journal.
func Commit(s *record.State, f *spec.Federate, model record.Model, summary record.RoundRecord, now time.Time) {
	rounds := s.Rounds
	model.Metrics = summary.Metrics
	model.Unscored = isEvaluated(f, model.Round, rounds.Target)
	rounds.Models = keep(append(rounds.Models, &model), f)
	if model.Round > 0 {
		rounds.First = false
	}
	rounds.Seconds = now.Sub(rounds.Opened).Seconds()
	summary.Epoch, summary.Opened, summary.Seconds = rounds.Epoch, rounds.Opened, rounds.Seconds
	s.Trouble(now, Subject, "")
	s.Log(now, "round", "%s", describe(summary, rounds.Target)).Round = &summary
	if model.Round == 1 && f.Evaluate == nil {
		checkMetric(s, f, now, summary.Metrics)
	}
}

func isEvaluated(f *spec.Federate, round, last int) bool {
	if f.Evaluate == nil || round == 0 {
		return false
	}
	return round%f.Evaluate.Every == 0 || round == last
}

// FallBack gives up the newest model of s for the one before. The rounds after that one are then
// committed again, in a new epoch. If there is no such model, the run ends.
func FallBack(s *record.State, f *spec.Federate, why error, now time.Time) {
	damaged := s.Rounds.Newest()
	earlier := s.Rounds.Models[:len(s.Rounds.Models)-1]
	if len(earlier) == 0 || lacksOptimizer(earlier[len(earlier)-1], damaged) {
		s.Enter(now, record.Errored, fmt.Sprintf("the model of round %d is damaged and there is no whole checkpoint before it: %v", damaged.Round, why))
		return
	}
	s.Rounds.Models = earlier
	s.Rounds.Epoch++
	s.Rounds.Fallback = fmt.Sprintf("the model of round %d is damaged (%v); fell back to round %d in epoch %d", damaged.Round, why, s.Rounds.Committed(), s.Rounds.Epoch)
	s.Log(now, "fallback", "%s", s.Rounds.Fallback)
	// Trainers that had finished have a round to do again.
	if trainers := s.Groups[f.Group]; trainers.Outcome == record.Finished {
		trainers.Outcome = ""
	}
}

// lacksOptimizer reports a model whose optimizer state is no longer kept. The first model needs none.
func lacksOptimizer(model, later *record.Model) bool {
	strategyHasState := later.Optimizer != ""
	return strategyHasState && model.Round > 0 && model.Optimizer == ""
}

// Score records in s the evaluation of the model in that file, or why it was skipped. It does
// nothing if the model no longer waits for one.
func Score(s *record.State, f *spec.Federate, file string, summary record.RoundRecord, skipped error, now time.Time) {
	i := slices.IndexFunc(s.Rounds.Models, func(m *record.Model) bool { return m.File == file && m.Unscored })
	if i < 0 {
		return
	}
	model := s.Rounds.Models[i]
	model.Unscored = false
	if skipped != nil {
		s.Log(now, "trouble", "round %d was not evaluated: %v", model.Round, skipped)
	} else {
		_, workersReportIt := model.Metrics[f.Keep.Metric]
		if firstScores := s.Rounds.Scores == nil; firstScores && !workersReportIt {
			checkMetric(s, f, now, summary.Metrics)
		}
		model.Scores, s.Rounds.Scores = summary.Metrics, summary.Metrics
		summary.Round, summary.Epoch = model.Round, s.Rounds.Epoch
		s.Log(now, "score", "round %d scored %s", model.Round, formatMetrics(summary.Metrics)).Round = &summary
	}
	s.Rounds.Models = keep(s.Rounds.Models, f)
}
