package aggregate

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/aggregate/weights"
)

// rawSafetensors writes a file that weights.Write would not.
func rawSafetensors(t testing.TB, header string, data any) string {
	path := filepath.Join(t.TempDir(), "raw.safetensors")
	start := append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...)
	ok(t, os.WriteFile(path, must(binary.Append(start, binary.LittleEndian, data)), 0o644))
	return path
}

func TestNorms(t *testing.T) {
	model := func(a, b float64) string {
		return save(t, vector("a", weights.F32, a), vector("b", weights.F16, b), vector("n", weights.I64, 1000*a))
	}
	_, result := run(t, Request{Base: model(-2, -8), Inputs: equally(model(2, 3), model(4, 5))})
	if result.Norm != 5 || result.ChangeNorm != 13 {
		t.Errorf("got %v and %v, want 5 and 13", result.Norm, result.ChangeNorm)
	}
	_, result = run(t, Request{Inputs: equally(save(t, vector("w", weights.F64, 1e300)))})
	if result.Norm != math.MaxFloat64 || result.ChangeNorm != 0 {
		t.Errorf("got %v and %v for a huge first model", result.Norm, result.ChangeNorm)
	}
}

func TestIntegersRoundToNearestEven(t *testing.T) {
	for _, d := range []weights.DType{weights.I8, weights.I32, weights.I64} {
		a, b := save(t, vector("n", d, 100, 0, 1, -1, -2, -128)), save(t, vector("n", d, 100, 1, 2, 0, -1, 127))
		for _, name := range []string{fedAvg, median} {
			want(t, average(t, Request{Inputs: equally(a, b), Strategy: Strategy{Name: name}}), values{"n": {100, 0, 2, 0, -2, 0}}, 0)
		}
	}
}

func TestLargeIntegersStayExact(t *testing.T) {
	file := func(numbers ...int64) string {
		return rawSafetensors(t, `{"n":{"dtype":"I64","shape":[3],"data_offsets":[0,24]}}`, numbers)
	}
	inputs := []Input{
		{Path: file(math.MaxInt64, math.MinInt64+1, 1<<60+1), Weight: 1 << 40},
		{Path: file(math.MaxInt64, math.MinInt64+1, 1<<60+9), Weight: 3 << 40},
	}
	for name, last := range map[string]int64{fedAvg: 1<<60 + 7, median: 1<<60 + 5} {
		r, _ := run(t, Request{Inputs: inputs, Strategy: Strategy{Name: name}})
		if data := must(os.ReadFile(r.Output)); !bytes.HasSuffix(data, must(binary.Append(nil, binary.LittleEndian, []int64{math.MaxInt64, math.MinInt64 + 1, last}))) {
			t.Errorf("%s: got % x", name, data[len(data)-24:])
		}
	}
}

func TestOneInputIsConvertedUnchanged(t *testing.T) {
	model := random(1, "w", weights.F64, 100)
	model.Values[0], model.Values[1] = 0.1, math.MaxFloat64
	r, result := run(t, Request{Inputs: []Input{{Path: save(t, model), Weight: 3}}, Strategy: must(DefaultStrategy(fedAdam)), Format: weights.NPZ})
	want(t, load(t, r.Output), values{"w": model.Values}, 0)
	if result.Format != weights.NPZ || result.StateDigest != nil {
		t.Errorf("got %+v", result)
	}
}

func TestZeroWeightTakesNoPart(t *testing.T) {
	inputs := []Input{{Path: "absent"}, {Path: save(t, vector("w", weights.F32, 2)), Weight: 1}, {Path: save(t, vector("w", weights.F32, math.NaN()))}}
	want(t, average(t, Request{Inputs: inputs}), values{"w": {2}}, 0)
	inputs[2].Weight = 1
	wantFault(t, refuse(t, Request{Inputs: inputs}), 2, "w", "NaN")
}

func TestImpossibleRequests(t *testing.T) {
	model := save(t, vector("w", weights.F16, 60000))
	for words, r := range map[string]Request{
		"no inputs":                       {},
		"sum to zero":                     {Inputs: []Input{{Path: model}, {Path: model}}},
		"negative":                        {Inputs: []Input{{Path: model, Weight: -1}}},
		"past 2^53":                       {Inputs: []Input{{Path: model, Weight: 1}, {Path: model, Weight: math.MaxInt64}}},
		"unknown strategy":                {Inputs: equally(model), Strategy: Strategy{Name: "x"}},
		"unknown format":                  {Inputs: equally(model), Format: "onnx"},
		"no tensors":                      {Inputs: equally(save(t))},
		"diloco needs the previous":       {Inputs: equally(model, model), Strategy: must(DefaultStrategy(diLoCo))},
		"clipping needs the previous":     {Inputs: equally(model, model), Strategy: Strategy{Clip: 1}},
		`"w": the result is out of range`: {Inputs: equally(model), Base: save(t, vector("w", weights.F16, 0)), Strategy: must(DefaultStrategy(diLoCo))},
	} {
		if err := refuse(t, r); !strings.Contains(err.Error(), words) {
			t.Errorf("got %q, want %q", err, words)
		}
	}
}

func TestFaultsNameTheirFile(t *testing.T) {
	good, huge := save(t, vector("w", weights.F16, 1)), save(t, vector("w", weights.F32, 1e9))
	wantFault(t, refuse(t, Request{Inputs: equally(good, huge)}), 1, "w", "F16 cannot hold")
	_, err := Check(t.Context(), huge, good)
	wantFault(t, err, 0, "w", "F16 cannot hold")
	wantFault(t, refuse(t, Request{Inputs: equally(good), Base: save(t, vector("w", weights.F16, math.NaN()))}), baseIndex, "w", "NaN")

	absent := filepath.Join(t.TempDir(), "absent")
	_, err = Check(t.Context(), good, absent)
	for index, err := range map[int]error{
		1:          refuse(t, Request{Inputs: []Input{{Path: good, Weight: 1}, {Path: absent, Weight: 1, Digest: &weights.Digest{}}}}),
		baseIndex:  err,
		stateIndex: refuse(t, Request{Inputs: equally(good), Base: good, State: absent, Strategy: must(DefaultStrategy(diLoCo))}),
	} {
		wantFault(t, err, index, "", "no such file")
		if _, system := errors.AsType[*fs.PathError](err); !system || !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("%v hides its cause", err)
		}
	}
}

func TestAnInputIsNeverOverwritten(t *testing.T) {
	model := save(t, vector("w", weights.F32, 1))
	ok(t, os.Link(model, model+".link"))
	if _, err := Run(t.Context(), Request{Inputs: equally(model), Output: model + ".link"}); err == nil || !strings.Contains(err.Error(), "also an input") {
		t.Errorf("got %v", err)
	}
	want(t, load(t, model+".link"), values{"w": {1}}, 0)
}

func limit(t *testing.T, resource int, to uint64) {
	var old syscall.Rlimit
	ok(t, syscall.Getrlimit(resource, &old))
	ok(t, syscall.Setrlimit(resource, &syscall.Rlimit{Cur: to, Max: old.Max}))
	t.Cleanup(func() { ok(t, syscall.Setrlimit(resource, &old)) })
}

func TestAFailedWriteShowsItsCauseAndLeavesNothing(t *testing.T) {
	model := save(t, random(1, "w", weights.F32, 200_000))
	limit(t, syscall.RLIMIT_FSIZE, 1<<20) // room for the model, but not for the state
	err := refuse(t, Request{Inputs: equally(model), Base: model, Strategy: must(DefaultStrategy(fedAdam)), Sync: true})
	if _, blamed := errors.AsType[*InputError](err); blamed || !errors.Is(err, syscall.EFBIG) {
		t.Errorf("got %v", err)
	}
}

func TestCancelling(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	model := save(t, vector("w", weights.F32, 1))
	_, runErr := Run(ctx, staged(t, Request{Inputs: equally(model)}))
	_, checkErr := Check(ctx, model, "")
	for _, err := range []error{runErr, checkErr} {
		if _, blamed := errors.AsType[*InputError](err); blamed || !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	}
}

func TestMoreUpdatesThanOpenFiles(t *testing.T) {
	const n, length = 301, 8000
	var inputs []Input
	dir, array := t.TempDir(), vector("w", weights.F32, make([]float64, length)...)
	for i := range n {
		path := filepath.Join(dir, fmt.Sprint(i))
		array.Values[0], array.Values[length-1] = float64(i*11%n), float64(i*i)
		ok(t, weights.Write(path, formats[i%3], []weights.Array{array}))
		inputs = append(inputs, Input{Path: path, Weight: 1, Digest: new(must(weights.Sum(path)))})
	}
	limit(t, syscall.RLIMIT_NOFILE, 64)
	for name, last := range map[string]float64{fedAvg: 30050, median: 22500} {
		array.Values[0], array.Values[length-1] = 150, last
		want(t, average(t, Request{Inputs: inputs, Strategy: Strategy{Name: name}}), values{"w": array.Values}, 0)
	}
}

func TestNamesMatchThroughWrappers(t *testing.T) {
	model := func(x float64, first, second string) string {
		return save(t, vector(first, weights.F32, x), vector(second, weights.F32, 10*x))
	}
	got := average(t, Request{Inputs: equally(model(1, "module.a.w", "submodule.w"), model(3, "a._orig_mod.w", "_orig_mod.module.submodule.w"))})
	want(t, got, values{"module.a.w": {2}, "submodule.w": {20}}, 0)

	both := model(1, "w", "module.w")
	want(t, average(t, Request{Inputs: equally(both, model(3, "w", "module.w"))}), values{"w": {2}, "module.w": {20}}, 0)
	wantFault(t, refuse(t, Request{Inputs: equally(both, model(3, "module.w", "module.module.w"))}), 1, "module.module.w", "either of two")
}

func TestTiedWeightsMatchAcrossFormats(t *testing.T) {
	kept := rawSafetensors(t, `{"__metadata__":{"head":"embed"},"embed":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}`, float32(1))
	both := saveAs(t, weights.Torch, vector("embed", weights.F32, 3), vector("head", weights.F32, 3))
	want(t, average(t, Request{Inputs: equally(both, kept)}), values{"embed": {2}, "head": {2}}, 0)
	r, _ := run(t, Request{Inputs: equally(kept, both)})
	want(t, load(t, r.Output), values{"embed": {2}}, 0)
	must(Check(t.Context(), both, r.Output)) // the note about the tie is still there
}

func TestCheckRefusesAnIndexAsAnUpdate(t *testing.T) {
	index := "testdata/samples/st_sharded/w1/model.safetensors.index.json"
	_, err := Check(t.Context(), index, index)
	wantFault(t, err, 0, "", "one file")
}
