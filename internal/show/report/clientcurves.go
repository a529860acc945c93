package report

import (
	"cmp"
	"maps"
	"slices"

	"github.com/fedsub/fedsub/internal/record"
)

const (
	// maxClientValues bounds the clients' own values on a page, at about 12 bytes each.
	maxClientValues = 100_000
	// maxClientColumns bounds the columns that clients get in the CSV of rounds. Spreadsheets end at 16,384.
	maxClientColumns = 10_000
)

// clientCurves holds each client's own metrics for the page. Where they are too many, it holds
// those of every second record, or of every fourth, and so on.
type clientCurves struct {
	training, evaluation clientSamples
	// columns are the metrics that each client has ever given, unless tooManyColumns is set.
	columns        map[clientColumn]bool
	tooManyColumns bool
	// texts has the names of the metrics that are no numbers.
	texts map[string]bool
}

type clientColumn struct {
	client int
	metric metricID
}

// clientSamples holds every stride-th of the records that it is given.
type clientSamples struct {
	kept           []clientSample
	stride         int
	given, numbers int
}

type clientSample struct {
	commit *commit
	values []clientValue
}

type clientValue struct {
	client int
	name   string
	value  float64
}

func (curves *clientCurves) add(c *commit, scored bool, parts []record.Contribution) {
	if len(parts) == 0 || c.Round == 0 {
		return
	}
	curves.noteColumns(scored, parts)
	curves.noteTexts(parts)
	if scored {
		curves.evaluation.add(c, parts)
	} else {
		curves.training.add(c, parts)
	}
}

func (curves *clientCurves) noteTexts(parts []record.Contribution) {
	if curves.texts == nil {
		curves.texts = map[string]bool{}
	}
	for _, part := range parts {
		for name := range part.Texts {
			curves.texts[name] = true
		}
	}
}

func (curves *clientCurves) noteColumns(scored bool, parts []record.Contribution) {
	if curves.tooManyColumns {
		return
	}
	if curves.columns == nil {
		curves.columns = map[clientColumn]bool{}
	}
	for _, part := range parts {
		for name := range part.Metrics {
			curves.columns[clientColumn{part.Client, metricID{name, scored}}] = true
		}
		for _, name := range part.NaN {
			curves.columns[clientColumn{part.Client, metricID{name, scored}}] = true
		}
	}
	if len(curves.columns) > maxClientColumns {
		curves.columns, curves.tooManyColumns = nil, true
	}
}

// sortedColumns keeps the clients of one metric together, with training before evaluation.
func (curves *clientCurves) sortedColumns() []clientColumn {
	return slices.SortedFunc(maps.Keys(curves.columns), func(a, b clientColumn) int {
		return cmp.Or(a.metric.compare(b.metric), cmp.Compare(a.client, b.client))
	})
}

func (s *clientSamples) add(c *commit, parts []record.Contribution) {
	s.stride = max(s.stride, 1)
	due := s.given%s.stride == 0
	s.given++
	if !due {
		return
	}
	sample := clientSample{commit: c}
	for _, part := range parts {
		for name, value := range part.Metrics {
			sample.values = append(sample.values, clientValue{part.Client, name, value})
		}
	}
	s.kept = append(s.kept, sample)
	s.numbers += len(sample.values)
	for s.numbers > maxClientValues && len(s.kept) > 1 {
		s.halve()
	}
}

func (s *clientSamples) halve() {
	var kept []clientSample
	s.numbers = 0
	for i := 0; i < len(s.kept); i += 2 {
		kept = append(kept, s.kept[i])
		s.numbers += len(s.kept[i].values)
	}
	s.kept = kept
	s.stride *= 2
}
