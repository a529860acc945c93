package view

import (
	"fmt"
	"maps"
	"slices"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// Figure is a metric, or what a progress pattern matched, as users read it.
type Figure struct{ Name, Text string }

// leadingFigures is how many of a run's figures a list shows.
const leadingFigures = 3

// Values returns the run's latest metrics and, under other names, its progress figures. A value
// is a float64, which may be NaN, or a string.
func (s Summary) Values() map[string]any {
	values := map[string]any{}
	maps.Copy(values, s.Progress)
	for name, value := range record.WithNaN(s.Metrics, s.NaN) {
		values[name] = value
	}
	return values
}

// Leading returns the few figures that matter most. If the run has the one named first, that leads.
func (s Summary) Leading(first string) (figures []Figure) {
	values := s.Values()
	names := ByImportance(&s.Spec, slices.Collect(maps.Keys(values)), s.Scored)
	if i := slices.Index(names, first); i > 0 {
		names = slices.Insert(slices.Delete(names, i, i+1), 0, first)
	}
	for _, name := range names[:min(len(names), leadingFigures)] {
		figure := Figure{name, FigureText(values[name])}
		if name == first && s.lacksScore {
			figure.Name = "train." + name
		}
		figures = append(figures, figure)
	}
	return figures
}

// FigureText writes a number as Number does, and text as it is.
func FigureText(value any) string {
	if number, isNumber := value.(float64); isNumber {
		return Number(number)
	}
	return fmt.Sprint(value)
}

// progressRanks is how many of a group's first ranks are looked at for the run's progress figures.
const progressRanks = 4

// readProgress returns the progress figures that stand for a batch run: those of the first worker
// that has any, in the last group that has any, since later groups are later stages.
func readProgress(r *store.Run) map[string]any {
	var patterns compiledPatterns
	for _, g := range slices.Backward(r.Spec.Groups) {
		if len(g.Progress) == 0 || !r.Batch(g.Name) {
			continue
		}
		for rank := range min(g.Count, progressRanks) {
			id := record.WorkerID{Group: g.Name, Rank: rank}
			w, err := r.Worker(id).Read()
			if err != nil || w.Value.Last() == nil {
				continue // a list does without, and status reports what cannot be read
			}
			log := logFigures{patterns: patterns.of(g.Progress)}
			log.read(r.Log(id, w.Value.Last().N))
			if len(log.figures) > 0 {
				return log.figures
			}
		}
	}
	return nil
}

// progress picks from a status what readProgress would read.
func (s *Status) progress() map[string]any {
	for _, g := range slices.Backward(s.Spec.Groups) {
		if s.Spec.Federate != nil && (g.Name == s.Spec.Federate.Group || g.Name == spec.EvaluateGroup) {
			continue
		}
		for _, w := range s.Workers {
			if w.Group == g.Name && w.Rank < progressRanks && len(w.Progress) > 0 {
				return w.Progress
			}
		}
	}
	return nil
}

func scoredNames(rounds *record.Rounds) []string {
	return slices.Sorted(maps.Keys(record.WithNaN(rounds.Scores, rounds.NaNScores)))
}
