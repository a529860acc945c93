package aggregate

import (
	"context"
	"math"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
)

// NeedsMeasuring reports whether the updates must be read once before any output can be made, as
// clipping needs. It reads no file.
func (r Request) NeedsMeasuring() bool { return r.Strategy.Clip > 0 && r.Base != "" }

// measureBlocks returns the measures of each block.
func (j *job) measureBlocks(ctx context.Context, blocks blockRange) ([][]float64, error) {
	measures := make([][]float64, blocks.count())
	err := j.eachBlock(ctx, blocks, func(w *worker, block int) (err error) {
		if !j.checksMeasuring {
			measures[block-blocks.first], err = w.measure(block)
			return err
		}
		w.claimTaps(block)
		measures[block-blocks.first], err = w.measure(block)
		if err != nil {
			return err
		}
		return w.releaseTaps()
	})
	return measures, err
}

// useMeasures takes those of all blocks, and decides how far each update is clipped.
func (j *job) useMeasures(measures [][]float64) {
	for i, in := range j.updates {
		var sum float64
		for _, block := range measures {
			sum += block[i]
		}
		if distance := math.Sqrt(sum); distance > j.Strategy.Clip {
			in.scale = j.Strategy.Clip / distance
		}
	}
}

// measure returns each update's squared distance, within one block, from the model that it began with.
func (w *worker) measure(block int) ([]float64, error) {
	sums := make([]kernel.Squares, len(w.updates))
	measurePiece := func(p piece) error {
		if err := w.readBases(p, w.checksMeasuring); err != nil {
			return err
		}
		for i, in := range w.updates {
			if err := w.readFinite(&w.spare, in, tapIf(w.checksMeasuring, &w.taps[i]), p); err != nil {
				return err
			}
			for at := 0; at < p.count; at += w.strip {
				n := min(w.strip, p.count-at)
				sums[i].AddDifferences(w.spare.widen(w.values[:n], at), w.startOf(in).widen(w.before[:n], at))
			}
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
