package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/show/view"
)

const (
	maxCharts = 24  // of metrics, and again of scores
	maxPoints = 200 // on a line; more rounds are averaged in equal parts
	maxDots   = 60

	// The plot's edges, in a picture of 360 by 170.
	plotLeft, plotRight, plotTop, plotBottom = 52.0, 346.0, 8.0, 148.0
)

// chart is one figure by round, ready to draw.
type chart struct {
	Title, Note, Last string
	Line, Band        string // SVG paths
	Dots              []dot
	X, Y              []tick
}

type dot struct {
	X, Y, Label string
	Superseded  bool
}

type tick struct{ At, Label string }

// point is a value with the range around it.
type point struct{ round, value, low, high float64 }

// figure picks a point from a round, if it has one.
type figure func(*commit) (point, bool)

func single(pick func(*commit) float64) figure {
	return func(c *commit) (point, bool) {
		value := pick(c)
		return point{float64(c.Round), value, value, value}, true
	}
}

func metric(name string) figure {
	return func(c *commit) (point, bool) {
		if slices.Contains(c.NaN, name) {
			return point{value: math.NaN()}, true
		}
		value, ok := c.Metrics[name]
		p := point{float64(c.Round), value, value, value}
		for _, own := range c.ranges {
			if own.name == name {
				p.low, p.high = min(p.low, own.low), max(p.high, own.high)
			}
		}
		return p, ok
	}
}

func score(name string) figure {
	return func(c *commit) (point, bool) {
		if slices.Contains(c.nanScores, name) {
			return point{value: math.NaN()}, true
		}
		value, ok := c.scores[name]
		return point{float64(c.Round), value, value, value}, ok
	}
}

// charts also counts the metrics that it has no room for.
func (r *Report) charts() (charts []chart, omitted int) {
	rounds := r.trained()
	if len(rounds) == 0 {
		return nil, 0
	}
	metrics, scores := r.names()
	for _, name := range scores[:min(len(scores), maxCharts)] {
		charts = append(charts, plot(name, "evaluation", rounds, score(name)))
	}
	for _, name := range metrics[:min(len(metrics), maxCharts)] {
		charts = append(charts, plot(name, "weighted mean, and range of clients", rounds, metric(name)))
	}
	return append(charts,
		plot("Model norm", "L2", rounds, single(func(c *commit) float64 { return c.Norm })),
		plot("Change norm", "L2 of the round's step", rounds, single(func(c *commit) float64 { return c.ChangeNorm })),
		plot("Round time", "seconds from the first task's start", rounds, single(func(c *commit) float64 { return c.busy })),
		plot("Updates", "clients that reported", rounds, single(func(c *commit) float64 { return float64(c.updates) })),
	), max(len(scores)-maxCharts, 0) + max(len(metrics)-maxCharts, 0)
}

func plot(title, note string, rounds []*commit, pick figure) chart {
	var line, givenUp []point
	c := chart{Title: title, Note: note}
	for _, round := range rounds {
		p, ok := pick(round)
		if ok && !round.superseded {
			c.Last = view.Number(p.value)
		}
		switch {
		case !ok || math.IsNaN(p.value):
		case round.superseded:
			givenUp = append(givenUp, p)
		default:
			line = append(line, p)
		}
	}
	if len(line)+len(givenUp) == 0 {
		return c
	}
	x := newScale(1, float64(slices.MaxFunc(rounds, func(a, b *commit) int { return cmp.Compare(a.Round, b.Round) }).Round), plotLeft, plotRight)
	line, givenUp = thin(line), givenUp[max(len(givenUp)-maxDots, 0):]
	low, high := math.Inf(1), math.Inf(-1)
	least := 1.0 // whole numbers get whole ticks
	for _, p := range slices.Concat(line, givenUp) {
		low, high = min(low, p.low), max(high, p.high)
		if p.low != math.Trunc(p.low) || p.high != math.Trunc(p.high) {
			least = 0
		}
	}
	y := newScale(low, high, plotBottom, plotTop)
	c.X, c.Y = x.ticks(1), y.ticks(least)

	var middle, upper, lower []string
	for _, p := range line {
		at := x.place(p.round) + " "
		middle, upper, lower = append(middle, at+y.place(p.value)), append(upper, at+y.place(p.high)), append(lower, at+y.place(p.low))
	}
	if len(line) > 1 {
		c.Line = "M" + strings.Join(middle, " ")
	}
	if !slices.Equal(upper, lower) {
		slices.Reverse(lower)
		c.Band = "M" + strings.Join(append(upper, lower...), " ") + "Z"
	}
	mark := func(points []point, superseded bool) {
		for _, p := range points {
			c.Dots = append(c.Dots, dot{x.place(p.round), y.place(p.value), fmt.Sprintf("round %.0f: %s", p.round, view.Number(p.value)), superseded})
		}
	}
	mark(givenUp, true)
	if len(line) <= maxDots {
		mark(line, false)
	}
	return c
}

// thin averages neighbours and keeps their extremes, so that a spike still shows in the band.
func thin(points []point) (thinned []point) {
	if len(points) <= maxPoints {
		return points
	}
	for part := range slices.Chunk(points, (len(points)+maxPoints-1)/maxPoints) {
		mean, n := point{low: part[0].low, high: part[0].high}, float64(len(part))
		for _, p := range part {
			mean = point{mean.round + p.round/n, mean.value + p.value/n, min(mean.low, p.low), max(mean.high, p.high)}
		}
		thinned = append(thinned, mean)
	}
	return thinned
}

// scale maps values onto a picture.
type scale struct{ low, high, from, to float64 }

// newScale gives a constant some room, and keeps a diverged loss from overflowing the arithmetic.
func newScale(low, high, from, to float64) scale {
	const huge, tiny = 1e300, 1e-300
	low, high = min(max(low, -huge), huge), min(max(high, -huge), huge)
	if size := max(math.Abs(low), math.Abs(high)); high-low <= max(size*1e-9, tiny) {
		room := size / 2
		if size <= tiny || size == 1 {
			room = 1
		}
		low, high = low-room, high+room
	}
	return scale{low, high, from, to}
}

func (s scale) place(value float64) string {
	share := min(max((value-s.low)/(s.high-s.low), 0), 1)
	return coordinate(s.from + share*(s.to-s.from))
}

// ticks are up to six round values, no closer than least.
func (s scale) ticks(least float64) (ticks []tick) {
	rough := (s.high - s.low) / 5
	unit := math.Pow(10, math.Floor(math.Log10(rough)))
	step := 10 * unit
	for _, multiple := range []float64{5, 2, 1} {
		if multiple*unit >= rough {
			step = multiple * unit
		}
	}
	step = max(step, least)
	for i := math.Ceil(s.low / step); i*step <= s.high+step/1e6; i++ {
		value := i*step + 0 // which turns minus zero into zero
		label := strconv.FormatFloat(value, 'g', 7, 64)
		if len(label) > 8 {
			label = strconv.FormatFloat(value, 'g', 3, 64)
		}
		ticks = append(ticks, tick{s.place(value), label})
	}
	return ticks
}

func coordinate(value float64) string {
	return strconv.FormatFloat(math.Round(value*10)/10, 'f', -1, 64)
}
