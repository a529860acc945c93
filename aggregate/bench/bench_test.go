//go:build linux

package bench

import (
	"fmt"
	"math"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

const million = 1_000_000

func eachType(b *testing.B, bench func(b *testing.B, d kernel.DType), types ...kernel.DType) {
	for _, d := range types {
		b.Run(d.String(), func(b *testing.B) { bench(b, d) })
	}
}

// BenchmarkFloor sets 8 × 100M values beside reading those files and writing one.
func BenchmarkFloor(b *testing.B) {
	eachType(b, func(b *testing.B, d kernel.DType) {
		r := updates(b, 8, weights.Safetensors, d, 100*million)
		ranked := withoutDigests(r)
		ranked.Strategy.Name = "median"
		floor, mean := child("floor", task{Request: r, Floor: true}), child("mean", task{Request: withoutDigests(r)})
		digests, median := child("digests", task{Request: r}), child("median", task{Request: ranked})
		pt := child("pt", task{Request: withoutDigests(updates(b, 8, weights.Torch, d, 100*million))})
		race(b, floor, mean, digests, median, pt)
		ratio(b, mean, floor)
		ratio(b, digests, floor)
		ratio(b, median, mean)
		ratio(b, pt, mean)
		b.ReportMetric(max(mean.mib, digests.mib, median.mib, pt.mib), "MiB")
	}, kernel.F32, kernel.BF16, kernel.F16)
}

// BenchmarkPeers sets 8 × 100M values beside the scripts in peers.py.
func BenchmarkPeers(b *testing.B) {
	python := testenv.Python(b, "torch", "numpy")
	eachType(b, func(b *testing.B, d kernel.DType) {
		r := withoutDigests(updates(b, 8, weights.Safetensors, d, 100*million))
		pt := withoutDigests(updates(b, 8, weights.Torch, d, 100*million))
		ours, oursPT := program(b, "fedsub", r), program(b, "fedsub-pt", pt)
		load, torch, numpy := peer(python, "torch-load", pt), peer(python, "torch-stream", r), peer(python, "numpy-stream", r)
		race(b, ours, oursPT, load, torch, numpy)
		ratio(b, load, oursPT)
		ratio(b, torch, ours)
		ratio(b, numpy, ours)
		wantClose(b, load.output, pt.Output)
		wantClose(b, torch.output, r.Output)
		wantClose(b, numpy.output, r.Output)
	}, kernel.F32, kernel.BF16)
}

// program is the real `fedsub aggregate`.
func program(b *testing.B, name string, r aggregate.Request) *contender {
	var paths, shares []string
	for _, in := range r.Inputs {
		paths, shares = append(paths, in.Path), append(shares, fmt.Sprint(in.Weight))
	}
	path, args := filepath.Join(rig.Bin(b), "fedsub"), []string{"aggregate", "-o", r.Output, "--weights", strings.Join(shares, ",")}
	return &contender{name: name, output: r.Output, mute: true, command: func() *exec.Cmd { return exec.Command(path, append(args, paths...)...) }}
}

func peer(python, name string, r aggregate.Request) *contender {
	args := []string{"peers.py", name, r.Output + "." + name}
	for _, in := range r.Inputs {
		args = append(args, in.Path)
	}
	return &contender{name: name, output: args[2], command: func() *exec.Cmd { return exec.Command(python, args...) }}
}

// wantClose makes sure that a peer did the same job. The values are about 0.01, and bfloat16 keeps
// two to three digits.
func wantClose(b *testing.B, path, reference string) {
	got, want := must(weights.Open(path)), must(weights.Open(reference))
	defer got.Close()
	defer want.Close()
	for _, t := range want.Tensors() {
		if !slices.EqualFunc(must(got.Values(t.Name)), must(want.Values(t.Name)), func(x, y float64) bool { return math.Abs(x-y) < 1e-3 }) {
			b.Fatalf("%s: %s is not the mean", path, t.Name)
		}
	}
}

// BenchmarkRound has the parts of a round of four updates of 25M values: checking them, and each
// strategy's step with a base and digests.
func BenchmarkRound(b *testing.B) {
	r := updates(b, 4, weights.Safetensors, kernel.F32, 25*million)
	floor, read := child("floor", task{Request: r, Floor: true}), child("read", task{Request: aggregate.Request{Inputs: r.Inputs}, Floor: true})
	checks := child("check", task{Request: asRound(r, ""), Check: true})
	clipped := asRound(r, "")
	clipped.Strategy.Clip = 1
	steps := []*contender{child("portable", task{Request: asRound(r, ""), Portable: true}), child("clipped", task{Request: clipped})}
	for _, name := range []string{"fedavg", "diloco", "fedadam"} {
		step := asRound(r, name)
		step.OutputState += name
		step.State, step.StateDigest = step.OutputState, must(aggregate.Run(b.Context(), step)).StateDigest
		step.OutputState, step.Step = r.Output+".state", 2
		steps = append(steps, child(name, task{Request: step}))
	}
	race(b, append([]*contender{read, checks, floor}, steps...)...)
	ratio(b, checks, read)
	for _, step := range steps {
		ratio(b, step, floor)
	}
}

// BenchmarkPrivacy sets a private round of 8 × 100M values, and one with krum, beside one that only clips.
func BenchmarkPrivacy(b *testing.B) {
	eachType(b, func(b *testing.B, d kernel.DType) {
		r := asRound(updates(b, 8, weights.Safetensors, d, 100*million), "")
		withClip, withNoise, withKrum := r, r, asRound(r, "krum")
		withClip.Strategy.Clip = 1
		withNoise.Privacy = &aggregate.Privacy{Clip: 1, Noise: 1, Expected: 8, Secret: make([]byte, 32)}
		clipped, private := child("clipped", task{Request: withClip}), child("private", task{Request: withNoise})
		krum := child("krum", task{Request: withKrum})
		race(b, clipped, private, krum)
		ratio(b, private, clipped)
		ratio(b, krum, clipped)
		b.ReportMetric(max(private.mib, krum.mib), "MiB")
	}, kernel.F32, kernel.BF16)
}

// BenchmarkFolder sets a round of four updates of 100M values, each a folder of 8 shards, beside the
// same round with one file for each.
func BenchmarkFolder(b *testing.B) {
	eachType(b, func(b *testing.B, d kernel.DType) {
		file := child("file", task{Request: asRound(updates(b, 4, weights.Safetensors, d, 100*million), "")})
		folder := child("folder", task{Request: asRound(folders(b, 4, 8, d, 100*million), "")})
		race(b, file, folder)
		ratio(b, folder, file)
		b.ReportMetric(median(folder.cpus)/median(file.cpus), "folder/file-CPU")
		b.ReportMetric(folder.mib, "MiB")
	}, kernel.F32, kernel.BF16)
}

// cycled repeats the inputs until there are n, so that large cases fit in a small machine.
func cycled(r aggregate.Request, n int) aggregate.Request {
	r.Inputs = slices.Repeat(r.Inputs, n/len(r.Inputs))
	return r
}

// BenchmarkLargeModel goes from 100M to a billion values.
func BenchmarkLargeModel(b *testing.B) {
	sized := func(name string, values int) *contender {
		return child(name, task{Request: asRound(cycled(updates(b, 2, weights.Safetensors, kernel.BF16, values), 8), "")})
	}
	small, large := sized("100M", 100*million), sized("1B", 1000*million)
	race(b, small, large)
	ratio(b, large, small)
	b.ReportMetric(large.mib, "MiB")
}

// BenchmarkManyUpdates goes from 100 to 1,000 updates of 5M values, with 256 open files.
func BenchmarkManyUpdates(b *testing.B) {
	for _, format := range []weights.Format{weights.Safetensors, weights.Torch} {
		b.Run(string(format), func(b *testing.B) {
			r := updates(b, 100, format, kernel.F32, 5*million)
			small := child("100", task{Request: asRound(r, ""), OpenFiles: 256})
			large := child("1000", task{Request: asRound(cycled(r, 1000), ""), OpenFiles: 256})
			race(b, small, large)
			ratio(b, large, small)
			b.ReportMetric(large.mib, "MiB")
		})
	}
}

// BenchmarkWideMachine shows the memory that 64 threads take. Its times mean little.
func BenchmarkWideMachine(b *testing.B) {
	few := cycled(updates(b, 2, weights.Torch, kernel.F32, 100*million), 8)
	many := cycled(updates(b, 2, weights.Torch, kernel.F32, 5*million), 1000)
	var all []*contender
	for _, r := range []aggregate.Request{few, many} {
		for _, strategy := range []string{"fedadam", "median"} {
			all = append(all, child(fmt.Sprint(len(r.Inputs), "-", strategy), task{Request: asRound(r, strategy), OpenFiles: 256, Cores: 64}))
		}
	}
	race(b, all...)
	for _, c := range all {
		b.ReportMetric(c.mib, c.name+"-MiB")
	}
}

// BenchmarkTiny is the fixed cost of a call, in one process, with a model of 2,410 values.
func BenchmarkTiny(b *testing.B) {
	var arrays []weights.Array
	for i, n := range []int{64 * 32, 32, 32 * 10, 10} {
		arrays = append(arrays, weights.Array{Name: fmt.Sprint(i), DType: weights.F32, Shape: []int{n}, Values: make([]float64, n)})
	}
	for _, format := range []weights.Format{weights.Safetensors, weights.Torch} {
		path := b.TempDir() + "/model"
		check(weights.Write(path, format, arrays))
		in := aggregate.Input{Path: path, Weight: 1, Digest: new(must(weights.Sum(path)))}
		r := asRound(cycled(aggregate.Request{Inputs: []aggregate.Input{in}, Output: path + ".next"}, 4), "")
		b.Run(string(format)+"/Run", func(b *testing.B) {
			for b.ReportAllocs(); b.Loop(); {
				must(aggregate.Run(b.Context(), r))
			}
		})
		b.Run(string(format)+"/Check", func(b *testing.B) {
			for b.ReportAllocs(); b.Loop(); {
				must(aggregate.Check(b.Context(), path, path))
			}
		})
	}
}
