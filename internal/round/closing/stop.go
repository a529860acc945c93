package closing

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// StoppedByUser is the reason for a stop that the user has asked for.
const StoppedByUser = "`fedsub finish` ended it"

// Stop ends training with the newest model, which is then evaluated as any last model is. It does
// nothing if training is over, or has not yet given a model.
func Stop(s *record.State, f *spec.Federate, reason string, now time.Time) {
	rounds := s.Rounds
	if rounds.Complete() || rounds.Committed() == 0 {
		return
	}
	rounds.Stopped = reason
	s.Log(now, "stopped", "training stops after round %d: %s", rounds.Committed(), reason)
	ScoreLastModel(rounds, f)
}

// ScoreLastModel has the newest model evaluated, unless it has been.
func ScoreLastModel(rounds *record.Rounds, f *spec.Federate) {
	last := rounds.Newest()
	if f.Evaluate != nil && last.Round%f.Evaluate.Every != 0 && last.Scores == nil {
		last.Unscored = true
	}
}

// stopIfAsked obeys the first client of a round that has asked for a stop.
func stopIfAsked(s *record.State, f *spec.Federate, summary record.RoundRecord, now time.Time) {
	if summary.Stop != "" {
		Stop(s, f, summary.Stop, now)
	}
	for _, part := range summary.Clients {
		if part.Stop != "" {
			Stop(s, f, fmt.Sprintf("client %d %s", part.Client, part.Stop), now)
		}
	}
}

// followWorkersMetric applies federate.stop to a round's own metrics. An evaluation's come first,
// so these count only once an evaluation has turned out to lack the metric.
func followWorkersMetric(s *record.State, f *spec.Federate, model *record.Model, now time.Time) {
	if f.Stop == nil || model.Round == 0 {
		return
	}
	scores := record.WithNaN(s.Rounds.Scores, s.Rounds.NaNScores)
	_, isScore := scores[f.Stop.Metric]
	mayBeScore := f.Evaluate != nil && (isScore || len(scores) == 0)
	if mayBeScore {
		return
	}
	metrics := record.WithNaN(model.Metrics, model.NaN)
	value, reported := metrics[f.Stop.Metric]
	if reported {
		followMetric(s, f, model.Round, value, now)
		return
	}
	s.Trouble(now, stopSubject, fmt.Sprintf("federate.stop.metric is %q, which round %d did not report, so it cannot stop the run; there are: %s",
		f.Stop.Metric, model.Round, cmp.Or(formatMetrics(metrics), "none")))
}

// followScore applies federate.stop to an evaluation.
func followScore(s *record.State, f *spec.Federate, summary record.RoundRecord, now time.Time) {
	if f.Stop == nil {
		return
	}
	value, reported := record.WithNaN(summary.Metrics, summary.NaN)[f.Stop.Metric]
	if reported {
		followMetric(s, f, summary.Round, value, now)
	}
}

const stopSubject = "federate.stop"

// followMetric takes one more value of the metric. A round that is done again after a fall back
// spends no more patience.
func followMetric(s *record.State, f *spec.Federate, round int, value float64, now time.Time) {
	s.Trouble(now, stopSubject, "")
	rule, plateau := f.Stop, &s.Rounds.Plateau
	beats := func(other float64) bool {
		if rule.Mode == "min" {
			return value < other
		}
		return value > other
	}
	isFirst := plateau.BestRound == 0 && !math.IsNaN(value)
	switch {
	case isFirst || beats(plateau.Best):
		*plateau = record.Plateau{Best: value, BestRound: round}
	case round > plateau.LastRound:
		plateau.Length++
	}
	plateau.LastRound = max(plateau.LastRound, round)

	reachedTarget := rule.Target != nil && (value == *rule.Target || beats(*rule.Target))
	outOfPatience := rule.Patience > 0 && plateau.Length >= rule.Patience
	switch {
	case reachedTarget:
		side := map[string]string{"min": "or less", "max": "or more"}[rule.Mode]
		Stop(s, f, fmt.Sprintf("%s was %.4g in round %d, which meets the target of %g %s", rule.Metric, value, round, *rule.Target, side), now)
	case outOfPatience && plateau.BestRound == 0:
		Stop(s, f, fmt.Sprintf("%s has been NaN for its patience of %d", rule.Metric, rule.Patience), now)
	case outOfPatience:
		Stop(s, f, fmt.Sprintf("%s has not improved on round %d's %.4g within its patience of %d", rule.Metric, plateau.BestRound, plateau.Best, rule.Patience), now)
	}
}
