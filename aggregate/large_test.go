package aggregate

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/parallel"
	"github.com/fedsub/fedsub/aggregate/weights"
)

// These tests use models of several blocks, where the work is shared and reads are fused with checks.

func largeModel(seed uint64) []weights.Array {
	return []weights.Array{
		random(seed, "a", weights.F32, 700_001), random(seed, "n", weights.I64, 3), random(seed, "b", weights.BF16, 100_003),
		random(seed, "c", weights.F16, 50_021), random(seed, "d", weights.F64, 170_003), random(seed, "e", weights.I8, 77),
	}
}

func withDigest(path string, weight int64) Input {
	return Input{Path: path, Weight: weight, Digest: new(must(weights.Sum(path)))}
}

// The pinned figures hold on amd64 and arm64. A change to them means that a run which is resumed
// with a newer fedsub computes other bytes.
func TestResultsAreTheSameEverywhere(t *testing.T) {
	defer func() { kernel.Portable, parallel.Pretend = false, 0 }()
	r := Request{Base: save(t, largeModel(0)...), Step: 3}
	for i, weight := range []int64{7, 1<<33 + 1, 3_000_000_019} {
		r.Inputs = append(r.Inputs, Input{Path: saveAs(t, formats[i], largeModel(uint64(i+1))...), Weight: weight})
	}
	for name, pinned := range map[string]string{
		fedAvg:  "[7718c8c97292f439 17065a9198dab707] 0x1.c9ac02786980dp+12 0x1.7272c82773622p+13",
		fedAdam: "[9ca053166243732a ccdc828b7f87bdd2] 0x1.222692f776a65p+13 0x1.c5da8e4acac12p+05",
		median:  "[4a15fbb1623d69ce 1345e85b258570b8] 0x1.c3afedc401f67p+12 0x1.70ba99b6e1d8p+13",
	} {
		r.Strategy = must(DefaultStrategy(name))
		if name == fedAdam {
			r.Strategy.Clip = 1000
		}
		for _, cores := range []int{1, 5, 64} { // 64 get shorter slots
			kernel.Portable, parallel.Pretend = cores == 1, cores
			_, result := run(t, r)
			if got := fmt.Sprintf("%x %x %x", result.Digest.Blocks, result.Norm, result.ChangeNorm); got != pinned {
				t.Errorf("%s on %d cores: got %q", name, cores, got)
			}
		}
	}
}

func TestAWideMachinesBuffersStayWithinTheBound(t *testing.T) {
	defer func() { parallel.Pretend = 0 }()
	path := save(t, random(1, "w", weights.F32, 70_000), random(1, "n", weights.I64, 40_000))
	for _, name := range []string{fedAvg, fedAdam, median} {
		for _, parallel.Pretend = range []int{12, 64} {
			j := must(newJob(staged(t, Request{Base: path, Inputs: equally(path, path), Strategy: must(DefaultStrategy(name))})))
			ok(t, j.open(t.Context()))
			ok(t, j.create())
			w := newWorker(t.Context(), j, j.size())
			must(w.makeBlock(0))
			floats := len(w.values) + len(w.before) + len(w.table) + len(w.moments[0].values) + len(w.moments[1].values)
			if each := len(w.window) + w.fitted*w.slotBytes + 8*floats + 16*cap(w.wides); each*w.workers > workBytes {
				t.Errorf("%s on %d cores: %d workers take %d bytes each", name, parallel.Pretend, w.workers, each)
			}
			j.discard()
			j.close()
		}
	}
}

func TestOptimizersAreTheSameEverywhere(t *testing.T) {
	model := func(seed uint64) string { return save(t, random(seed, "w", weights.F64, 500)) }
	var got []uint64
	for _, name := range []string{fedAvgM, diLoCo, fedAdagrad, fedAdam, fedYogi} {
		r := Request{Base: model(0), Inputs: equally(model(1), model(2), model(3)), Strategy: must(DefaultStrategy(name))}
		r.Strategy.LR = 0.3
		first, _ := run(t, r)
		r.Base, r.State, r.Step = first.Output, first.OutputState, 2
		_, result := run(t, r)
		got = append(got, result.Digest.Blocks[0]^result.StateDigest.Blocks[0])
	}
	if text := fmt.Sprintf("%x", got); text != "[80e7543ea2972377 c608f3f7a277a175 fa75ac53879f8ef3 8ef57b33f6f912d0 f87a49d30fab7c8e]" {
		t.Errorf("got %q", text)
	}
}

func TestLargeMeanAndStateMatchAPlainLoop(t *testing.T) {
	base := largeModel(0)
	r := Request{Base: saveAs(t, weights.Torch, base...), Strategy: Strategy{Name: fedAvgM, LR: 0.5}}
	paths := []string{save(t, largeModel(1)...), saveAs(t, weights.NPZ, largeModel(2)...)}
	for i := range groupSlots + 1 { // odd places weigh 2+4+6+8, even ones 1+3+5+7+9
		r.Inputs = append(r.Inputs, Input{Path: paths[i%2], Weight: int64(i + 1)})
	}
	r, result := run(t, r)
	before, after, state, updates := load(t, r.Base), load(t, r.Output), load(t, r.OutputState), []values{load(t, paths[0]), load(t, paths[1])}
	var squares, changes float64
	for _, a := range base {
		x, got, u, each := before[a.Name], after[a.Name], state["u/"+a.Name], [][]float64{updates[0][a.Name], updates[1][a.Name]}
		for i := range x {
			var expected float64
			for k := range r.Inputs {
				expected += float64(float64(k+1) * each[k%2][i])
			}
			expected /= 45
			if u != nil {
				if math.Abs(u[i]-(expected-x[i])) > 1e-5 {
					t.Fatalf("state of %s[%d] is %v, want %v", a.Name, i, u[i], expected-x[i])
				}
				expected = x[i] + (expected-x[i])/2
				squares, changes = squares+got[i]*got[i], changes+(got[i]-x[i])*(got[i]-x[i])
			}
			if got[i] != nearest(expected, a.DType) {
				t.Fatalf("%s[%d] is %v, want %v", a.Name, i, got[i], expected)
			}
		}
	}
	want(t, values{"norms": {result.Norm, result.ChangeNorm}}, values{"norms": {math.Sqrt(squares), math.Sqrt(changes)}}, 1e-6)
	must(Check(t.Context(), r.Output, r.Base))
}

func TestDamageAnywhereIsFound(t *testing.T) {
	arrays := []weights.Array{random(1, "a", weights.F32, 1_300_000), random(1, "b", weights.F32, 5), random(1, "c", weights.F32, 900_000)}
	base := withDigest(save(t, arrays...), 1)
	backwards := slices.Clone(arrays)
	slices.Reverse(backwards)
	for name, path := range map[string]string{"same layout": save(t, arrays...), "torch": saveAs(t, weights.Torch, arrays...), "backwards npz": saveAs(t, weights.NPZ, backwards...)} {
		t.Run(name, func(t *testing.T) {
			in := withDigest(path, 1)
			r := Request{Base: base.Path, BaseDigest: base.Digest, Inputs: []Input{in}}
			run(t, r)
			for _, at := range []int64{9, weights.BlockSize - 4, weights.BlockSize, 2*weights.BlockSize + 8, in.Digest.Size - 1} {
				flipBit(t, path, at)
				err := refuse(t, r)
				if fault, is := errors.AsType[*InputError](err); !is || fault.Index != 0 || !errors.Is(err, ErrDigest) {
					t.Errorf("a flipped bit at %d gave %v", at, err)
				}
				if name != "same layout" && at == weights.BlockSize {
					_, err := Check(t.Context(), path, base.Path)
					wantFault(t, err, 0, "a", "CRC")
					wantFault(t, refuse(t, Request{Base: base.Path, Inputs: equally(path)}), 0, "a", "CRC")
				}
				flipBit(t, path, at)
			}
			ok(t, os.Truncate(path, in.Digest.Size-1))
			if err := refuse(t, r); !errors.Is(err, ErrDigest) {
				t.Errorf("a cut file gave %v", err)
			}
		})
	}
}

func TestAStaleTemplateIsNotAnotherFilesFault(t *testing.T) {
	good := withDigest(save(t, vector("w", weights.F32, 1)), 1)
	err := refuse(t, Request{Base: save(t, vector("v", weights.F32, 1)), BaseDigest: good.Digest, Inputs: []Input{good}})
	wantFault(t, err, baseIndex, "", ErrDigest.Error())
}

func TestValuesAcrossBordersAreCountedOnce(t *testing.T) {
	const n = weights.BlockSize/4 + 1000
	header := fmt.Sprintf(`{"w":{"dtype":"F32","shape":[%d],"data_offsets":[0,%d]}}`, n, 4*n)
	data := slices.Repeat([]uint32{math.Float32bits(float32(math.Inf(1)))}, n)
	for skew := range 4 {
		path := rawSafetensors(t, header+strings.Repeat(" ", skew), data)
		if got := must(Inspect(t.Context(), path))[0].NonFinite; got != n {
			t.Errorf("counted %d of %d", got, n)
		}
	}
}

func bytesRead(t *testing.T) (n float64) {
	text, err := os.ReadFile("/proc/self/io")
	if err != nil {
		t.Skip("this system does not count a process's reads")
	}
	must(fmt.Sscanf(string(text), "rchar: %f", &n))
	return n
}

func TestFilesAreReadOnce(t *testing.T) {
	arrays := []weights.Array{random(1, "a", weights.F32, 1_300_000), random(1, "b", weights.F32, 5), random(1, "c", weights.F32, 900_000)}
	base, pt := withDigest(save(t, arrays...), 1), withDigest(saveAs(t, weights.Torch, arrays...), 1)
	for files, do := range map[float64]func(){
		1: func() { must(Check(t.Context(), pt.Path, base.Path)) },
		3: func() {
			must(Run(t.Context(), staged(t, Request{Base: base.Path, BaseDigest: base.Digest, Inputs: []Input{base, pt}})))
		},
	} {
		start := bytesRead(t)
		do()
		if passes := (bytesRead(t) - start) / float64(base.Digest.Size) / files; passes < 1 || passes > 1.01 {
			t.Errorf("%v files took %.3f passes each", files, passes)
		}
	}
}
