package aggregate

import (
	"math"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/aggregate/weights"
)

// sample is one case of files written by torch, numpy and safetensors. index.json explains the fields.
type sample struct {
	Name, Expect, Expected string
	Workers                []string
	BadWorker              int `json:"bad_worker"`
	Tensors                map[string][2]any
	inputs                 []Input
}

func samples(t testing.TB) []sample {
	var index struct {
		Weights []int64
		Cases   []sample
	}
	readJSON(t, "testdata/samples/index.json", &index)
	if len(index.Cases) != 68 {
		t.Fatalf("the index has %d cases", len(index.Cases))
	}
	for i := range index.Cases {
		s := &index.Cases[i]
		s.Expected = filepath.Join("testdata/samples", s.Expected)
		for k, path := range s.Workers {
			s.inputs = append(s.inputs, Input{Path: filepath.Join("testdata/samples", path), Weight: index.Weights[k]})
		}
	}
	return index.Cases
}

// nearest rounds as the IEEE standard says, without the code under test.
func nearest(x float64, d weights.DType) float64 {
	form, float := map[weights.DType]struct{ digits, least int }{
		weights.F64: {53, -1074}, weights.F32: {24, -149}, weights.F16: {11, -24}, weights.BF16: {8, -133},
		weights.F8E4M3: {4, -9}, weights.F8E5M2: {3, -16},
	}[d]
	if !float {
		return math.RoundToEven(x)
	}
	_, exponent := math.Frexp(x)
	last := max(exponent-form.digits, form.least)
	return math.Ldexp(math.RoundToEven(math.Ldexp(x, -last)), last)
}

func TestSamplesAverageExactly(t *testing.T) {
	for _, s := range samples(t) {
		if s.Expect == "error" {
			continue
		}
		for _, format := range append([]weights.Format{""}, formats...) {
			t.Run(label(s.Name, format), func(t *testing.T) {
				r, _ := run(t, Request{Inputs: s.inputs, Format: format})
				got, want := load(t, r.Output), load(t, s.Expected)
				summaries := must(Inspect(t.Context(), r.Output))
				if len(summaries) != len(s.Tensors) {
					t.Fatalf("got %d tensors, want %d", len(summaries), len(s.Tensors))
				}
				for _, tensor := range summaries {
					name := bare(tensor.Name)
					d := weights.DType(s.Tensors[name][0].(string))
					if format == weights.NPZ && slices.Contains([]weights.DType{weights.BF16, weights.F8E4M3, weights.F8E5M2}, d) {
						d = weights.F32
					}
					if tensor.DType != d || label(tensor.Shape) != label(s.Tensors[name][1]) {
						t.Errorf("got %v, want %v", tensor, s.Tensors[name])
					}
					for i, x := range want[name] {
						want[name][i] = nearest(x, d)
					}
					if diff := cmp.Diff(want[name], got[tensor.Name]); diff != "" {
						t.Errorf("%s: %s", name, diff)
					}
				}
			})
		}
	}
}

func TestSamplesKeepTheFirstModelsFormatAndNames(t *testing.T) {
	for _, s := range samples(t) {
		if s.Expect == "error" {
			continue
		}
		base := must(weights.Open(s.inputs[2].Path))
		r, result := run(t, Request{Inputs: s.inputs, Base: s.inputs[2].Path})
		output := must(weights.Open(r.Output))
		if output.Format() != base.Format() || result.Format != base.Format() {
			t.Errorf("%s: got %s from a base of %s", s.Name, output.Format(), base.Format())
		}
		want, got := base.Tensors(), output.Tensors()
		if base.Format() == weights.Safetensors { // which has no order
			byName := func(a, b weights.Tensor) int { return slices.Compare([]byte(a.Name), []byte(b.Name)) }
			slices.SortFunc(want, byName)
			slices.SortFunc(got, byName)
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s: %s", s.Name, diff)
		}
		ok(t, base.Close())
		ok(t, output.Close())
	}
}

func TestSamplesPassCheck(t *testing.T) {
	for _, s := range samples(t) {
		for i, in := range s.inputs {
			if s.Expect == "error" && i == s.BadWorker {
				continue
			}
			digest, err := Check(t.Context(), in.Path, "")
			if err != nil || !digest.Equal(must(weights.Sum(in.Path))) {
				t.Errorf("%s: digest %v, error %v", in.Path, digest, err)
			}
		}
	}
}

func TestBadSamplesAreRefusedWithTheirCause(t *testing.T) {
	causes := map[string]struct{ tensor, words string }{
		"bad_shape": {"w", "[4 3], but [3 4]"}, "bad_missing": {"b", "missing"}, "bad_extra": {"c", "no such tensor"},
		"bad_nan": {"b", "NaN or infinity"}, "bad_inf": {"b", "NaN or infinity"},
		"bad_st_truncated": {"w", "cut off"}, "bad_pt_truncated": {"", "cut off"},
		"bad_pt_crc": {"w", "CRC"}, "bad_npz_crc": {"w", "CRC"}, "bad_npz_object": {"b", "object array"},
		"bad_sparse": {"w", "sparse"}, "bad_quantized": {"w", "quantized"}, "bad_complex": {"b", "Complex"},
		"bad_whole_module": {"", "whole pickled model"},
	}
	for _, s := range samples(t) {
		if s.Expect != "error" {
			continue
		}
		t.Run(s.Name, func(t *testing.T) {
			cause, good := causes[s.Name], s.inputs[(s.BadWorker+1)%3].Path
			wantFault(t, refuse(t, Request{Inputs: s.inputs}), s.BadWorker, cause.tensor, cause.words)
			for _, name := range Strategies() {
				strategy := must(DefaultStrategy(name))
				for _, strategy.Clip = range []float64{0, 0.1} {
					wantFault(t, refuse(t, Request{Inputs: s.inputs, Base: good, Strategy: strategy}), s.BadWorker, cause.tensor, cause.words)
				}
			}
			_, err := Check(t.Context(), s.inputs[s.BadWorker].Path, good)
			wantFault(t, err, 0, cause.tensor, cause.words)
		})
	}
}
