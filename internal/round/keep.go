package round

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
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
		if age >= checkpoints {
			m.Optimizer, m.OptimizerDigest = "", nil
		}
		if age < max(checkpoints, f.Keep.Last) || m.Unscored || slices.Contains(best, m) {
			kept = append(kept, m)
		}
	}
	slices.Reverse(kept)
	return kept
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
	metrics := func(m *record.Model) map[string]float64 { return m.Scores }
	lacks := func(m *record.Model) bool { _, ok := metrics(m)[f.Keep.Metric]; return !ok || m.Round == 0 }
	ranked := slices.DeleteFunc(slices.Clone(models), lacks)
	if len(ranked) == 0 {
		metrics = func(m *record.Model) map[string]float64 { return m.Metrics }
		ranked = slices.DeleteFunc(slices.Clone(models), lacks)
	}
	slices.SortStableFunc(ranked, func(a, b *record.Model) int {
		if f.Keep.Mode == "max" {
			a, b = b, a
		}
		return cmp.Compare(metrics(a)[f.Keep.Metric], metrics(b)[f.Keep.Metric])
	})
	return ranked[:min(len(ranked), f.Keep.Best)]
}

// Tidy removes used updates, old models, and what closers staged in vain. It is safe with a stale
// state: it leaves alone whatever was staged for a later commit, and a model that a state has
// dropped never comes back. Workers read a model through a link of their own, which outlives this.
func Tidy(r *store.Run, s *record.State) error {
	names, err := r.Home.FS.List(r.Models())
	if err != nil {
		return err
	}
	wanted := map[string]bool{s.Rounds.Inbox: true}
	for _, m := range s.Rounds.Models {
		wanted[m.File], wanted[m.Optimizer] = true, true
	}
	for _, name := range names {
		prefix, _, _ := strings.Cut(name, ".")
		if serial, err := strconv.Atoi(prefix); err == nil && serial <= s.Rounds.Serial && !wanted[name] {
			if err := r.Home.FS.Remove(r.Models(name)); err != nil {
				return err
			}
		}
	}
	return nil
}

// Seal is Tidy for a run that has ended. It first moves the serial on, so that what a closer had
// staged when it was killed goes too.
func Seal(r *store.Run) error {
	s, err := r.Change(func(s *record.State) error {
		if s.Phase.Ended() {
			s.Rounds.Serial++
		}
		return nil
	})
	if err != nil {
		return err
	}
	return Tidy(r, s)
}
