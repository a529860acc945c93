package aggregate

import (
	"slices"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
)

// An update is moved before a strategy sees it if it is clipped, or if it is late. Either way it
// counts as the base plus a share of its change from the model that it began with.

// findOldBases lists, once each, the models that late updates began with.
func (j *job) findOldBases() {
	for _, in := range j.updates {
		in.late = in.Base != "" && in.Base != j.Base
		if !in.late {
			continue
		}
		in.oldBase = slices.IndexFunc(j.oldBases, func(old *input) bool { return old.Path == in.Base })
		if in.oldBase < 0 {
			in.oldBase = len(j.oldBases)
			j.oldBases = append(j.oldBases, &input{Input: Input{Path: in.Base}, index: in.index, isOldBase: true})
		}
		if old := j.oldBases[in.oldBase]; old.Digest == nil {
			old.Digest = in.BaseDigest
		}
	}
}

func (j *job) clips(in *input, tensor int) bool { return in.scale < 1 && j.roles[tensor].clipped }

func (j *job) shifts(in *input, tensor int) bool { return in.late && j.roles[tensor].shifted }

// startOf returns the slot that holds the model that an update began with.
func (w *worker) startOf(in *input) *slot {
	if in.late {
		return &w.oldSlots[in.oldBase]
	}
	return &w.baseSlot
}

// widen fills values from the slot, from a position on, and returns them.
func (s *slot) widen(values []float64, at int) []float64 {
	kernel.Widen(values, s.dtype, s.from(at))
	return values
}

// loadMoved fills a slot with a moved update, as float64.
func (w *worker) loadMoved(s *slot, i int, p piece) error {
	in := w.updates[i]
	if err := w.read(&w.spare, in, &w.taps[i], p); err != nil {
		return err
	}
	w.fit(s, kernel.F64, p, 0)
	scale := 1.0
	if w.clips(in, p.tensor) {
		scale = in.scale
	}
	staysPositive := in.late && w.roles[p.tensor].variance
	for at := 0; at < p.count; at += w.strip {
		n := min(w.strip, p.count-at)
		values, before := w.spare.widen(w.values[:n], at), w.baseSlot.widen(w.before[:n], at)
		began := before
		if in.late {
			began = w.startOf(in).widen(w.began[:n], at)
		}
		for k, x := range before {
			moved := x + float64(scale*(values[k]-began[k]))
			if !staysPositive || moved >= 0 {
				values[k] = moved
			}
		}
		if !kernel.Narrow(s.from(at), kernel.F64, values, 1) {
			return w.blame(p)
		}
	}
	return nil
}
