package closing

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"
	"gonum.org/v1/gonum/stat"

	"github.com/fedsub/fedsub/internal/record"
)

// Summarize weighs a round's contributions, which are in client order, and averages their metrics.
// A contribution with no samples gets no weight.
func Summarize(round int, parts []record.Contribution) (summary record.RoundRecord, weights []int64, err error) {
	summary = record.RoundRecord{Round: round, Clients: parts}
	withCount, withoutCount := -1, -1 // a client of each sort
	for _, part := range parts {
		weight := int64(1)
		switch {
		case round == 0: // the first model is copied, not averaged
		case part.Samples == nil:
			withoutCount = part.Client
		default:
			withCount = part.Client
			weight = *part.Samples
			summary.Samples += weight
		}
		weights = append(weights, weight)
	}
	if withCount >= 0 && withoutCount >= 0 {
		return summary, nil, fmt.Errorf("client %d gave a sample count and client %d did not; have every worker write \"samples\" to $FEDSUB_RESULT, or none", withCount, withoutCount)
	}
	if withCount >= 0 && summary.Samples == 0 {
		return summary, nil, errors.New("its samples sum to zero, so there is nothing to average")
	}
	summary.Metrics, summary.NaN = meanMetrics(parts, weights)
	return summary, weights, nil
}

// meanMetrics averages each metric over the clients that report it. means is nil if there is none.
// One client's NaN makes the mean NaN.
func meanMetrics(parts []record.Contribution, weights []int64) (means map[string]float64, nan []string) {
	valuesOf, weightsOf := map[string][]float64{}, map[string][]float64{}
	for i, part := range parts {
		if weights[i] == 0 {
			continue
		}
		nan = append(nan, part.NaN...)
		for name, value := range part.Metrics {
			valuesOf[name] = append(valuesOf[name], value)
			weightsOf[name] = append(weightsOf[name], float64(weights[i]))
		}
	}
	for name, values := range valuesOf {
		mean := stat.Mean(values, weightsOf[name])
		if math.IsInf(mean, 0) || math.IsNaN(mean) || slices.Contains(nan, name) {
			continue
		}
		if means == nil {
			means = map[string]float64{}
		}
		means[name] = mean
	}
	slices.Sort(nan)
	return means, slices.Compact(nan)
}

func describe(r record.RoundRecord, target int) string {
	if r.Round == 0 {
		return "the first model is ready"
	}
	parts := english.Plural(len(r.Clients), "client", "")
	if len(r.Clients) > 0 && r.Clients[0].Late != nil {
		parts = english.Plural(len(r.Clients), "update", "")
	}
	if len(r.Dropped) > 0 {
		parts += fmt.Sprintf(" (and %d too stale)", len(r.Dropped))
	}
	return strings.TrimSpace(fmt.Sprintf("round %d/%d: %s in %.2fs  %s", r.Round, target, parts, r.Seconds, formatMetrics(record.WithNaN(r.Metrics, r.NaN))))
}

func describeScores(r record.RoundRecord) string {
	text := fmt.Sprintf("round %d scored %s", r.Round, formatMetrics(record.WithNaN(r.Metrics, r.NaN)))
	if len(r.Clients) > 0 {
		text += " on " + english.Plural(len(r.Clients), "client", "")
	}
	return text
}

// SecondsTrained adds up the training in the contributions that have any weight.
func SecondsTrained(parts []record.Contribution) (seconds float64) {
	for _, part := range parts {
		if part.Samples == nil || *part.Samples > 0 {
			seconds += part.Training()
		}
	}
	return seconds
}

func formatMetrics(metrics map[string]float64) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(metrics)) {
		parts = append(parts, fmt.Sprintf("%s=%.4g", name, metrics[name]))
	}
	return strings.Join(parts[:min(len(parts), 6)], " ")
}
