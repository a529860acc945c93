package round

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

// summarize weighs a round's updates, which are in client order, and averages their metrics.
func summarize(round int, updates []Update) (record.RoundRecord, []int64, error) {
	summary := record.RoundRecord{Round: round}
	shares := make([]int64, len(updates))
	counted, uncounted := -1, -1
	for i, u := range updates {
		summary.Clients = append(summary.Clients, u.Contribution)
		switch {
		case round == 0:
			shares[i] = 1
		case u.Samples == nil:
			shares[i], uncounted = 1, u.Client
		case *u.Samples > 0:
			shares[i], counted = *u.Samples, u.Client
			summary.Samples += *u.Samples
		default:
			counted = u.Client
		}
	}
	if counted >= 0 && uncounted >= 0 {
		return summary, nil, fmt.Errorf("client %d gave a sample count and client %d did not; have every worker write \"samples\" to $FEDSUB_RESULT, or none", counted, uncounted)
	}
	if counted >= 0 && summary.Samples == 0 {
		return summary, nil, errors.New("its samples sum to zero, so there is nothing to average")
	}
	values, weights := map[string][]float64{}, map[string][]float64{}
	for i, u := range updates {
		for name, value := range u.Metrics {
			if shares[i] > 0 {
				values[name], weights[name] = append(values[name], value), append(weights[name], float64(shares[i]))
			}
		}
	}
	for name := range values {
		if mean := stat.Mean(values[name], weights[name]); !math.IsInf(mean, 0) && !math.IsNaN(mean) {
			if summary.Metrics == nil {
				summary.Metrics = map[string]float64{}
			}
			summary.Metrics[name] = mean
		}
	}
	return summary, shares, nil
}

func describe(r record.RoundRecord, target int) string {
	if r.Round == 0 {
		return "the first model is ready"
	}
	return strings.TrimSpace(fmt.Sprintf("round %d/%d: %s in %.2fs  %s", r.Round, target, english.Plural(len(r.Clients), "client", ""), r.Seconds, formatMetrics(r.Metrics)))
}

func formatMetrics(metrics map[string]float64) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(metrics)) {
		parts = append(parts, fmt.Sprintf("%s=%.4g", name, metrics[name]))
	}
	return strings.Join(parts[:min(len(parts), 6)], " ")
}

// agreedBuffers returns the buffers that most of the workers name. Buffers are not clipped, so one
// worker's word is not enough, however many clients it has trained.
func agreedBuffers(updates []Update) (agreed []string) {
	voted, votes := map[int]bool{}, map[string]int{}
	for _, u := range updates {
		if !voted[u.Rank] {
			voted[u.Rank] = true
			for _, name := range slices.Compact(slices.Sorted(slices.Values(u.Buffers))) {
				votes[name]++
			}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(votes)) {
		if 2*votes[name] > len(voted) {
			agreed = append(agreed, name)
		}
	}
	return agreed
}

var globSyntax = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// literalGlobs turns tensor names into patterns that match only themselves.
func literalGlobs(names []string) []string {
	var globs []string
	for _, name := range names {
		globs = append(globs, globSyntax.Replace(name))
	}
	return globs
}
