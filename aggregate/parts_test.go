package aggregate

import (
	"archive/zip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/aggregate/internal/parallel"
	"github.com/fedsub/fedsub/aggregate/weights"
)

func throughJSON(t testing.TB, result PartResult) (decoded PartResult) {
	ok(t, json.Unmarshal(must(json.Marshal(result)), &decoded))
	return decoded
}

func measureParts(t testing.TB, r Request, of int) (measured []PartResult) {
	t.Helper()
	for index := 0; index < of && r.NeedsMeasuring(); index++ {
		result, err := MeasurePart(t.Context(), r, Part{index, of})
		ok(t, err)
		measured = append(measured, throughJSON(t, result))
	}
	return measured
}

// share takes a step in parts, the last first, and returns the first error.
func share(t testing.TB, r Request, most int) (Result, error) {
	of, err := PrepareParts(t.Context(), r, most)
	if err != nil {
		return Result{}, err
	}
	measured := measureParts(t, r, of)
	var done []PartResult
	for index := of - 1; index >= 0; index-- {
		result, err := RunPart(t.Context(), r, Part{index, of}, measured)
		if err != nil {
			return Result{}, err
		}
		done = append(done, result)
	}
	return FinishParts(t.Context(), r, measured, done)
}

// dyingContext is cancelled once it has been asked so many times.
type dyingContext struct {
	context.Context
	mu   sync.Mutex
	left int
}

func (c *dyingContext) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.left--
	if c.left < 0 {
		return context.Canceled
	}
	return nil
}

// drawModels returns a function that saves one model's tensors with new values, in any format and order.
func drawModels(t *testing.T, r *rand.Rand) func(format weights.Format) string {
	types := []weights.DType{weights.F32, weights.BF16, weights.F16, weights.F64, weights.I64, weights.I8}
	shapes := []weights.Array{random(r.Uint64(), "wide", weights.F64, 550_000+r.IntN(600_000))}
	for i := range 3 + r.IntN(8) {
		name := fmt.Sprint("layer", i, []string{".weight", ".weight", ".running_mean"}[r.IntN(3)])
		shapes = append(shapes, random(r.Uint64(), name, types[r.IntN(len(types))], r.IntN(1<<r.IntN(19))))
	}
	return func(format weights.Format) string {
		arrays := slices.Clone(shapes)
		for i, a := range arrays {
			arrays[i] = random(r.Uint64(), a.Name, a.DType, len(a.Values))
		}
		r.Shuffle(len(arrays), func(i, k int) { arrays[i], arrays[k] = arrays[k], arrays[i] })
		if format == weights.Folder {
			cut := 1 + r.IntN(len(arrays)-1)
			return saveFolder(t, "config", arrays, cut, len(arrays)-cut)
		}
		return saveAs(t, format, arrays...)
	}
}

func TestPartsGiveWhatRunGives(t *testing.T) {
	defer func() { parallel.Pretend = 0 }()
	anyFormat := append(slices.Clone(formats), weights.Folder)
	for seed := range max(len(Strategies()), 12) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			r := rand.New(rand.NewPCG(uint64(seed), 0))
			draw := drawModels(t, r)
			old := withDigest(draw(anyFormat[seed%4]), 1)
			request := Request{Base: old.Path, BaseDigest: old.Digest, Step: 1, MasterWeights: r.IntN(2) == 0}
			request.Strategy = must(DefaultStrategy(Strategies()[seed%len(Strategies())]))
			request.Strategy.Clip = float64(r.IntN(2) * 500)
			for range 3 {
				request.Inputs = append(request.Inputs, withDigest(draw(anyFormat[r.IntN(4)]), 1+r.Int64N(100)))
			}
			first, result := wantPartsLikeRun(t, r, request)

			request.Base, request.BaseDigest, request.Step = first.Output, &result.Digest, 2
			if result.StateDigest != nil {
				request.State, request.StateDigest = first.OutputState, result.StateDigest
			}
			for i := range r.IntN(3) {
				request.Inputs[i].Base, request.Inputs[i].BaseDigest = old.Path, old.Digest
			}
			wantPartsLikeRun(t, r, request)
		})
	}
}

// wantPartsLikeRun does each part after a killed try, and twice at once, and one more after the end.
func wantPartsLikeRun(t *testing.T, r *rand.Rand, request Request) (Request, Result) {
	_, expected := run(t, request)
	request = staged(t, request)
	of := must(PrepareParts(t.Context(), request, 2+r.IntN(4)))
	measured := measureParts(t, request, of)
	var done []PartResult
	for _, index := range r.Perm(of) {
		parallel.Pretend = 1 << r.IntN(7)
		_, _ = RunPart(&dyingContext{Context: t.Context(), left: r.IntN(60)}, request, Part{index, of}, measured)
		var twin sync.WaitGroup
		twin.Go(func() { must(RunPart(t.Context(), request, Part{index, of}, measured)) })
		done = append(done, throughJSON(t, must(RunPart(t.Context(), request, Part{index, of}, measured))))
		twin.Wait()
	}
	for range 2 {
		if diff := cmp.Diff(expected, must(FinishParts(t.Context(), request, measured, done))); diff != "" {
			t.Fatalf("-Run +parts:\n%s", diff)
		}
		must(RunPart(t.Context(), request, Part{r.IntN(of), of}, measured))
		if !expected.Digest.Equal(must(weights.Sum(request.Output))) {
			t.Fatal("the model is not Run's")
		}
		if expected.StateDigest != nil && !expected.StateDigest.Equal(must(weights.Sum(request.OutputState))) {
			t.Fatal("the state is not Run's")
		}
	}
	return request, expected
}

func twoBlocks(seed uint64) []weights.Array {
	return []weights.Array{random(seed, "a", weights.F64, 400_000), random(seed, "b", weights.F64, 400_000)}
}

func TestOnlyPrepareCreatesTheOutput(t *testing.T) {
	for _, base := range []string{saveAs(t, weights.Torch, twoBlocks(0)...), saveFolder(t, "config", twoBlocks(0), 1, 1)} {
		r := staged(t, Request{Base: base, Inputs: equally(base), Strategy: must(DefaultStrategy(fedAvgM))})
		must(PrepareParts(t.Context(), r, 2))
		if _, err := PrepareParts(t.Context(), r, 2); !errors.Is(err, fs.ErrExist) {
			t.Errorf("preparing again: %v", err)
		}
		done := []PartResult{must(RunPart(t.Context(), r, Part{0, 2}, nil)), must(RunPart(t.Context(), r, Part{1, 2}, nil))}
		ok(t, errors.Join(os.RemoveAll(r.Output), os.Remove(r.OutputState)))
		_, partErr := RunPart(t.Context(), r, Part{1, 2}, nil)
		_, finishErr := FinishParts(t.Context(), r, nil, done)
		left := must(os.ReadDir(filepath.Dir(r.Output)))
		if !errors.Is(partErr, fs.ErrNotExist) || !errors.Is(finishErr, fs.ErrNotExist) || len(left) > 0 {
			t.Errorf("got %v and %v, and the files %v", partErr, finishErr, left)
		}
	}
}

func TestPartsFindDamageAnywhere(t *testing.T) {
	base := save(t, twoBlocks(0)...)
	arrays := twoBlocks(1)
	slices.Reverse(arrays)
	update := withDigest(saveAs(t, weights.Torch, arrays...), 1)
	for offset := int64(4000); offset < update.Digest.Size; offset += 1_200_000 {
		flipBit(t, update.Path, offset)
		_, err := share(t, staged(t, Request{Base: base, Inputs: []Input{update}}), 2)
		wantFault(t, err, 0, "", ErrDigest.Error())
		flipBit(t, update.Path, offset)
	}

	// The first part uses the start of b, which lies in the block that the second verifies. It alone
	// sees a wrong byte there, as through a stale cache.
	r := staged(t, Request{Base: base, Inputs: []Input{update}})
	must(PrepareParts(t.Context(), r, 2))
	sound := must(RunPart(t.Context(), r, Part{1, 2}, nil))
	flipBit(t, update.Path, 500_000)
	wrong := must(RunPart(t.Context(), r, Part{0, 2}, nil))
	flipBit(t, update.Path, 500_000)
	_, err := FinishParts(t.Context(), r, nil, []PartResult{sound, wrong})
	wantFault(t, err, 0, "", ErrDigest.Error())
}

func TestResultsOfOtherWorkAreRefused(t *testing.T) {
	base := save(t, twoBlocks(0)...)
	r := staged(t, Request{Base: base, Inputs: equally(base), Strategy: Strategy{Clip: 1}})
	must(PrepareParts(t.Context(), r, 2))
	measured := measureParts(t, r, 2)
	other := r
	other.Strategy.Clip = 2
	damaged := measured[1]
	damaged.Data = slices.Concat(damaged.Data, []byte(" "))
	for name, results := range map[string][]PartResult{
		"none": nil, "one missing": measured[:1], "one twice": {measured[0], measured[0]},
		"of another request": measureParts(t, other, 2), "damaged": {measured[0], damaged},
	} {
		if _, err := RunPart(t.Context(), r, Part{0, 2}, results); !errors.Is(err, ErrPartResults) {
			t.Errorf("%s: got %v", name, err)
		}
	}
	if _, err := FinishParts(t.Context(), r, measured, measured); !errors.Is(err, ErrPartResults) {
		t.Errorf("of another pass: got %v", err)
	}
}

func compressed(t *testing.T, npz string) string {
	in := must(zip.OpenReader(npz))
	defer in.Close()
	file := must(os.Create(npz + ".compressed"))
	out := zip.NewWriter(file)
	for _, member := range in.File {
		must(io.Copy(must(out.Create(member.Name)), must(member.Open())))
	}
	ok(t, errors.Join(out.Close(), file.Close()))
	return file.Name()
}

func TestWhatCannotBeShared(t *testing.T) {
	zeros := vector("a", weights.F64, make([]float64, 600_000)...)
	var many []weights.Array
	for i := range 1000 {
		many = append(many, vector(fmt.Sprint(i), weights.F64, zeros.Values[:8000]...))
	}
	for name, path := range map[string]string{
		"one block":    save(t, abc(1)...),
		"compressed":   compressed(t, saveAs(t, weights.NPZ, zeros)),
		"many tensors": saveAs(t, weights.Torch, many...),
	} {
		r := staged(t, Request{Inputs: equally(path, path)})
		_, err := PrepareParts(t.Context(), r, 2)
		if left := must(os.ReadDir(filepath.Dir(r.Output))); !errors.Is(err, ErrNotShareable) || len(left) > 0 {
			t.Errorf("%s: got %v, and the files %v", name, err, left)
		}
	}
}

func TestAPartReadsOnlyItsShare(t *testing.T) {
	const parts = 8
	var arrays []weights.Array
	for i := range 5 {
		arrays = append(arrays, random(1, fmt.Sprint(i), weights.F64, 835_000))
	}
	base, update := withDigest(save(t, arrays...), 1), withDigest(saveAs(t, weights.Torch, arrays...), 1)
	r := staged(t, Request{Base: base.Path, BaseDigest: base.Digest, Inputs: slices.Repeat([]Input{update}, parts), Strategy: Strategy{Clip: 1}})
	wantReads := func(what string, most float64, do func()) {
		start := bytesRead(t)
		do()
		if models := (bytesRead(t) - start) / float64(base.Digest.Size); models > most {
			t.Errorf("%s read %.3f models, want at most %v", what, models, most)
		}
	}
	var measured, done []PartResult
	wantReads("preparing", 0.01, func() { must(PrepareParts(t.Context(), r, parts)) })
	for index := range parts {
		wantReads("measuring", 1.15, func() { measured = append(measured, must(MeasurePart(t.Context(), r, Part{index, parts}))) })
	}
	for index := range parts {
		wantReads("writing", 1.15, func() { done = append(done, must(RunPart(t.Context(), r, Part{index, parts}, measured))) })
	}
	wantReads("finishing", 0.01, func() { must(FinishParts(t.Context(), r, measured, done)) })
}
