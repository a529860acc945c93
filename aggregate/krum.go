package aggregate

import (
	"cmp"
	"fmt"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/parallel"
)

// Krum scores each of n updates by its squared distances to its n - Faulty - 2 nearest others, and takes
// the plain mean of the Select best. Distances are over all floating-point tensors, before clipping.

// MostFaulty returns how many bad updates among so many krum is proven to withstand.
func MostFaulty(updates int) int { return max((updates-3)/2, 0) }

// ValidateFor reports whether the strategy keeps its promise with so many updates. Only krum has one.
// Run does not ask, so that a round with fewer than planned still closes.
func (s Strategy) ValidateFor(updates int) error {
	switch {
	case s.Name != krum:
		return nil
	case updates < 3:
		return fmt.Errorf("krum needs at least 3 updates to compare, got %d; use more, or another strategy", updates)
	case s.Faulty > MostFaulty(updates):
		return fmt.Errorf("krum needs 2 × faulty + 3 updates, so %d allow faulty %d, not %d; lower it, or use more updates", updates, MostFaulty(updates), s.Faulty)
	case s.Select > updates-s.Faulty:
		return fmt.Errorf("select %d would take a bad update, since %d of %d may be; write at most %d", s.Select, s.Faulty, updates, updates-s.Faulty)
	}
	return nil
}

func pairs(n int) int { return n * (n - 1) / 2 }

// pairIndex numbers the pairs of two different updates.
func pairIndex(a, b int) int { return pairs(max(a, b)) + min(a, b) }

// sizeForDistances depends on the cores only in its number of workers. Each strip's sum is rounded
// by itself, so other pieces could give other distances.
func (j *job) sizeForDistances() sizing {
	const longestPiece, strip = 16 << 10, 1024
	n := len(j.updates)
	s := sizing{slots: n, strip: strip}
	s.piece = min(max(rankBytes/2/8/n/kernel.Stride, 1)*kernel.Stride, longestPiece)
	s.slotBytes = 8 * s.piece
	bytes := (n+len(j.oldBases)+2)*s.slotBytes + 8*pairs(n)
	s.workers = max(min(parallel.Cores(), workBytes/bytes), 1)
	return s
}

func (w *worker) changeOf(update int, p piece) []float64 { return w.changes[update*w.piece:][:p.count] }

// keepChange keeps the change of the update in the spare slot, or without a base its values.
func (w *worker) keepChange(update int, p piece) {
	if w.changes == nil {
		w.changes = make([]float64, len(w.updates)*w.piece)
	}
	change := w.spare.widen(w.changeOf(update, p), 0)
	if w.base == nil {
		return
	}
	for at := 0; at < p.count; at += w.strip {
		n := min(w.strip, p.count-at)
		floats.Sub(change[at:at+n], w.startOf(w.updates[update]).widen(w.before[:n], at))
	}
}

func (w *worker) addDistances(distances []float64, p piece) {
	for at := 0; at < p.count; at += w.strip {
		end := min(at+w.strip, p.count)
		for a := range w.updates {
			for b := range a {
				var sum kernel.Squares
				sum.AddDifferences(w.changeOf(a, p)[at:end], w.changeOf(b, p)[at:end])
				distances[pairIndex(a, b)] += sum.Total()
			}
		}
	}
}

// chooseByKrum returns the best of n updates. Of two with one score, the earlier is better.
func (s Strategy) chooseByKrum(n int, distances []float64) []int {
	neighbours := min(max(n-s.Faulty-2, 1), n-1)
	scores, ranking := make([]float64, n), make([]int, n)
	for a := range n {
		var toOthers []float64
		for b := range n {
			if b != a {
				toOthers = append(toOthers, distances[pairIndex(a, b)])
			}
		}
		slices.Sort(toOthers)
		for _, distance := range toOthers[:neighbours] {
			scores[a] += distance
		}
		ranking[a] = a
	}
	slices.SortStableFunc(ranking, func(a, b int) int { return cmp.Compare(scores[a], scores[b]) })
	return ranking[:min(s.Select, n)]
}

// keepOnly gives the chosen updates the same weight, since a bad update may also claim many samples.
func (j *job) keepOnly(chosen []int) {
	var kept []*input
	for i, in := range j.updates {
		in.Weight = 1
		if !slices.Contains(chosen, i) {
			in.Weight = 0
			j.leftOut = append(j.leftOut, in)
		}
		// The template is read in any case, for its infinities.
		if in.Weight > 0 || in == j.template {
			kept = append(kept, in)
		}
	}
	j.updates, j.total = kept, int64(len(chosen))
}
