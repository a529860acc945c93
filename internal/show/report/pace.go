package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

// pace is how a trainer compares with the others, over the rounds that have closed.
type pace struct {
	updates int
	// last counts the rounds in which its update came after all others, and missed those that
	// selected it and closed without it.
	last, missed int
	// delay is how much longer those rounds' updates took to arrive than without its own.
	delay  time.Duration
	median time.Duration // of one update, transfers included

	took []float32 // seconds
}

func notePace(trainers []*worker, c *record.RoundRecord, owing []int) {
	for _, rank := range owing {
		trainers[rank].pace.missed++
	}
	var slowest *pace
	var end, before time.Time // before is the last update of any other worker
	for _, part := range c.Clients {
		if part.Rank < 0 || part.Rank >= len(trainers) {
			continue
		}
		p := &trainers[part.Rank].pace
		p.took = append(p.took, float32(part.End.Sub(part.Start).Seconds()))
		switch {
		case p == slowest:
			end = latest(end, part.End)
		case part.End.After(end):
			slowest, end, before = p, part.End, end
		default:
			before = latest(before, part.End)
		}
	}
	if !before.IsZero() {
		slowest.last++
		slowest.delay += end.Sub(before)
	}
}

func (p *pace) sum() {
	p.updates, p.median = len(p.took), seconds(float64(median(p.took))).Round(time.Microsecond)
	p.took = nil
}

// median sorts the values. Of two in the middle it takes the lower.
func median[T cmp.Ordered](values []T) (middle T) {
	if len(values) == 0 {
		return middle
	}
	slices.Sort(values)
	return values[(len(values)-1)/2]
}

// stragglers lists the trainers that missed rounds or held them up, worst first, and the median
// time of a typical trainer's update.
func (r *Report) stragglers() (slow []*worker, typical time.Duration) {
	var medians []float64
	for _, w := range r.workers {
		if w.pace.updates > 0 {
			medians = append(medians, w.pace.median.Seconds())
		}
		if w.pace.missed > 0 || w.pace.last > 0 {
			slow = append(slow, w)
		}
	}
	slices.SortStableFunc(slow, func(a, b *worker) int {
		return cmp.Or(cmp.Compare(b.pace.delay, a.pace.delay), cmp.Compare(b.pace.missed, a.pace.missed))
	})
	return slow, seconds(median(medians))
}
