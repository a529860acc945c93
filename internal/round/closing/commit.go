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
	if last := rounds.Newest(); last != nil {
		summary.Chosen = last.NextClients
	}
	model.Metrics, model.NaN = summary.Metrics, summary.NaN
	model.Unscored = isEvaluated(f, model.Round, rounds.Target)
	rounds.Models = keep(append(rounds.Models, &model), f)
	if model.Round > 0 {
		rounds.First = false
	}
	rounds.Seconds = now.Sub(rounds.Opened).Seconds()
	summary.Epoch, summary.Opened, summary.Seconds = rounds.Epoch, rounds.Opened, rounds.Seconds
	spendPrivacy(rounds, f, &summary)
	s.Trouble(now, Subject, "")
	s.Trouble(now, StrategySubject, "")
	rounds.Strategy.Failures = 0
	s.Log(now, "round", "%s", describe(summary, rounds.Target)).Round = &summary
	if model.Round == 1 && f.Evaluate == nil {
		checkMetric(s, f, now, record.WithNaN(summary.Metrics, summary.NaN))
	}
	noteUnchanged(s, summary, now)
	followWorkersMetric(s, f, &model, now)
	stopIfAsked(s, f, summary, now)
	stopIfPrivacyIsSpent(s, f, now)
}

const learningSubject = "training"

func noteUnchanged(s *record.State, summary record.RoundRecord, now time.Time) {
	if summary.Unchanged {
		s.Rounds.Unchanged++
	} else {
		s.Rounds.Unchanged = 0
	}
	s.Trouble(now, learningSubject, WhyUnchanged(s.Rounds))
}

// WhyUnchanged tells of last rounds that have learnt nothing. It is empty if the last round has changed the model.
func WhyUnchanged(rounds *record.Rounds) string {
	if rounds.Unchanged == 0 {
		return ""
	}
	since := rounds.Committed() - rounds.Unchanged
	if rounds.Strategy.Rank != nil {
		return fmt.Sprintf("the model is unchanged since round %d, as the strategy gave back the model that it got; "+
			"either the workers learn nothing, or it changes tensors of step.model, which are read anew each time", since)
	}
	return fmt.Sprintf("the model is unchanged since round %d, as the updates' mean equalled it; unless training has converged, the worker saves other tensors than it trains, "+
		"such as a dict that was taken before model.to(device), or its learning rate is zero", since)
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
	if len(earlier) == 0 || !isCheckpoint(earlier[len(earlier)-1], damaged) {
		s.Enter(now, record.Errored, fmt.Sprintf("the model of round %d is damaged and there is no whole checkpoint before it: %v", damaged.Round, why))
		return
	}
	s.Rounds.Models = earlier
	s.Rounds.Epoch++
	if s.Rounds.Stopped == StoppedByUser && s.Rounds.Committed() > 0 {
		ScoreLastModel(s.Rounds, f)
	} else {
		s.Rounds.Stopped = "" // any other stop rested on the model that is gone
	}
	s.Rounds.Unchanged = max(s.Rounds.Unchanged-1, 0)
	s.Rounds.Fallback = fmt.Sprintf("the model of round %d is damaged (%v); fell back to round %d", damaged.Round, why, s.Rounds.Committed())
	s.Log(now, "fallback", "%s", s.Rounds.Fallback)
	// Trainers that had finished have a round to do again.
	if trainers := s.Groups[f.Group]; trainers.Outcome == record.Finished {
		trainers.Outcome = ""
	}
	renewSecret(s, f, now)
}

// isCheckpoint reports that a model still has its digest and its optimizer state. The first model needs no state.
func isCheckpoint(model, later *record.Model) bool {
	strategyHasState := later.Optimizer != ""
	lacksOptimizer := strategyHasState && model.Round > 0 && model.Optimizer == ""
	return !lacksOptimizer && model.Fingerprint == 0 && !model.Stateless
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
	model.ScoringSkipped = skipped != nil && f.ClientsEvaluate()
	if skipped != nil {
		s.Log(now, "trouble", "round %d was not evaluated: %v", model.Round, skipped)
	} else {
		_, workersReportIt := model.Metrics[f.Keep.Metric]
		if firstScores := s.Rounds.Scores == nil && s.Rounds.NaNScores == nil; firstScores && !workersReportIt {
			checkMetric(s, f, now, record.WithNaN(summary.Metrics, summary.NaN))
		}
		model.Scores, s.Rounds.Scores = summary.Metrics, summary.Metrics
		s.Rounds.NaNScores = summary.NaN
		summary.Round, summary.Epoch = model.Round, s.Rounds.Epoch
		s.Log(now, "score", "%s", describeScores(summary)).Round = &summary
		followScore(s, f, summary, now)
		stopIfAsked(s, f, summary, now)
	}
	s.Rounds.Models = keep(s.Rounds.Models, f)
}
