package aggregate

import (
	"context"
	"math"
	"sync"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
)

// NeedsMeasuring reports whether the updates must be read once before any output can be made, as
// clipping, privacy and krum need. It reads no file.
func (r Request) NeedsMeasuring() bool {
	return !r.isFirstModel() && (r.clip() > 0 || r.Strategy.Name == krum)
}

// clip returns the largest norm of an update's change, or 0 for no limit.
func (r Request) clip() float64 {
	if r.Privacy != nil {
		return r.Privacy.Clip
	}
	return r.Strategy.Clip
}

// measures are what the first pass finds. All are squared L2 norms.
type measures struct {
	changes   [][]float64 // in each block, of each update from the model that it began with
	distances exactSums   // for krum: between each pair of updates
}

// measureAlone is the first pass of a job that is not shared.
func (j *job) measureAlone(ctx context.Context, all blockRange) error {
	j.checksMeasuring = j.Strategy.Name == krum // the second pass reads only the chosen updates
	found, err := j.measureBlocks(ctx, all)
	if err != nil {
		return err
	}
	if j.checksMeasuring {
		for _, in := range j.inputs() {
			if err := in.verify(ctx); err != nil {
				return err
			}
			for _, source := range in.sources {
				source.SkipCRCs()
			}
		}
	}
	j.useMeasures(found)
	return nil
}

func (j *job) measureBlocks(ctx context.Context, blocks blockRange) (measures, error) {
	size := j.size()
	if j.Strategy.Name == krum {
		size = j.sizeForDistances()
	}
	found := measures{changes: make([][]float64, blocks.count())}
	var mu sync.Mutex
	err := j.eachBlock(ctx, size, blocks, func(w *worker, block int) error {
		changes, distances, err := w.measure(block)
		if err != nil {
			return err
		}
		mu.Lock()
		defer mu.Unlock()
		found.changes[block-blocks.first] = changes
		found.distances.add(distances)
		return nil
	})
	return found, err
}

// useMeasures takes those of all blocks, and decides how far each update is clipped, and which krum chooses.
func (j *job) useMeasures(all measures) {
	for i, in := range j.updates {
		var sum float64
		for _, block := range all.changes {
			sum += block[i]
		}
		if norm := math.Sqrt(sum); j.clip() > 0 && norm > j.clip() {
			in.scale = j.clip() / norm
		}
	}
	if j.Strategy.Name == krum {
		j.keepOnly(j.Strategy.chooseByKrum(len(j.updates), all.distances.rounded()))
	}
}

// measure returns the measures of one block.
func (w *worker) measure(block int) (changes, distances []float64, err error) {
	if w.checksMeasuring {
		w.claimTaps(block)
	}
	sums := make([]kernel.Squares, len(w.updates))
	if w.Strategy.Name == krum {
		distances = make([]float64, pairs(len(w.updates)))
	}
	for _, s := range w.output.Segments(block) {
		if !w.roles[s.Tensor].clipped && w.Strategy.Name != krum {
			continue
		}
		if err := w.eachPiece(s, func(p piece) error { return w.measurePiece(p, sums, distances) }); err != nil {
			return nil, nil, err
		}
	}
	changes = make([]float64, len(sums))
	for i := range sums {
		changes[i] = sums[i].Total()
	}
	return changes, distances, w.releaseTaps()
}

func (w *worker) measurePiece(p piece, changes []kernel.Squares, distances []float64) error {
	if err := w.readBases(p, w.checksMeasuring); err != nil {
		return err
	}
	compared := len(distances) > 0 && w.model.tensors[p.tensor].DType.Float()
	for i, in := range w.updates {
		if err := w.readFinite(&w.spare, in, tapIf(w.checksMeasuring, &w.taps[i]), p); err != nil {
			return err
		}
		if w.roles[p.tensor].clipped {
			w.addChange(&changes[i], in, p)
		}
		if compared {
			w.keepChange(i, p)
		}
	}
	if compared {
		w.addDistances(distances, p)
	}
	return nil
}

// addChange adds the squares of the change of the update in the spare slot.
func (w *worker) addChange(sum *kernel.Squares, in *input, p piece) {
	for at := 0; at < p.count; at += w.strip {
		n := min(w.strip, p.count-at)
		sum.AddDifferences(w.spare.widen(w.values[:n], at), w.startOf(in).widen(w.before[:n], at))
	}
}
