package aggregate

import (
	"gonum.org/v1/gonum/floats"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
)

// A rule for combining updates has two parts: one reads a piece, and one returns a strip of it as
// sums and their divisor. The weights stay integers and the division comes last, because weights
// normalized beforehand leave some float32 results one step off the true mean.

// loadMean reads the updates group by group, and sums all groups but the last.
func (w *worker) loadMean(p piece) error {
	for first := 0; ; first += w.slots {
		w.held = w.held[:min(w.slots, len(w.updates)-first)]
		for i := range w.held {
			if err := w.loadUpdate(&w.held[i], first+i, p); err != nil {
				return err
			}
		}
		if first+w.slots >= len(w.updates) {
			return nil
		}
		w.addHeld(w.sums[:p.count], 0, first == 0)
	}
}

func (w *worker) mean(at, n int) (sums []float64, divisor float64) {
	sums = w.values[:n]
	if w.sums != nil {
		sums = w.sums[at : at+n]
	}
	if len(w.held) == 0 { // a private round may have no updates
		clear(sums)
	}
	w.addHeld(sums, at, w.sums == nil)
	return sums, float64(w.total)
}

// addHeld adds the held updates in order, with one call for each run of the same type.
func (w *worker) addHeld(sums []float64, at int, fresh bool) {
	for i := 0; i < len(w.held); fresh = false {
		d := w.held[i].dtype
		w.sources, w.factors = w.sources[:0], w.factors[:0]
		for ; i < len(w.held) && w.held[i].dtype == d; i++ {
			w.sources, w.factors = append(w.sources, w.held[i].from(at)), append(w.factors, w.held[i].weight)
		}
		if fresh {
			kernel.Sum(sums, d, w.sources, w.factors)
		} else {
			kernel.Add(sums, d, w.sources, w.factors)
		}
	}
}

func (w *worker) loadUpdate(s *slot, i int, p piece) error {
	in := w.updates[i]
	s.weight = float64(in.Weight)
	switch {
	case w.clips(in, p.tensor) || w.shifts(in, p.tensor):
		return w.loadMoved(s, i, p)
	case w.Strategy.ranks():
		return w.readFinite(s, in, &w.taps[i], p)
	}
	return w.read(s, in, &w.taps[i], p)
}

func (w *worker) loadAll(p piece) error {
	for i := range w.held {
		if err := w.loadUpdate(&w.held[i], i, p); err != nil {
			return err
		}
	}
	return nil
}

// middle sums, for each value, the updates that are left once both ends are dropped.
func (w *worker) middle(at, n int) (sums []float64, divisor float64) {
	const tableValues = 4096 // fits a level 1 cache
	rows := len(w.held)
	most := min(max(tableValues/rows/kernel.Stride, 1)*kernel.Stride, w.strip)
	if w.table == nil {
		w.table = make([]float64, rows*most)
	}
	drop := w.Strategy.dropped(rows)
	sums = w.values[:n]
	clear(sums) // +0 swallows the signs of zeros, whose order the sort leaves open
	for done := 0; done < n; done += most {
		count := min(most, n-done)
		width := (count + kernel.Stride - 1) / kernel.Stride * kernel.Stride
		for r := range w.held {
			kernel.Widen(w.table[r*width:][:count], w.held[r].dtype, w.held[r].from(at+done))
		}
		w.sorter.Sort(w.table, width)
		for r := drop; r < rows-drop; r++ {
			floats.Add(sums[done:][:count], w.table[r*width:][:count])
		}
	}
	return sums, float64(rows - 2*drop)
}
