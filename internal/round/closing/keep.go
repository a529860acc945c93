package closing

import (
	"cmp"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

const (
	// checkpoints is how many models always stay, with their optimizer state, to fall back on.
	checkpoints = 2
	// maxUnscored bounds the models that wait for a slow evaluation. The oldest go unscored.
	maxUnscored = 16
)

// keep returns the models that stay on disk, oldest first.
func keep(models []*record.Model, f *spec.Federate) []*record.Model {
	best := best(models, f)
	var kept []*record.Model
	unscored := 0
	for age := range models {
		m := models[len(models)-1-age]
		if m.Unscored {
			unscored++
			m.Unscored = unscored <= maxUnscored
		}
		mayProveBest := m.Unscored && f.Keep.Best > 0
		isAskedFor := age < f.Keep.Last || slices.Contains(best, m) || mayProveBest || IsMilestone(m, f)
		keepsState := age < checkpoints || f.Keep.State && isAskedFor
		// Clients score a model with their own states, and with what a strategy's program has sent beside it.
		clientsScoreIt := m.Unscored && f.ClientsEvaluate()
		programsStateIsNeeded := clientsScoreIt && f.HasOwnStrategy()
		if !keepsState && !programsStateIsNeeded {
			m.Optimizer, m.OptimizerDigest, m.NextClients = "", nil, nil
		}
		mayBeBase := f.Async != nil && age <= f.Async.MaxStaleness
		clientsNeedIt := mayBeBase || clientsScoreIt
		if !keepsState && m.ClientStates != "" && !clientsNeedIt {
			m.ClientStates, m.Stateless = "", true
		}
		recent := age < max(checkpoints, f.Keep.Last) || mayBeBase
		switch {
		case recent || m.Unscored || slices.Contains(best, m):
			kept = append(kept, m)
		case IsMilestone(m, f):
			m.Abridge()
			kept = append(kept, m)
		}
	}
	slices.Reverse(kept)
	return kept
}

// IsMilestone reports a model that keep.every keeps.
func IsMilestone(m *record.Model, f *spec.Federate) bool {
	return f.Keep.Every > 0 && m.Round > 0 && m.Round%f.Keep.Every == 0
}

// checkMetric says so if the first metrics lack the one by which the best models are to be kept.
func checkMetric(s *record.State, f *spec.Federate, now time.Time, metrics map[string]float64) {
	if _, ok := metrics[f.Keep.Metric]; !ok && f.Keep.Best > 0 {
		s.Log(now, "trouble", "keep.metric is %q, which was not reported, so no best model is kept; there are: %s", f.Keep.Metric, cmp.Or(formatMetrics(metrics), "none"))
	}
}

// Best returns the kept model with the best value of keep.metric, or nil.
func Best(rounds *record.Rounds, f *spec.Federate) *record.Model {
	if models := best(rounds.Models, f); len(models) > 0 {
		return models[0]
	}
	return nil
}

// best ranks by the evaluation's metric if that reports it, and else by the workers' own.
func best(models []*record.Model, f *spec.Federate) []*record.Model {
	ranked := rankBy(models, f.Keep, func(m *record.Model) map[string]float64 { return m.Scores })
	if len(ranked) == 0 {
		ranked = rankBy(models, f.Keep, func(m *record.Model) map[string]float64 { return m.Metrics })
	}
	return ranked[:min(len(ranked), f.Keep.Best)]
}

// rankBy sorts the trained models that have the metric, the best first.
func rankBy(models []*record.Model, keep spec.Keep, metricsOf func(*record.Model) map[string]float64) []*record.Model {
	ranked := slices.DeleteFunc(slices.Clone(models), func(m *record.Model) bool {
		_, has := metricsOf(m)[keep.Metric]
		return !has || m.Round == 0
	})
	slices.SortStableFunc(ranked, func(a, b *record.Model) int {
		order := cmp.Compare(metricsOf(a)[keep.Metric], metricsOf(b)[keep.Metric])
		if keep.Mode == "max" {
			return -order
		}
		return order
	})
	return ranked
}
