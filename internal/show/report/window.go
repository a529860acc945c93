package report

import (
	"cmp"
	"slices"
	"time"
)

// window is a part of the timeline.
type window struct{ from, to time.Duration }

func (r *Report) whole() window { return window{0, max(r.offset(r.Until), time.Millisecond)} }

// within returns the spans that reach into the window.
func (v window) within(spans []span) []span {
	first, _ := slices.BinarySearchFunc(spans, v.from+1, func(s span, t time.Duration) int { return cmp.Compare(s.to, t) })
	end, _ := slices.BinarySearchFunc(spans, v.to, func(s span, t time.Duration) int { return cmp.Compare(s.from, t) })
	return spans[first:max(first, end)]
}

// step is the length of each of n equal parts that cover the window.
func (v window) step(n int) time.Duration {
	return (v.to - v.from + time.Duration(n) - 1) / time.Duration(n)
}

// condense sums spans over n equal parts of the window, for when they are too many to show.
func (v window) condense(spans []span, n int) []totals {
	parts, step := make([]totals, n), v.step(n)
	for _, s := range v.within(spans) {
		for at, end := max(s.from, v.from), min(s.to, v.to); at < end; {
			i := (at - v.from) / step
			next := min(end, v.from+(i+1)*step)
			parts[i][s.activity] += next - at
			at = next
		}
	}
	return parts
}
