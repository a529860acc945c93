package aggregate

import (
	"math"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
)

// setScales measures each update's distance from the base, in a pass of its own.
func (j *job) setScales(eachBlock func(do func(w *worker, block int) error) error) error {
	squares := make([][]float64, j.output.Blocks())
	err := eachBlock(func(w *worker, block int) (err error) {
		squares[block], err = w.measure(block)
		return err
	})
	if err != nil {
		return err
	}
	for i, in := range j.updates {
		var sum float64
		for _, block := range squares {
			sum += block[i]
		}
		if distance := math.Sqrt(sum); distance > j.Strategy.Clip {
			in.scale = j.Strategy.Clip / distance
		}
	}
	return nil
}

// measure returns each update's squared distance from the base within one block.
func (w *worker) measure(block int) ([]float64, error) {
	sums := make([]kernel.Squares, len(w.updates))
	measurePiece := func(p piece) error {
		if err := w.readFinite(&w.baseSlot, w.base, nil, p); err != nil {
			return err
		}
		for i, in := range w.updates {
			if err := w.readFinite(&w.spare, in, nil, p); err != nil {
				return err
			}
			w.besideBase(p, func(values, before []float64, _ int) { sums[i].AddDifferences(values, before) })
		}
		return nil
	}
	for _, s := range w.output.Segments(block) {
		if w.roles[s.Tensor].learned {
			if err := w.eachPiece(s, measurePiece); err != nil {
				return nil, err
			}
		}
	}
	totals := make([]float64, len(sums))
	for i := range sums {
		totals[i] = sums[i].Total()
	}
	return totals, nil
}

// besideBase shows each strip of the spare slot together with the base's.
func (w *worker) besideBase(p piece, visit func(values, before []float64, at int)) {
	for at := 0; at < p.count; at += w.strip {
		n := min(w.strip, p.count-at)
		kernel.Widen(w.values[:n], w.spare.dtype, w.spare.from(at))
		kernel.Widen(w.before[:n], w.baseSlot.dtype, w.baseSlot.from(at))
		visit(w.values[:n], w.before[:n], at)
	}
}

// loadClipped fills a slot with an update that is moved toward the base, as float64.
func (w *worker) loadClipped(s *slot, i int, p piece) error {
	in := w.updates[i]
	if err := w.read(&w.spare, in, &w.taps[i], p); err != nil {
		return err
	}
	w.fit(s, kernel.F64, p, 0)
	finite := true
	w.besideBase(p, func(values, before []float64, at int) {
		for k, x := range before {
			values[k] = x + float64(in.scale*(values[k]-x))
		}
		finite = finite && kernel.Narrow(s.from(at), kernel.F64, values, 1)
	})
	if !finite {
		return w.blame(p)
	}
	return nil
}
