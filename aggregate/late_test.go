package aggregate

import (
	"errors"
	"math"
	"testing"

	"github.com/fedsub/fedsub/aggregate/weights"
)

func lateInput(path, base string, weight int64) Input {
	in := withDigest(path, weight)
	in.Base, in.BaseDigest = base, withDigest(base, 0).Digest
	return in
}

// Small whole numbers keep every sum exact, so a late update must give the bytes of one that was moved by hand.
func TestALateUpdateCountsAsItsChange(t *testing.T) {
	model := func(format weights.Format, w, mean, count float64) string {
		return saveAs(t, format, vector("w", weights.F32, w, -2*w, math.Inf(-1)), vector("h", weights.BF16, 3*w),
			vector("bn.running_mean", weights.F32, mean), vector("bn.num_batches_tracked", weights.I64, count))
	}
	base, old, older := model(weights.Safetensors, 10, 5, 30), model(weights.Torch, 7, 4, 20), model(weights.NPZ, 1, 1, 10)
	fresh := withDigest(model(weights.Torch, 11, 6, 40), 2)
	late := []Input{
		lateInput(model(weights.Torch, 9, 8, 30), old, 3), fresh,
		lateInput(model(weights.NPZ, -4, 2, 20), older, 1), lateInput(model(weights.Torch, 7, 3, 31), old, 4),
	}
	late[1].Base = base
	moved := []Input{
		withDigest(model(weights.Torch, 12, 9, 30), 3), fresh,
		withDigest(model(weights.NPZ, 5, 6, 20), 1), withDigest(model(weights.Torch, 10, 4, 31), 4),
	}
	eachStrategy(t, func(t *testing.T, s Strategy) {
		_, got := run(t, Request{Base: base, Inputs: late, Strategy: s, Step: 1})
		_, expected := run(t, Request{Base: base, Inputs: moved, Strategy: s, Step: 1})
		if !got.Digest.Equal(expected.Digest) || got.ChangeNorm != expected.ChangeNorm {
			t.Errorf("got %v, want %v", got, expected)
		}
	})
}

func TestALateUpdateNeverMakesAVarianceNegative(t *testing.T) {
	model := func(values ...float64) string { return save(t, vector("bn.running_var", weights.F32, values...)) }
	got := average(t, Request{Base: model(0.25, 2), Inputs: []Input{lateInput(model(0.5, 0.5), model(1, 1), 1)}})
	want(t, got, values{"bn.running_var": {0.5, 1.5}}, 0)
}

func TestAnOldBasesFaultIsNotTheUpdates(t *testing.T) {
	model := func(x float64) string { return save(t, vector("w", weights.F32, x)) }
	stale := lateInput(model(2), model(1), 1)
	flipBit(t, stale.Base, stale.BaseDigest.Size-1)
	for name, c := range map[string]struct {
		in     Input
		ofBase bool
	}{
		"a damaged base":   {stale, true},
		"a missing base":   {Input{Path: model(2), Weight: 1, Base: "/nowhere"}, true},
		"NaN in the base":  {lateInput(model(2), model(math.NaN()), 1), true},
		"another shape":    {lateInput(model(2), save(t, vector("w", weights.F32, 1, 2)), 1), true},
		"NaN in an update": {lateInput(model(math.NaN()), model(1), 1), false},
	} {
		err := refuse(t, Request{Base: model(0), Inputs: append(equally(model(3)), c.in)})
		path := c.in.Path
		if c.ofBase {
			path = c.in.Base
		}
		if fault, is := errors.AsType[*InputError](err); !is || fault.Index != 1 || fault.OfBase != c.ofBase || fault.Path != path {
			t.Errorf("%s: got %#v", name, err)
		}
	}
	if err := refuse(t, Request{Inputs: []Input{stale}}); err.Error() != "a late update needs the previous model as a base" {
		t.Error(err)
	}
}
