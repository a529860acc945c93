package closing

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
)

// DecideScoring says when the clients' scores of a model are recorded. That waits for all of them,
// unless the run has a quorum and training has gone on, its grace is over or the rest are not running.
// Workers that stay queued are waited for until idle_timeout.
func DecideScoring(f Facts, model *record.Model, now time.Time) Decision {
	hasQuorum := f.Reported >= clients.Quorum(f.Spec, f.Selected)
	switch {
	case f.Reported == f.Selected, hasQuorum && model != f.Rounds.Newest():
		return Decision{Due: true}
	case f.Owed == nil:
		return Decision{Needs: FactOwed}
	case *f.Owed == ByLiveWorker && (!hasQuorum || f.Spec.Federate.Grace == nil):
		return Decision{}
	case *f.Owed == ByLiveWorker && f.QuorumSince == nil:
		return Decision{Needs: FactQuorumSince}
	case *f.Owed == ByLiveWorker:
		return dueAt(f.graceEnd(), now)
	case *f.Owed == ByNobody || hasQuorum:
		return Decision{Due: true}
	case f.Reported == 0:
		return Decision{}
	}
	return dueAt(f.Rounds.Opened.Add(f.Spec.Federate.IdleTimeout.D()), now)
}

// WorstSuffix ends the name of the score that holds the worst client's figure.
const WorstSuffix = "_worst"

// SummarizeScores returns the weighted mean of each of the clients' scores, and beside it the worst.
func SummarizeScores(f *spec.Federate, round int, parts []record.Contribution) (record.RoundRecord, error) {
	if len(parts) == 0 {
		return record.RoundRecord{}, errors.New("no worker is left that could score it")
	}
	summary, weights, err := Summarize(round, parts)
	if err != nil {
		return summary, err
	}
	summary.Opened = parts[0].Start
	last := parts[0].End
	for _, part := range parts {
		if part.Start.Before(summary.Opened) {
			summary.Opened = part.Start
		}
		last = record.Latest(last, part.End)
	}
	summary.Seconds = last.Sub(summary.Opened).Seconds()
	for _, name := range slices.Collect(maps.Keys(summary.Metrics)) {
		var values []float64
		for i, part := range parts {
			if value, reported := part.Metrics[name]; reported && weights[i] > 0 {
				values = append(values, value)
			}
		}
		worst := slices.Min(values)
		if f.ModeOf(name) == "min" {
			worst = slices.Max(values)
		}
		if _, taken := summary.Metrics[name+WorstSuffix]; !taken {
			summary.Metrics[name+WorstSuffix] = worst
		}
	}
	for _, name := range slices.Clone(summary.NaN) {
		if _, taken := summary.Metrics[name+WorstSuffix]; !taken {
			summary.NaN = append(summary.NaN, name+WorstSuffix)
		}
	}
	slices.Sort(summary.NaN)
	summary.NaN = slices.Compact(summary.NaN)
	return summary, nil
}
