package report

import (
	"math"
	"slices"
	"strings"
)

// metricID names one of the workers' metrics, or one of the evaluation's, which may have the same name.
type metricID struct {
	name   string
	scored bool
}

func (m metricID) compare(other metricID) int {
	switch {
	case m.scored == other.scored:
		return strings.Compare(m.name, other.name)
	case m.scored:
		return 1
	}
	return -1
}

// in returns the metric's value in a round, which is NaN if that was not finite.
func (m metricID) in(c *commit) (value float64, found bool) {
	if m.scored {
		return lookUp(c.scores, c.nanScores, m.name)
	}
	return lookUp(c.Metrics, c.NaN, m.name)
}

func lookUp(values map[string]float64, nan []string, name string) (value float64, found bool) {
	if slices.Contains(nan, name) {
		return math.NaN(), true
	}
	value, found = values[name]
	return value, found
}

// The prefixes that keep the names of a table's columns apart.
const (
	scorePrefix = "evaluate."
	clashPrefix = "train."
)

// column names the metric in a table that also has the fixed columns.
func (m metricID) column(fixed []string) string {
	if m.scored {
		return scorePrefix + m.name
	}
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(m.name, prefix) }
	if slices.Contains(fixed, m.name) || hasPrefix(scorePrefix) || hasPrefix(clashPrefix) {
		return clashPrefix + m.name
	}
	return m.name
}

// metrics lists the workers' metrics and then the evaluation's, each by name.
func (r *Report) metrics() (all []metricID) {
	metrics, scores := r.names()
	for _, name := range metrics {
		all = append(all, metricID{name, false})
	}
	for _, name := range scores {
		all = append(all, metricID{name, true})
	}
	return all
}
