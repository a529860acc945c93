package closing

import (
	"cmp"
	"math"
	"slices"

	"github.com/fedsub/fedsub/internal/record"
)

// Arrival is a report that waits for a round of async.
type Arrival struct {
	// It is that of the rank's Nth task, which trained the model of round Base.
	Rank, N, Client, Base int
	// Empty means that the client had no samples.
	Empty bool
}

// Choice is what the next round of async makes of the arrivals.
type Choice struct {
	// Used are the updates to average, in order. They fill the buffer if Due is set.
	Used []Arrival
	Due  bool
	// Stale are dropped, and Empty passed over.
	Stale, Empty []Arrival
	// Left counts the updates that wait for later rounds.
	Left int
}

// Choose fills a buffer from the arrivals, beginning with those of the oldest model, which are the
// nearest to being dropped. A rank's own stay in their order, so those that it takes have no gap.
func Choose(arrivals []Arrival, rounds *record.Rounds, buffer, maxStaleness int) (choice Choice) {
	arrivals = slices.Clone(arrivals)
	slices.SortFunc(arrivals, func(a, b Arrival) int {
		return cmp.Or(cmp.Compare(a.Base, b.Base), cmp.Compare(a.N, b.N), cmp.Compare(a.Rank, b.Rank))
	})
	for _, a := range arrivals {
		switch {
		case a.Base > rounds.Committed(): // these rounds are older than the listing
		case choice.Due && !a.Empty:
			choice.Left++
		case choice.Due:
		case a.Empty:
			choice.Empty = append(choice.Empty, a)
		case !MayBeBase(rounds, a.Base, maxStaleness):
			choice.Stale = append(choice.Stale, a)
		default:
			choice.Used = append(choice.Used, a)
			choice.Due = len(choice.Used) == buffer
		}
	}
	return choice
}

// MayBeBase reports that an update of that round's model would still count.
func MayBeBase(rounds *record.Rounds, base, maxStaleness int) bool {
	model := rounds.Model(base)
	return rounds.Committed()-base <= maxStaleness && model != nil && model.File != "" && model.Fingerprint == 0
}

// Dropped is what the journal says of the stale updates.
func (c Choice) Dropped(rounds *record.Rounds) (dropped []record.Dropped) {
	for _, a := range c.Stale {
		dropped = append(dropped, record.Dropped{Client: a.Client, Rank: a.Rank, Staleness: rounds.Committed() - a.Base})
	}
	return dropped
}

// Take notes that the choice's arrivals have been dealt with, so that no later round sees them.
func (c Choice) Take(rounds *record.Rounds) {
	if rounds.Taken == nil {
		rounds.Taken = map[int]record.Taken{}
	}
	note := func(arrivals []Arrival, change func(*record.Taken)) {
		for _, a := range arrivals {
			taken := rounds.Taken[a.Rank]
			taken.UpTo = max(taken.UpTo, a.N)
			change(&taken)
			rounds.Taken[a.Rank] = taken
		}
	}
	note(c.Empty, func(*record.Taken) {})
	note(c.Stale, func(t *record.Taken) { t.Dropped, t.InARow = t.Dropped+1, t.InARow+1 })
	note(c.Used, func(t *record.Taken) { t.InARow = 0 })
}

// Discount turns sample counts into the weights samples/√(1 + staleness). Averaging takes whole
// numbers, so all are scaled by one power of two, which changes no mean.
func Discount(samples []int64, staleness []int) []int64 {
	const totalBits = 50
	total := 0.0
	for _, n := range samples {
		total += float64(n)
	}
	_, bits := math.Frexp(total)
	weights := make([]int64, len(samples))
	for i, n := range samples {
		scaled := math.Ldexp(float64(n), max(totalBits-bits, 0))
		weights[i] = max(int64(math.Round(scaled/math.Sqrt(float64(1+staleness[i])))), 1)
	}
	return weights
}
