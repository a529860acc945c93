package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/show/view"
)

const (
	maxPoints = 200 // on a line; more rounds are averaged in equal parts
	maxDots   = 60

	// The plot's edges, in a picture of 360 by 170.
	plotLeft, plotRight, plotTop, plotBottom = 52.0, 346.0, 8.0, 148.0
)

// chartSection is a page's charts.
type chartSection struct {
	Curves curveSet
	Charts []chart
	// OmittedCharts counts the metrics that have none.
	OmittedCharts int
}

func newChartSection(set curveSet, omitted int) chartSection {
	section := chartSection{Curves: set, OmittedCharts: omitted}
	for _, c := range set.Curves {
		section.Charts = append(section.Charts, plot(c, set.Axes))
	}
	return section
}

// chart is a curve by round, drawn for a reader without scripts.
type chart struct {
	ID, Title, Note string
	Lines           []drawnLine
	X, Y            []tick
}

type drawnLine struct {
	Name, Last string
	Style      int
	GivenUp    bool
	Path, Band string // SVG paths
	Dots       []dot
}

type dot struct{ X, Y, Label string }

type tick struct{ At, Label string }

// point is a value with the range around it.
type point struct{ round, value, low, high float64 }

// points returns few enough of a line's values to draw, without those that are NaN.
func (l line) points(rounds numbers) (points []point) {
	for i, value := range l.Values {
		p := point{rounds[l.At[i]], value, value, value}
		if l.Low != nil {
			p.low, p.high = min(l.Low[i], value), max(l.High[i], value)
		}
		if !math.IsNaN(value) {
			points = append(points, p)
		}
	}
	if l.Kind == givenUpLine {
		return points[max(len(points)-maxDots, 0):]
	}
	return thin(points)
}

func plot(c curve, runs []axes) chart {
	lines := slices.DeleteFunc(slices.Clone(c.Lines), func(l line) bool { return l.Kind == clientLine })
	var pointsOf [][]point
	lastRound := 1.0
	for _, l := range lines {
		rounds := runs[l.Axes].Round
		pointsOf, lastRound = append(pointsOf, l.points(rounds)), max(lastRound, slices.Max(rounds))
	}
	drawn := chart{ID: c.ID, Title: c.title, Note: c.note}
	x := newScale(1, max(lastRound, 2), plotLeft, plotRight)
	var y scale
	if all := slices.Concat(pointsOf...); len(all) > 0 {
		var leastStep float64
		y, leastStep = valueScale(all, c.FromZero)
		drawn.X, drawn.Y = x.ticks(1), y.ticks(leastStep)
	}
	for i, l := range lines {
		drawn.Lines = append(drawn.Lines, drawLine(l, pointsOf[i], x, y))
	}
	return drawn
}

// leastRange is the share of its size that a y axis spans at least, so that a nearly constant
// series looks constant. web/scale.js has the same rule.
const leastRange = 0.02

// valueScale also returns the least step between ticks, since whole numbers get whole ticks.
func valueScale(points []point, fromZero bool) (y scale, leastStep float64) {
	low, high := math.Inf(1), math.Inf(-1)
	leastStep = 1
	for _, p := range points {
		low, high = min(low, p.low), max(high, p.high)
		if p.low != math.Trunc(p.low) || p.high != math.Trunc(p.high) {
			leastStep = 0
		}
	}
	if fromZero {
		low = min(low, 0)
	}
	if least := leastRange * max(math.Abs(low), math.Abs(high)); high > low && high-low < least {
		middle := low/2 + high/2
		low, high = middle-least/2, middle+least/2
	}
	return newScale(low, high, plotBottom, plotTop), leastStep
}

func drawLine(l line, points []point, x, y scale) drawnLine {
	drawn := drawnLine{Name: l.Name, Style: l.Style, GivenUp: l.Kind == givenUpLine}
	if len(l.Values) > 0 {
		drawn.Last = view.Number(l.Values[len(l.Values)-1])
	}
	var middle, upper, lower []string
	for _, p := range points {
		at := x.place(p.round) + " "
		middle, upper, lower = append(middle, at+y.place(p.value)), append(upper, at+y.place(p.high)), append(lower, at+y.place(p.low))
		if len(points) <= maxDots {
			drawn.Dots = append(drawn.Dots, dot{x.place(p.round), y.place(p.value), fmt.Sprintf("round %.0f: %s", p.round, exact(p.value))})
		}
	}
	if drawn.GivenUp || len(points) < 2 {
		return drawn
	}
	drawn.Path = "M" + strings.Join(middle, " ")
	if !slices.Equal(upper, lower) {
		slices.Reverse(lower)
		drawn.Band = "M" + strings.Join(append(upper, lower...), " ") + "Z"
	}
	return drawn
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
