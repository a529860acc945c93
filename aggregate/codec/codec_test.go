package codec

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/parallel"
	"github.com/fedsub/fedsub/aggregate/weights"
)

// sample is a case of files that torch, numpy and safetensors have written.
type sample struct {
	Name, Expect string
	Workers      []string
	BadWorker    int `json:"bad_worker"`
}

func samples(t testing.TB) []sample {
	const dir = "../testdata/samples"
	var index struct{ Cases []sample }
	check(t, json.Unmarshal(must(os.ReadFile(dir+"/index.json")), &index))
	for _, s := range index.Cases {
		for i := range s.Workers {
			s.Workers[i] = filepath.Join(dir, s.Workers[i])
		}
	}
	return index.Cases
}

func TestEverySampleComesBackByteForByte(t *testing.T) {
	for _, s := range samples(t) {
		for _, base := range []string{"", s.Workers[0]} {
			for _, model := range s.Workers {
				if output, _ := travel(t, Request{Model: model, Base: base}, base); !sameBytes(output, model) {
					t.Errorf("%s came back changed, with the base %q", model, base)
				}
			}
		}
	}
}

// asModel returns a file's values as a round would publish them, in the layout of like if that is set.
func asModel(t testing.TB, path, like string) string {
	request := aggregate.Request{Inputs: []aggregate.Input{{Path: path, Weight: 1}}, Base: like, Output: fresh(t)}
	must(aggregate.Run(t.Context(), request))
	return request.Output
}

func TestEverySampleIsAGoodUpdateWhenQuantized(t *testing.T) {
	for _, s := range samples(t) {
		if s.Expect == "error" {
			continue
		}
		model, update := asModel(t, s.Workers[0], ""), s.Workers[1]
		if _, err := aggregate.Check(t.Context(), update, model); err != nil {
			continue // A sharded index can only be a first model.
		}
		output, _ := travel(t, Request{Model: update, Base: model, Bits: 8, NextResidual: fresh(t)}, model)
		if _, err := aggregate.Check(t.Context(), output, model); err != nil {
			t.Fatalf("%s: %v", s.Name, err)
		}
		got, want, before := loadAll(asModel(t, output, model)), loadAll(asModel(t, update, model)), loadAll(model)
		for _, tensor := range must(aggregate.Inspect(t.Context(), model)) {
			change := largestGap(want[tensor.Name], before[tensor.Name])
			allowed := map[weights.DType]float64{weights.F64: change / 250, weights.F32: change / 250, weights.F16: change / 100, weights.BF16: change / 50}
			if s.Name == "mixed_dtypes" {
				tensor.DType = weights.BF16 // The update's own type limits the precision.
			}
			if gap := largestGap(got[tensor.Name], want[tensor.Name]); gap > allowed[tensor.DType] {
				t.Errorf("%s: %s is off by %g after a change of %g", s.Name, tensor.Name, gap, change)
			}
		}
	}
}

func TestAFaultyUpdateIsNotQuantized(t *testing.T) {
	for _, s := range samples(t) {
		if s.Expect != "error" || s.BadWorker == 0 {
			continue
		}
		r := Request{Model: s.Workers[s.BadWorker], Base: s.Workers[0], Bits: 4, Stream: fresh(t), NextResidual: fresh(t)}
		if _, err := Encode(t.Context(), r); !errors.As(err, new(*aggregate.InputError)) {
			t.Errorf("%s: got %v, want the check's error", s.Name, err)
		}
	}
}

// mixed is a model with something of everything that must stay exact beside its weights.
func mixed(t testing.TB, format weights.Format, d weights.DType, w []float64, step float64) string {
	return save(t, format, tensor("w", d, w), tensor("bn.running_var", weights.F32, []float64{1e-9 * step, 5 * step}),
		tensor("cache", weights.F32, []float64{1e-9 * step, step}), tensor("steps", weights.I64, []float64{1, 1000 * step}),
		tensor("mask", weights.F32, []float64{math.Inf(-1), step / 3}))
}

// Both directions run as they do in a run with one worker, which moves every weight by the same small
// amount in each round. One large change in each block leaves the others far below the scale.
func TestErrorFeedbackLosesNothingForGood(t *testing.T) {
	const rounds, count, small, large = 40, 1000, 0x1p-10, 0x1p-5
	for _, format := range []weights.Format{weights.Safetensors, weights.Torch, weights.NPZ} {
		for _, d := range []weights.DType{weights.F32, weights.F64, weights.F16} {
			first := make([]float64, count)
			model := mixed(t, format, d, first, 0)
			held, residual, buffers := model, "", []string{"cache"}
			for round := 1; round <= rounds; round++ {
				w := load(held, "w")
				for i := range w {
					w[i] += small
					if i%256 == 0 {
						w[i] += large
					}
				}
				update := Request{Model: mixed(t, format, d, w, float64(round)), Base: held, Bits: 4, Buffers: buffers, Residual: residual, NextResidual: fresh(t)}
				model, _ = travel(t, update, model)
				must(aggregate.Check(t.Context(), model, held))
				down := Request{Model: model, Base: held, Bits: 4, Buffers: buffers, Decoded: fresh(t)}
				held, _ = travel(t, down, held)
				residual = update.NextResidual
				if !sameBytes(held, down.Decoded) {
					t.Fatalf("%s, %s: the encoder and the decoder disagree", format, d)
				}
				for _, name := range []string{"bn.running_var", "cache", "steps", "mask"} {
					if got, want := load(held, name), load(update.Model, name); !slices.Equal(got, want) {
						t.Fatalf("%s, %s: %s is %v, want %v", format, d, name, got, want)
					}
				}
			}
			if got := load(held, "w")[1]; math.Abs(got-rounds*small) > large/7 {
				t.Errorf("%s, %s: the small steps add up to %g, want %g", format, d, got, rounds*small)
			}
		}
	}
}

func TestRatios(t *testing.T) {
	const count = 300_000
	before := around(nil, count, 0.02, 1)
	for _, test := range []struct {
		d          weights.DType
		step, want float64
		bits       int
	}{{weights.F32, 2e-3, 1.25, 0}, {weights.BF16, 5e-5, 3, 0}, {weights.F32, 2e-3, 3.9, 8}, {weights.F32, 2e-3, 7.7, 4}, {weights.F32, 0, 1000, 0}} {
		base := save(t, weights.Torch, tensor("w", test.d, before))
		model := save(t, weights.Safetensors, tensor("_orig_mod.w", test.d, around(before, 0, test.step, 2)))
		_, size := travel(t, Request{Model: model, Base: base, Bits: test.bits}, base)
		if ratio := float64(sizeOf(model)) / float64(size); ratio < test.want {
			t.Errorf("%+v: %.2f times fewer bytes", test, ratio)
		}
	}
}

func TestAStreamIsTheSameOnEveryMachine(t *testing.T) {
	defer func() { kernel.Portable, parallel.Pretend = false, 0 }()
	before := around(nil, 3*pieceValues+77, 1, 1)
	for _, d := range []weights.DType{weights.F32, weights.BF16} {
		base, model := mixed(t, weights.Torch, d, before, 1), mixed(t, weights.Torch, d, around(before, 0, 0.1, 2), 2)
		for _, bits := range []int{0, 4, 8} {
			var streams []string
			for _, cores := range []int{1, 5} {
				kernel.Portable, parallel.Pretend = cores == 1, cores
				r := Request{Model: model, Base: base, Bits: bits, Stream: fresh(t)}
				must(Encode(t.Context(), r))
				streams = append(streams, r.Stream)
			}
			if !sameBytes(streams[0], streams[1]) {
				t.Errorf("%s with %d bits depends on the cores or the assembly", d, bits)
			}
		}
	}
}

func folder(t testing.TB, values []float64) string {
	dir := fresh(t)
	check(t, os.MkdirAll(dir+"/tokens", 0o700))
	for shard, name := range []string{"a", "b"} {
		path := fmt.Sprintf("%s/model-%d-of-2.safetensors", dir, shard+1)
		check(t, weights.Write(path, weights.Safetensors, []weights.Array{tensor(name, weights.F32, values)}))
	}
	index := `{"weight_map": {"a": "model-1-of-2.safetensors", "b": "model-2-of-2.safetensors"}}`
	check(t, os.WriteFile(dir+"/model.safetensors.index.json", []byte(index), 0o600))
	check(t, os.WriteFile(dir+"/tokens/list.txt", fmt.Append(nil, around(nil, 5000, 1, 9)), 0o600))
	check(t, os.WriteFile(dir+"/empty", nil, 0o600))
	return dir
}

func TestAFolderTravelsAsItsDifferences(t *testing.T) {
	const count = 10_000
	before := around(nil, count, 1, 1)
	after := around(before, 0, 0.01, 2)
	base, model := folder(t, before), folder(t, after)
	if output, size := travel(t, Request{Model: model, Base: base}, base); !sameBytes(output, model) || size > 2*4*count {
		t.Errorf("it came back changed, or took %d bytes", size)
	}
	r := Request{Model: model, Base: base, Bits: 4, Decoded: fresh(t)}
	output, size := travel(t, r, base)
	if gap := largestGap(load(output, "b"), after); !sameBytes(output, r.Decoded) || size > 2*4*count/7 || gap > 0.01 {
		t.Errorf("quantized, it took %d bytes and is off by %g", size, gap)
	}
}

func TestAWrongBaseGivesNoModel(t *testing.T) {
	values := around(nil, 1000, 1, 1)
	base, model := save(t, weights.Safetensors, tensor("w", weights.F32, values)), save(t, weights.Safetensors, tensor("w", weights.F32, around(values, 0, 1, 2)))
	values[500]++
	for _, bits := range []int{0, 4} {
		r := Request{Model: model, Base: base, Bits: bits, Stream: fresh(t)}
		must(Encode(t.Context(), r))
		for _, wrong := range []string{"", folder(t, values), save(t, weights.Safetensors, tensor("w", weights.F32, values))} {
			d := decoding(t, r.Stream, wrong)
			if err := Decode(t.Context(), d); !errors.Is(err, errOtherBase) || refuseExisting(d.Output) != nil {
				t.Errorf("with %d bits and the base %q: %v", bits, wrong, err)
			}
		}
	}
}

func TestAStoppedEncodingLeavesNothing(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	model := save(t, weights.Safetensors, tensor("w", weights.F32, make([]float64, 4*pieceValues)))
	r := Request{Model: model, Base: model, Bits: 4, Stream: fresh(t), Decoded: fresh(t)}
	if _, err := Encode(ctx, r); !errors.Is(err, context.Canceled) || refuseExisting(r.Stream, r.Decoded) != nil {
		t.Errorf("got %v, or files were left", err)
	}
}
