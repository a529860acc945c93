package report

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/spec"
)

// curveSet is all that a page's charts show. The page draws it once for readers without scripts,
// and carries it whole for web/chart.js, which draws it again with every round in reach.
type curveSet struct {
	// Axes has one entry for each run.
	Axes   []axes  `json:"axes"`
	Curves []curve `json:"curves"`
}

// axes places each of a run's trained rounds, given up or not, on each x axis.
type axes struct {
	Round    numbers `json:"round"`
	Seconds  numbers `json:"seconds"`
	Cost     numbers `json:"cost"`
	GPUHours numbers `json:"gpuHours"`
}

// curve is the content of one chart.
type curve struct {
	ID    string `json:"id"`
	title string
	note  string
	// FromZero is for amounts, whose small changes should look small.
	FromZero bool   `json:"fromZero"`
	Lines    []line `json:"lines"`
}

// The kinds of line.
const (
	runLine     = "run"
	clientLine  = "client"
	givenUpLine = "givenUp"
)

type line struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
	// Run is the id of the line's run, and Axes is its place in curveSet.Axes. Style picks a colour and dashes.
	Run   string `json:"run"`
	Axes  int    `json:"axes"`
	Style int    `json:"style"`
	// At has the place in its axes of each value. Low and High span the clients, if there are any.
	At     places  `json:"steps"`
	Values numbers `json:"values"`
	Low    numbers `json:"low,omitempty"`
	High   numbers `json:"high,omitempty"`
}

// numbers are exact in JSON, where NaN is null.
type numbers []float64

func (values numbers) MarshalJSON() ([]byte, error) {
	text := []byte{'['}
	for i, value := range values {
		if i > 0 {
			text = append(text, ',')
		}
		if math.IsNaN(value) || math.IsInf(value, 0) {
			text = append(text, "null"...)
		} else {
			text = strconv.AppendFloat(text, value, 'g', -1, 64)
		}
	}
	return append(text, ']'), nil
}

// places are written as the steps between them, which compress to almost nothing.
type places []int

func (p places) MarshalJSON() ([]byte, error) {
	steps, last := make([]int, len(p)), 0
	for i, place := range p {
		steps[i], last = place-last, place
	}
	return json.Marshal(steps)
}

// Packed returns the set as compressed JSON in base64, which needs no escaping in a page.
func (set curveSet) Packed() (string, error) {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	if err := json.NewEncoder(compressor).Encode(set); err != nil {
		return "", err
	}
	err := compressor.Close()
	return base64.RawURLEncoding.EncodeToString(packed.Bytes()), err
}

// HasCost reports whether cost can be an x axis, and HasGPUHours does the same for GPU-hours.
func (set curveSet) HasCost() bool {
	return slices.ContainsFunc(set.Axes, func(a axes) bool { return endsAboveZero(a.Cost) })
}

func (set curveSet) HasGPUHours() bool {
	return slices.ContainsFunc(set.Axes, func(a axes) bool { return endsAboveZero(a.GPUHours) })
}

func endsAboveZero(values numbers) bool { return len(values) > 0 && values[len(values)-1] > 0 }

// HasClients reports whether any chart has a client's own line.
func (set curveSet) HasClients() bool {
	return slices.ContainsFunc(set.Curves, func(c curve) bool {
		return slices.ContainsFunc(c.Lines, func(l line) bool { return l.Kind == clientLine })
	})
}

// figure is something that each round may have a value of.
type figure struct {
	title, note string
	fromZero    bool
	in          func(*commit) (value float64, found bool)
}

// newCurve gives the chart an id that stays while the run goes on, whatever text its title has.
func (f figure) newCurve() curve {
	return curve{ID: fmt.Sprintf("chart-%x", xxh3.HashString(f.title+"\n"+f.note)), title: f.title, note: f.note, FromZero: f.fromZero}
}

// line takes the rounds that stand, or else those that were given up.
func (f figure) line(rounds []*commit, givenUp bool) (l line) {
	for i, c := range rounds {
		if value, found := f.in(c); found && c.superseded == givenUp {
			l.At, l.Values = append(l.At, i), append(l.Values, value)
		}
	}
	return l
}

func (m metricID) figure() figure {
	if m.scored {
		return figure{title: m.name, note: "evaluation", in: m.in}
	}
	return figure{title: m.name, note: "weighted mean of the clients", in: m.in}
}

// These are what fedsub itself measures of each round.
var (
	modelNorm  = figure{title: "Model norm", note: "L2", in: func(c *commit) (float64, bool) { return c.Norm, true }}
	changeNorm = figure{title: "Change norm", note: "L2 of the round's step", in: func(c *commit) (float64, bool) { return c.ChangeNorm, true }}
	roundTime  = figure{
		title: "Round time", note: "seconds from the first task's start", fromZero: true,
		in: func(c *commit) (float64, bool) { return c.busy, true },
	}
	updateCount = figure{
		title: "Updates", note: "clients that reported", fromZero: true,
		in: func(c *commit) (float64, bool) { return float64(c.updates), true },
	}
)

// maxCharts bounds the charts of the workers' metrics, and again those of the evaluation's.
const maxCharts = 24

// charted picks the metrics that get a chart, with the evaluation's first, and counts the others.
func charted(s *spec.Spec, metrics, scores []string) (picked []metricID, omitted int) {
	for _, name := range view.ByImportance(s, scores, scores)[:min(len(scores), maxCharts)] {
		picked = append(picked, metricID{name, true})
	}
	for _, name := range view.ByImportance(s, metrics, nil)[:min(len(metrics), maxCharts)] {
		picked = append(picked, metricID{name, false})
	}
	return picked, len(metrics) + len(scores) - len(picked)
}

// curves returns a run's charts, and the number of metrics that a page has no room for.
func (r *Report) curves() (set curveSet, omitted int) {
	rounds := r.trained()
	if len(rounds) == 0 {
		return set, 0
	}
	set.Axes = []axes{r.axes(rounds)}
	metrics, scores := r.names()
	picked, omitted := charted(&r.Status.Spec, metrics, scores)
	for _, m := range picked {
		c := ownCurve(m.figure(), rounds)
		c.Lines[0].addRanges(m, rounds)
		c.Lines = append(c.Lines, r.clients.lines(m, rounds)...)
		set.Curves = append(set.Curves, c)
	}
	for _, f := range []figure{modelNorm, changeNorm, roundTime, updateCount} {
		set.Curves = append(set.Curves, ownCurve(f, rounds))
	}
	return set, omitted
}

// ownCurve is a chart of one run. Its first line has the rounds that stand.
func ownCurve(f figure, rounds []*commit) curve {
	c := f.newCurve()
	standing, givenUp := f.line(rounds, false), f.line(rounds, true)
	standing.Kind = runLine
	givenUp.Kind, givenUp.Name = givenUpLine, "given up"
	c.Lines = []line{standing}
	if len(givenUp.At) > 0 {
		c.Lines = append(c.Lines, givenUp)
	}
	return c
}

// addRanges gives a line the span of its clients, unless they all agree in every round.
func (l *line) addRanges(m metricID, rounds []*commit) {
	for i, place := range l.At {
		ranges := rounds[place].ranges
		if m.scored {
			ranges = rounds[place].scoreRanges
		}
		own := valueRange{low: l.Values[i], high: l.Values[i]}
		if found := slices.IndexFunc(ranges, func(r valueRange) bool { return r.name == m.name }); found >= 0 {
			own = ranges[found]
		}
		l.Low, l.High = append(l.Low, sixDigits(own.low)), append(l.High, sixDigits(own.high))
	}
	if slices.CompareFunc(l.Low, l.High, cmp.Compare[float64]) == 0 {
		l.Low, l.High = nil, nil
	}
}

// sixDigits rounds a number that is only drawn, so that it takes less room.
func sixDigits(value float64) float64 {
	rounded, err := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 6, 64), 64)
	if err != nil {
		return value // rounding took it past the largest number
	}
	return rounded
}

// lines returns a line for each client that gave the metric in a round that stands.
func (curves *clientCurves) lines(m metricID, rounds []*commit) (lines []line) {
	samples := curves.training
	if m.scored {
		samples = curves.evaluation
	}
	valuesOf := map[*commit][]clientValue{}
	for _, sample := range samples.kept {
		valuesOf[sample.commit] = sample.values
	}
	byClient := map[int]*line{}
	for place, c := range rounds {
		for _, own := range valuesOf[c] {
			if own.name != m.name || c.superseded {
				continue
			}
			if byClient[own.client] == nil {
				byClient[own.client] = &line{Kind: clientLine, Name: fmt.Sprint("client ", own.client), Style: (own.client + 1) % lineColours}
			}
			l := byClient[own.client]
			l.At, l.Values = append(l.At, place), append(l.Values, own.value)
		}
	}
	for _, client := range slices.Sorted(maps.Keys(byClient)) {
		lines = append(lines, *byClient[client])
	}
	return lines
}
