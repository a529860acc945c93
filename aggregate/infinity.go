package aggregate

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// An infinity that the template and every update have in the same place, as in a causal mask, is a
// constant of the model. It is read as zero, so that the arithmetic need not know, and put back at the end.

// infinity is one such value in a piece.
type infinity struct {
	at    int
	value float64
}

// errInfinityGone is not an update's fault, since training it again would give the same.
var errInfinityGone = errors.New("the model has an infinity where an update has a number, and they have no average; " +
	"give the tensor a finite value in the first model, or leave it out")

// findInfinities appends those of a run of values to found. It reports false if there is a NaN.
func findInfinities(found []infinity, d kernel.DType, data []byte) ([]infinity, bool) {
	if kernel.NonFinite(d, data) == 0 {
		return found, true
	}
	var strip [stripValues]float64
	for first, count := 0, len(data)/d.Size(); first < count; first += stripValues {
		values := strip[:min(stripValues, count-first)]
		kernel.Widen(values, d, data[first*d.Size():])
		for i, value := range values {
			if math.IsNaN(value) {
				return found, false
			}
			if math.IsInf(value, 0) {
				found = append(found, infinity{first + i, value})
			}
		}
	}
	return found, true
}

// hideInfinities zeroes the template's infinities in a piece that has just been read. The template is
// always read first. Any other value that is not finite stays, and is refused later.
func (w *worker) hideInfinities(s *slot, in *input, p piece) error {
	if in == w.state {
		return nil
	}
	if in == w.template {
		var sound bool
		w.infinities, sound = findInfinities(w.infinities[:0], s.dtype, s.data)
		if !sound {
			return in.tensorFault(p.tensor, errNonFinite)
		}
	}
	for _, constant := range w.infinities {
		bytes := s.from(constant.at)[:s.dtype.Size()]
		var value [1]float64
		kernel.Widen(value[:], s.dtype, bytes)
		switch finite := !math.IsNaN(value[0]) && !math.IsInf(value[0], 0); {
		case value[0] == constant.value:
			clear(bytes)
		case finite && w.base == nil:
			return w.template.tensorFault(p.tensor, errNonFinite)
		case finite:
			return fmt.Errorf("tensor %.200q: %w", w.model.tensors[p.tensor].Name, errInfinityGone)
		default:
			return in.tensorFault(p.tensor, errNonFinite)
		}
	}
	return nil
}

// restoreInfinities puts the template's infinities into a piece of the result.
func (w *worker) restoreInfinities(data []byte, p piece) error {
	d := w.model.tensors[p.tensor].DType
	for _, constant := range w.infinities {
		if !kernel.Put(data[constant.at*d.Size():], d, constant.value) {
			return w.template.tensorFault(p.tensor, errNonFinite)
		}
	}
	return nil
}

// hasOnlyInfinitiesOf reports that all of a tensor's values are finite, but for infinities that like has
// in the same places. Without like, any infinity will do.
func hasOnlyInfinitiesOf(ctx context.Context, t, like *tensorfile.Tensor) (bool, error) {
	const pieceValues = 64 << 10
	own, err := readable(ctx, t)
	if err != nil {
		return false, err
	}
	if like == nil {
		like = t
	}
	theirs, err := readable(ctx, like)
	if err != nil {
		return false, err
	}
	var found []infinity
	data, likeData := make([]byte, 8*pieceValues), make([]byte, 8*pieceValues)
	for first := int64(0); first < t.Len(); first += pieceValues {
		count := int(min(pieceValues, t.Len()-first))
		data, likeData := data[:count*own.DType.Size()], likeData[:count*theirs.DType.Size()]
		if err := errors.Join(ctx.Err(), own.Read(data, first), theirs.Read(likeData, first)); err != nil {
			return false, err
		}
		var sound bool
		found, sound = findInfinities(found[:0], own.DType, data)
		if !sound || !allIn(found, theirs.DType, likeData) {
			return false, nil
		}
	}
	return true, nil
}

func allIn(infinities []infinity, d kernel.DType, data []byte) bool {
	var value [1]float64
	for _, constant := range infinities {
		kernel.Widen(value[:], d, data[constant.at*d.Size():])
		if value[0] != constant.value {
			return false
		}
	}
	return true
}

func readable(ctx context.Context, t *tensorfile.Tensor) (tensorfile.Place, error) {
	place := t.Place
	if place.Deflated() {
		err := place.Expand(ctx)
		return place, err
	}
	return place, nil
}
