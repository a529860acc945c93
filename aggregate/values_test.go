package aggregate

import (
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/aggregate/weights"
)

var inf = math.Inf(1)

// eachStrategy gives every strategy, with and without clipping.
func eachStrategy(t *testing.T, test func(t *testing.T, s Strategy)) {
	for _, name := range Strategies() {
		s := must(DefaultStrategy(name))
		for _, s.Clip = range []float64{0, 0.1} {
			t.Run(label(name, s.Clip), func(t *testing.T) { test(t, s) })
		}
	}
}

func TestSharedInfinitiesAreKeptAndChangeNothingElse(t *testing.T) {
	const n = 70_000 // more than one piece
	places := map[int]float64{0: -inf, 2049: inf, n - 1: -inf}
	for _, d := range []weights.DType{weights.F64, weights.F32, weights.F16, weights.BF16} {
		var masked, zeroed []Input
		for i, format := range formats {
			a := random(uint64(i), "w", d, n)
			for at := range places {
				a.Values[at] = 0
			}
			zeroed = append(zeroed, withDigest(saveAs(t, format, a), 1))
			for at, value := range places {
				a.Values[at] = value
			}
			path := saveAs(t, format, a)
			masked = append(masked, Input{Path: path, Weight: 1, Digest: new(must(Check(t.Context(), path, "")))})
			must(Check(t.Context(), path, masked[0].Path))
		}
		same := func(t *testing.T, with, without Request) {
			t.Helper()
			with, result := run(t, with)
			without, plain := run(t, without)
			expected := load(t, without.Output)["w"]
			for at, value := range places {
				expected[at] = value
			}
			if !slices.Equal(load(t, with.Output)["w"], expected) || result.Norm != plain.Norm || result.ChangeNorm != plain.ChangeNorm {
				t.Errorf("%s: the infinities are lost, or have changed other values", d)
			}
		}
		same(t, Request{Inputs: masked[:1]}, Request{Inputs: zeroed[:1]})
		same(t, Request{Inputs: slices.Repeat(masked, 4)}, Request{Inputs: slices.Repeat(zeroed, 4)})
		eachStrategy(t, func(t *testing.T, s Strategy) {
			same(t, Request{Base: masked[0].Path, BaseDigest: masked[0].Digest, Inputs: masked[1:], Strategy: s, MasterWeights: true},
				Request{Base: zeroed[0].Path, Inputs: zeroed[1:], Strategy: s, MasterWeights: true})
		})
	}
}

func TestOtherInfinitiesAreRefused(t *testing.T) {
	model := save(t, vector("w", weights.F32, -inf, 1))
	for _, bad := range [][]float64{{inf, 1}, {math.NaN(), 1}, {-inf, -inf}, {-inf, math.NaN()}} {
		update := save(t, vector("w", weights.F32, bad...))
		_, err := Check(t.Context(), update, model)
		wantFault(t, err, 0, "w", "NaN or infinity")
		wantFault(t, refuse(t, Request{Inputs: equally(model, update)}), 1, "w", "NaN or infinity")
		eachStrategy(t, func(t *testing.T, s Strategy) {
			wantFault(t, refuse(t, Request{Base: model, Inputs: equally(model, update), Strategy: s}), 1, "w", "NaN or infinity")
		})
	}
	finite := save(t, vector("w", weights.F32, 0, 1))
	wantFault(t, refuse(t, Request{Inputs: equally(model, finite)}), 0, "w", "NaN or infinity")
	eachStrategy(t, func(t *testing.T, s Strategy) {
		// No file is blamed, since neither training again nor an older model would help.
		err := refuse(t, Request{Base: model, Inputs: equally(model, finite), Strategy: s})
		if _, blamed := errors.AsType[*InputError](err); blamed || !strings.Contains(err.Error(), `tensor "w": the model has an infinity`) {
			t.Errorf("got %v", err)
		}
	})
}

func TestDamageIsNotTakenForALostInfinity(t *testing.T) {
	masked, finite := withDigest(save(t, vector("w", weights.F32, -inf)), 1), withDigest(save(t, vector("w", weights.F32, 1)), 1)
	err := refuse(t, Request{Base: masked.Path, BaseDigest: finite.Digest, Inputs: []Input{finite}})
	wantFault(t, err, baseIndex, "", ErrDigest.Error())
	err = refuse(t, Request{Base: masked.Path, BaseDigest: masked.Digest, Inputs: []Input{{Path: finite.Path, Weight: 1, Digest: masked.Digest}}})
	wantFault(t, err, 0, "", ErrDigest.Error())
}

func TestMasterWeightsAddUpSmallSteps(t *testing.T) {
	const step, rounds = 1.0 / 8192, 64 // below half of the gap above 1, in both narrow types
	for _, c := range []struct {
		d            weights.DType
		master, kept bool
		want         float64
	}{
		{weights.BF16, false, false, 1},
		{weights.BF16, true, true, 1 + rounds*step},
		{weights.F16, false, false, 1},
		{weights.F16, true, true, 1 + rounds*step},
		{weights.F32, true, false, 1 + rounds*step},
	} {
		t.Run(label(c.d, c.master), func(t *testing.T) {
			r := Request{Base: save(t, vector("w", c.d, 1)), Strategy: Strategy{Name: fedAvgM, LR: step}, MasterWeights: c.master}
			for range rounds {
				r.Inputs = equally(save(t, vector("w", weights.F32, load(t, r.Base)["w"][0]+1)))
				done, result := run(t, r)
				r.Base, r.State, r.StateDigest = done.Output, done.OutputState, result.StateDigest
			}
			want(t, load(t, r.Base), values{"w": {c.want}}, 0)
			state := values{"u/w": {1}}
			if c.kept {
				state["master/w"] = []float64{c.want}
			}
			want(t, load(t, r.State), state, 0)
			if c.d != weights.F32 {
				r.MasterWeights = !c.master
				wantFault(t, refuse(t, r), stateIndex, "master/w", "")
			}
		})
	}
}

func TestUnchanged(t *testing.T) {
	model := []weights.Array{
		random(1, "double", weights.F64, 100), random(2, "half", weights.BF16, 100), vector("running_mean", weights.F32, 1),
		vector("count", weights.I32, 7), vector("seed", weights.I64, 1<<60), vector("mask", weights.F32, -math.MaxFloat32, -inf),
	}
	base := save(t, model...)
	eachStrategy(t, func(t *testing.T, s Strategy) {
		unchanged := func(update string) bool {
			_, result := run(t, Request{Base: base, Inputs: []Input{{Path: update, Weight: 3}, {Path: update, Weight: 7}}, Strategy: s})
			return result.Unchanged
		}
		if !unchanged(saveAs(t, weights.Torch, model...)) {
			t.Error("a copy of the model counts as a change")
		}
		for i, a := range model[:len(model)-1] { // the mask dwarfs each of them
			changed := slices.Clone(model)
			changed[i].Values = slices.Clone(a.Values)
			changed[i].Values[0] /= 2
			if unchanged(save(t, changed...)) {
				t.Errorf("a change of %s went unseen", a.Name)
			}
		}
	})
	if _, result := run(t, Request{Inputs: equally(base, base)}); result.Unchanged {
		t.Error("unchanged without a base")
	}
}

func TestUnchangedIgnoresMomentum(t *testing.T) {
	r := Request{Base: save(t, vector("w", weights.F32, 1)), Inputs: equally(save(t, vector("w", weights.F32, 2))), Strategy: must(DefaultStrategy(diLoCo))}
	first, _ := run(t, r)
	r.Base, r.State, r.Inputs = first.Output, first.OutputState, equally(first.Output)
	if _, result := run(t, r); !result.Unchanged || result.ChangeNorm == 0 {
		t.Errorf("got %+v", result)
	}
}

func TestAModelWithoutValuesIsRefusedWithAdvice(t *testing.T) {
	hollow := []weights.Array{vector("a", weights.F32), vector("b", weights.BF16)}
	paths := []string{saveFolder(t, "", hollow, 1, 1)}
	for _, format := range formats {
		paths = append(paths, saveAs(t, format, hollow...))
	}
	good := save(t, hollow[0], vector("b", weights.BF16, 1))
	run(t, Request{Inputs: equally(good, good)})
	for _, path := range paths {
		wantFault(t, refuse(t, Request{Inputs: equally(path)}), 0, "", "gather the parameters")
		wantFault(t, refuse(t, Request{Inputs: equally(good), Base: path}), baseIndex, "", "gather the parameters")
		wantFault(t, refuse(t, Request{Inputs: equally(good, path)}), 1, "", "gather the parameters")
		for _, like := range []string{"", good} {
			_, err := Check(t.Context(), path, like)
			wantFault(t, err, 0, "", "gather the parameters")
		}
	}
}
