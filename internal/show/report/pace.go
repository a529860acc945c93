package report

import (
	"cmp"
	"math"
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

// Some worker is last in every round, so that alone makes no straggler. One is listed if it missed
// a noticeable share of its rounds, or if it held them up for a noticeable share of their time and
// is either slower than the others as a rule, or accounts for much of that time.
const (
	noticeableMisses = 0.05
	noticeableDelay  = 0.1
	largeDelay       = 0.4
	slowerThanOthers = 1.2
	// Below this, a delay is the jitter of starting processes.
	leastDelay = time.Second
)

// stragglers lists the trainers that cost the run something, worst first, and the median time of a
// typical trainer's update.
func (r *Report) stragglers() (slow []*worker, typical time.Duration) {
	var medians []time.Duration
	for _, w := range r.workers {
		if w.pace.updates > 0 {
			medians = append(medians, w.pace.median)
		}
	}
	typical = median(medians)
	roundSeconds := math.SmallestNonzeroFloat64
	for _, c := range r.trained() {
		roundSeconds += c.busy
	}
	missedShare := func(w *worker) float64 { return float64(w.pace.missed) / float64(max(w.pace.missed+w.pace.updates, 1)) }
	delayShare := func(w *worker) float64 { return min(w.pace.delay.Seconds()/roundSeconds, 1) }
	for _, w := range r.workers {
		isSlower := float64(w.pace.median) >= slowerThanOthers*float64(typical)
		holdsUp := delayShare(w) >= largeDelay || (delayShare(w) >= noticeableDelay && isSlower)
		if missedShare(w) >= noticeableMisses || (holdsUp && w.pace.delay >= leastDelay) {
			slow = append(slow, w)
		}
	}
	harm := func(w *worker) float64 { return missedShare(w) + delayShare(w) }
	slices.SortStableFunc(slow, func(a, b *worker) int { return cmp.Compare(harm(b), harm(a)) })
	return slow, typical
}
