package report

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// Comparison is several runs side by side.
type Comparison struct {
	// runs are ranked by the first of the measures, with the best first.
	runs     []*contender
	settings []string
	measures []measure
}

// contender is a run in a comparison.
type contender struct {
	*Report
	// label tells it from the others in a legend, and place is its place in the order of submission.
	label string
	place int
	// settings and outcomes are in the order of the comparison's settings and measures.
	settings []string
	outcomes []outcome
}

// measure is a metric, or a batch run's progress figure, which has only a last value.
type measure struct {
	metricID
	isProgress    bool
	lowerIsBetter bool
	isBookkeeping bool
}

// outcome is what one run came to in one measure. A value that it lacks is NaN.
type outcome struct {
	reported   bool
	best, last float64
	bestRound  int
	// text is a progress figure that is no number.
	text string
}

// Compare reads runs one after another, and keeps only the rounds and attempts of each.
func Compare(runs []*store.Run) (*Comparison, error) {
	var reports []*Report
	for _, run := range runs {
		r, err := Read(run)
		if err != nil {
			return nil, err
		}
		r.clients, r.events, r.facts.journal = clientCurves{}, nil, nil
		for _, w := range r.workers {
			w.tasks = taskList{}
		}
		reports = append(reports, r)
	}
	return compare(reports...), nil
}

func compare(reports ...*Report) *Comparison {
	reports = slices.SortedFunc(slices.Values(reports), func(a, b *Report) int {
		return cmp.Or(a.Status.Created.Compare(b.Status.Created), strings.Compare(a.Status.ID, b.Status.ID))
	})
	c := &Comparison{measures: measuresOf(reports)}
	var statuses []*view.Status
	for i, r := range reports {
		run := &contender{Report: r, place: i}
		for _, m := range c.measures {
			run.outcomes = append(run.outcomes, m.outcome(r))
		}
		c.runs, statuses = append(c.runs, run), append(statuses, r.Status)
	}
	for _, s := range differingSettings(statuses) {
		c.settings = append(c.settings, s.name)
		for i, run := range c.runs {
			run.settings = append(run.settings, s.values[i])
		}
	}
	c.label()
	c.rank()
	return c
}

func (c *Comparison) rank() {
	if len(c.measures) == 0 {
		return
	}
	slices.SortFunc(c.runs, func(a, b *contender) int {
		return cmp.Or(c.measures[0].order(a.outcomes[0].best, b.outcomes[0].best), a.place-b.place)
	})
}

// RankBy ranks the runs by the measure of that name, such as loss, train.loss or evaluate.loss. An empty name changes nothing.
func (c *Comparison) RankBy(name string) error {
	if name == "" {
		return nil
	}
	place := slices.IndexFunc(c.measures, func(m measure) bool { return m.fullName() == name })
	if place < 0 { // of two with one name, the evaluation's comes first
		place = slices.IndexFunc(c.measures, func(m measure) bool { return m.name == name || m.key() == name })
	}
	if place < 0 {
		return fmt.Errorf("none of these runs has reported %q; they have %s", name, cmp.Or(strings.Join(c.measureKeys(), ", "), "no metrics"))
	}
	c.measures = moveToFront(c.measures, place)
	for _, run := range c.runs {
		run.outcomes = moveToFront(run.outcomes, place)
	}
	c.rank()
	return nil
}

func moveToFront[T any](items []T, place int) []T {
	return slices.Concat(items[place:place+1], items[:place], items[place+1:])
}

func (c *Comparison) measureKeys() (keys []string) {
	for _, m := range c.measures {
		keys = append(keys, m.key())
	}
	return keys
}

// FileStem names a file for the comparison, after the run that was submitted first.
func (c *Comparison) FileStem() string {
	first := slices.MinFunc(c.runs, func(a, b *contender) int { return a.place - b.place })
	return first.Status.ID + "-compared"
}

// measuresOf lists what any of the runs reported, with the one that decides first.
func measuresOf(reports []*Report) (measures []measure) {
	// specOf has the spec of the first run to report each one.
	specOf := map[measure]*spec.Spec{}
	for _, r := range slices.Backward(reports) {
		for _, m := range r.metrics() {
			specOf[measure{metricID: m}] = &r.Status.Spec
		}
		for name := range r.Status.Summary().Progress {
			specOf[measure{metricID: metricID{name: name}, isProgress: true}] = &r.Status.Spec
		}
	}
	var names, scores []string
	for m := range specOf {
		names = append(names, m.name)
		if m.scored {
			scores = append(scores, m.name)
		}
	}
	first := &reports[0].Status.Spec
	order := append([]string{view.Decisive(first, names, scores)}, view.ByImportance(first, names, scores)...)
	measures = slices.SortedFunc(maps.Keys(specOf), func(a, b measure) int {
		return cmp.Or(slices.Index(order, a.name)-slices.Index(order, b.name), strings.Compare(a.source(), b.source()))
	})
	for i, m := range measures {
		measures[i].lowerIsBetter = view.LowerIsBetter(specOf[m], m.name)
		measures[i].isBookkeeping = view.IsBookkeeping(specOf[m], m.name)
	}
	return measures
}

// fullName tells a measure from any other of the same name.
func (m measure) fullName() string {
	if m.scored || m.isProgress {
		return m.key()
	}
	return clashPrefix + m.name
}

// hasNamesake reports that another of the measures has the name of m.
func (c *Comparison) hasNamesake(m measure) bool {
	return slices.ContainsFunc(c.measures, func(other measure) bool { return other.name == m.name && other != m })
}

// source says who gave the measure. Of two with one name, the evaluation's sorts first.
func (m measure) source() string {
	switch {
	case m.scored:
		return "evaluation"
	case m.isProgress:
		return "progress"
	}
	return "training"
}

// order puts the better value first, and NaN last.
func (m measure) order(a, b float64) int {
	if m.lowerIsBetter {
		a, b = -a, -b
	}
	return cmp.Compare(b, a) // this takes NaN for less than any number
}

// outcome leaves out the rounds that were given up.
func (m measure) outcome(r *Report) outcome {
	o := outcome{best: math.NaN(), last: math.NaN()}
	if m.isProgress {
		switch value := r.Status.Summary().Progress[m.name].(type) {
		case float64:
			o.reported, o.best, o.last = true, value, value
		case string:
			o.reported, o.text = true, value
		}
		return o
	}
	for _, c := range r.rounds {
		value, found := m.in(c)
		if !found || c.superseded || c.Round == 0 {
			continue
		}
		o.reported, o.last = true, value
		if m.order(value, o.best) < 0 {
			o.best, o.bestRound = value, c.Round
		}
	}
	return o
}

// label names the runs by their settings, or else by their names or ids, whichever first tells all apart.
func (c *Comparison) label() {
	const longest = 48
	bySettings := func(run *contender) string {
		var parts []string
		for i, name := range c.settings {
			parts = append(parts, lastPart(name)+"="+run.settings[i])
		}
		return strings.Join(parts, " ")
	}
	byName := func(run *contender) string { return run.Status.Name }
	byID := func(run *contender) string { return run.Status.ID }
	for _, way := range []func(*contender) string{bySettings, byName, byID} {
		good := map[string]bool{}
		for _, run := range c.runs {
			run.label = brief(way(run))
			if run.label != "" && utf8.RuneCountInString(run.label) <= longest {
				good[run.label] = true
			}
		}
		if len(good) == len(c.runs) {
			return
		}
	}
}

// metrics lists the measures that rounds have.
func (c *Comparison) metrics() (metrics []metricID) {
	for _, m := range c.measures {
		if !m.isProgress {
			metrics = append(metrics, m.metricID)
		}
	}
	return metrics
}
