package aggregate

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// The output is cut into blocks, which workers take in turn; a block into segments, each within one
// tensor and one window; a segment into pieces, which are read; and a piece into strips.

// worker is one goroutine's buffers.
type worker struct {
	*job
	sizing
	ctx context.Context

	taps    []tensorfile.Tap // of the updates
	baseTap tensorfile.Tap
	oldTaps []tensorfile.Tap // of the old bases
	window  []byte

	held     []slot // the updates that were read last
	baseSlot slot
	oldSlots []slot // of the old bases
	spare    slot
	fitted   int       // how many slots have memory
	sums     []float64 // a piece's running sums, where updates come in several groups
	values   []float64 // a strip of the result
	before   []float64 // a strip of the base
	began    []float64 // a strip of an old base
	table    []float64 // for ranking: a row for each update
	wides    []wide    // for 64-bit integers: the sums of a piece
	moments  [2]moment
	master   moment
	// infinities are those of the template in the present piece.
	infinities []infinity

	noise   *rand.Rand // of the present block, with privacy
	changes []float64  // for krum: a row for each update

	sources [][]byte // arguments for the kernel
	factors []float64
}

// slot holds one piece of one input.
type slot struct {
	dtype  kernel.DType
	data   []byte
	weight float64
	memory []byte // that data lies in
}

// piece is a run of one tensor's values.
type piece struct {
	tensor int
	first  int64
	count  int
}

// norms are sums of squares: of the result, and of its change.
type norms struct {
	model, change float64
	pulled        bool // the updates, combined, differ from the base
}

func (n *norms) add(other norms) {
	n.model, n.change, n.pulled = n.model+other.model, n.change+other.change, n.pulled || other.pulled
}

// squares are the norms of one segment, as they are being summed. pull is the change before any optimizer.
type squares struct {
	model, change, pull kernel.Squares
	integersDiffer      bool
}

// roundingShare is what a mean of equal float64 values may differ from them by, against their size.
const roundingShare = 1e-14

// norms judges a segment's change by its own size, so that a mask of huge values hides no change elsewhere.
func (s *squares) norms() norms {
	model := s.model.Total()
	return norms{model, s.change.Total(), s.integersDiffer || root(s.pull.Total()) > roundingShare*root(model)}
}

// root is always finite. Only F64 values can overflow a sum of squares, and JSON has no infinity.
func root(sum float64) float64 { return min(math.Sqrt(sum), math.MaxFloat64) }

var errOverflow = errors.New("the result is out of range")

func newWorker(ctx context.Context, j *job, s sizing) *worker {
	w := &worker{
		job: j, sizing: s, ctx: ctx,
		taps:   make([]tensorfile.Tap, len(j.updates)),
		window: make([]byte, s.window),
		held:   make([]slot, s.slots),
		values: make([]float64, s.strip),
		before: make([]float64, s.strip),
	}
	if len(j.oldBases) > 0 {
		w.oldTaps = make([]tensorfile.Tap, len(j.oldBases))
		w.oldSlots = make([]slot, len(j.oldBases))
		w.began = make([]float64, s.strip)
	}
	if len(j.updates) > s.slots {
		w.sums = make([]float64, s.piece)
	}
	return w
}

// fit sizes a slot for a piece. Its memory is allocated on first use.
func (w *worker) fit(s *slot, d kernel.DType, p piece, skew int) {
	if s.memory == nil {
		// Slots that all began at a page would compete for the same few lines of the level 1 cache.
		stagger := w.fitted % groupSlots * 7 * tensorfile.CacheLine
		s.memory = make([]byte, stagger+w.slotBytes+tensorfile.CacheLine)[stagger:]
		w.fitted++
	}
	s.dtype, s.data = d, s.memory[skew:][:p.count*d.Size()]
}

// from returns the slot's bytes from a value on.
func (s *slot) from(at int) []byte { return s.data[at*s.dtype.Size():] }

// read fills a slot, and checks the file on the way if tap is not nil.
func (w *worker) read(s *slot, in *input, tap *tensorfile.Tap, p piece) (err error) {
	place := &in.places[p.tensor]
	w.fit(s, place.DType, p, place.Skew(p.first))
	if tap != nil {
		err = tap.Read(place, s.data, p.first)
	} else {
		err = place.Read(s.data, p.first)
	}
	if err != nil {
		return in.tensorFault(p.tensor, err)
	}
	return w.hideInfinities(s, in, p)
}

// readFinite is read for values that do not all reach the result, where a NaN would show.
func (w *worker) readFinite(s *slot, in *input, tap *tensorfile.Tap, p piece) error {
	if err := w.read(s, in, tap, p); err != nil {
		return err
	}
	if in != w.template && kernel.NonFinite(s.dtype, s.data) > 0 { // read has looked at the template
		return in.tensorFault(p.tensor, errNonFinite)
	}
	return nil
}

func (w *worker) eachPiece(s tensorfile.Segment, do func(p piece) error) error {
	most := int64(min(w.piece, w.slotBytes/w.roles[s.Tensor].width))
	for done := int64(0); done < s.Count; done += most {
		if err := w.ctx.Err(); err != nil {
			return err
		}
		if err := do(piece{s.Tensor, s.First + done, int(min(most, s.Count-done))}); err != nil {
			return err
		}
	}
	return nil
}

func (w *worker) eachTap(do func(in *input, tap *tensorfile.Tap) error) error {
	for i, in := range w.updates {
		if err := do(in, &w.taps[i]); err != nil {
			return in.fault(err)
		}
	}
	for i, in := range w.oldBases {
		if err := do(in, &w.oldTaps[i]); err != nil {
			return in.fault(err)
		}
	}
	if w.base != nil {
		if err := do(w.base, &w.baseTap); err != nil {
			return w.base.fault(err)
		}
	}
	return nil
}

// claimTaps has each tap hash the block of its input that lines up best with a block of the output.
func (w *worker) claimTaps(block int) {
	if middle, ok := w.output.Middle(block); ok {
		_ = w.eachTap(func(in *input, tap *tensorfile.Tap) error {
			tap.Claim(&in.places[middle.Tensor], middle.First)
			return nil
		})
	}
}

func (w *worker) releaseTaps() error {
	return w.eachTap(func(_ *input, tap *tensorfile.Tap) error { return tap.Release() })
}

// readBases reads a piece of the base and of each old base. If tapped, it checks their files on the way.
func (w *worker) readBases(p piece, tapped bool) error {
	if w.base == nil {
		return nil
	}
	if err := w.readFinite(&w.baseSlot, w.base, tapIf(tapped, &w.baseTap), p); err != nil {
		return err
	}
	for i, in := range w.oldBases {
		if err := w.readFinite(&w.oldSlots[i], in, tapIf(tapped, &w.oldTaps[i]), p); err != nil {
			return err
		}
	}
	return nil
}

func tapIf(tapped bool, tap *tensorfile.Tap) *tensorfile.Tap {
	if tapped {
		return tap
	}
	return nil
}

func (w *worker) makeBlock(block int) (total norms, err error) {
	w.claimTaps(block)
	if w.Privacy != nil {
		w.noise = w.noiseOf(block)
	}
	err = w.output.WriteBlock(block, w.window, func(s tensorfile.Segment, data []byte) error {
		var sums squares
		width := int64(w.model.tensors[s.Tensor].DType.Size())
		err := w.eachPiece(s, func(p piece) error { return w.makePiece(data[(p.first-s.First)*width:], p, &sums) })
		if !w.optimizes(s.Tensor) {
			sums.pull = sums.change
		}
		total.add(sums.norms())
		return err
	})
	if err != nil {
		return total, err
	}
	return total, w.releaseTaps()
}

func (w *worker) optimizes(tensor int) bool { return w.optimizer != nil && w.roles[tensor].learned }

func (w *worker) makePiece(data []byte, p piece, sums *squares) error {
	if err := w.readBases(p, true); err != nil {
		return err
	}
	if w.Privacy != nil && !w.model.tensors[p.tensor].DType.Float() {
		return w.keepBase(data, p)
	}
	if w.roles[p.tensor].exact {
		err := w.combineIntegers(data, p)
		sums.integersDiffer = sums.integersDiffer || w.base != nil && !bytes.HasPrefix(data, w.baseSlot.data)
		return err
	}
	load, combine := w.loadMean, w.mean
	if w.Strategy.ranks() {
		load, combine = w.loadAll, w.middle
	}
	if err := load(p); err != nil {
		return err
	}
	optimize := w.optimizes(p.tensor)
	if optimize {
		if err := w.loadState(p); err != nil {
			return err
		}
	}
	d := w.model.tensors[p.tensor].DType
	for at := 0; at < p.count; at += w.strip {
		n := min(w.strip, p.count-at)
		values, divisor := combine(at, n)
		before := w.before[:n]
		if w.base != nil {
			kernel.Widen(before, w.baseSlot.dtype, w.baseSlot.from(at))
		}
		if w.Privacy != nil {
			divisor = w.addNoise(values, before, w.roles[p.tensor].variance)
		}
		if optimize {
			if !w.step(values, divisor, before, at, w.roles[p.tensor].master, &sums.pull) {
				return w.blame(p)
			}
			divisor = 1
		}
		if !kernel.Narrow(data[at*d.Size():], d, values, divisor) {
			return w.blame(p)
		}
		if d.Float() {
			sums.model.Add(values)
			if w.base != nil {
				sums.change.AddDifferences(values, before)
			}
		} else if w.base != nil && !slices.Equal(values, before) {
			sums.integersDiffer = true
		}
	}
	if optimize {
		if err := w.saveState(p); err != nil {
			return err
		}
	}
	return w.restoreInfinities(data, p)
}

// blame finds out why a piece's result cannot be stored. NaN and infinity carry through a sum, so
// checking the result checks every update, and only a failure costs a second look.
func (w *worker) blame(p piece) error {
	t := &w.model.tensors[p.tensor]
	var tooLarge error
	for _, in := range w.updates {
		if err := w.readFinite(&w.spare, in, nil, p); err != nil {
			return err
		}
		if err := checkRange(t.DType, w.spare.dtype, w.spare.data); err != nil && tooLarge == nil {
			tooLarge = in.tensorFault(p.tensor, err)
		}
	}
	if tooLarge != nil {
		return tooLarge
	}
	return fmt.Errorf("tensor %.200q: %w for %s, though every input is in range; lower the learning rate, or use a wider dtype", t.Name, errOverflow, t.DType)
}
