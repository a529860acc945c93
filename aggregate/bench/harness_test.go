//go:build linux

// Package bench holds the averaging benchmarks. Each compares whole processes by the medians of
// interleaved runs, and reports ratios. Run them with -benchtime 5x; files go under $TMPDIR.
package bench

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/parallel"
	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

const childVariable = "FEDSUB_BENCH_CHILD"

// task is what this test binary does when it is started as a child.
type task struct {
	aggregate.Request
	Floor     bool // only read the inputs, and write one of them to the output, if there is one
	Check     bool // only check the inputs
	Portable  bool
	OpenFiles uint64
	Cores     int
	// Coding, if set, is done in the place of the request.
	Coding *coding
}

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) == "" {
		rig.Main(m)
	}
	var t task
	check(json.NewDecoder(os.Stdin).Decode(&t))
	sys.SpareProcessor() // as fedsub does
	kernel.Portable, parallel.Pretend = t.Portable, t.Cores
	runtime.GOMAXPROCS(t.Cores)
	if t.OpenFiles > 0 {
		check(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: t.OpenFiles, Max: t.OpenFiles}))
	}
	switch {
	case t.Coding != nil:
		t.Coding.run(t.Floor)
	case t.Floor:
		floor(t.Request)
	case t.Check:
		for _, in := range t.Inputs {
			must(aggregate.Check(context.Background(), in.Path, t.Base))
		}
	default:
		must(aggregate.Run(context.Background(), t.Request))
	}
	// The peak in rusage would include the parent's memory.
	must(os.Stdout.Write(must(os.ReadFile("/proc/self/status"))))
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// floor does the least that averaging could, on all cores.
func floor(r aggregate.Request) {
	const piece, window = 128 << 10, 1 << 20
	var files []*os.File
	for _, in := range r.Inputs {
		files = append(files, must(os.Open(in.Path)))
	}
	var output *os.File
	if r.Output != "" {
		output = must(os.Create(r.Output))
	}
	size, cores := must(files[0].Stat()).Size(), parallel.Cores()
	buffers := make([]byte, cores*(window+piece))
	check(parallel.Do(context.Background(), cores, int((size+window-1)/window), func(worker, i int) error {
		buffer, start := buffers[worker*(window+piece):], int64(i)*window
		kept := buffer[piece:][:min(window, size-start)]
		must(files[0].ReadAt(kept, start))
		for _, file := range files[1:] {
			for at := 0; at < len(kept); at += piece {
				must(file.ReadAt(buffer[:min(piece, len(kept)-at)], start+int64(at)))
			}
		}
		if output != nil {
			must(output.WriteAt(kept, start))
		}
		return nil
	}))
}

// contender is one side of a comparison. Its figures are medians, and for memory the maximum.
type contender struct {
	name    string
	command func() *exec.Cmd
	output  string
	// others are further files that it writes.
	others []string
	mute   bool // it does not tell its peak memory

	walls, cpus []float64
	mib         float64
}

func child(name string, t task) *contender {
	text := must(json.Marshal(t))
	return &contender{name: name, output: t.Output, command: func() *exec.Cmd {
		cmd := exec.Command(must(os.Executable()))
		cmd.Env, cmd.Stdin = append(os.Environ(), childVariable+"=1"), bytes.NewReader(text)
		return cmd
	}}
}

func (c *contender) run(b *testing.B) {
	for _, path := range append(c.others, c.output) {
		check(os.RemoveAll(path)) // freeing the last run's pages is not part of this one
	}
	cmd, start := c.command(), time.Now()
	text, err := cmd.CombinedOutput()
	wall := time.Since(start)
	_, peak, _ := strings.Cut(string(text), "VmHWM:")
	var kib float64
	if _, unread := fmt.Sscan(peak, &kib); err != nil || unread != nil && !c.mute {
		b.Fatalf("%s: %v\n%s", c.name, err, text)
	}
	c.walls = append(c.walls, wall.Seconds())
	c.cpus = append(c.cpus, (cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()).Seconds())
	c.mib = max(c.mib, kib/1024)
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// race runs the contenders in turn, b.N times over, and prints their figures.
func race(b *testing.B, contenders ...*contender) {
	// A first turn does not count: on a virtual machine, memory is slow the first time it is used.
	for _, c := range contenders {
		c.run(b)
		c.walls, c.cpus = nil, nil
	}
	for b.Loop() {
		for _, c := range contenders {
			c.run(b)
		}
	}
	b.ReportMetric(0, "ns/op")
	for _, c := range contenders {
		fmt.Printf("    %-34s %-16s %7.3f s %7.3f s of CPU %7.1f MiB\n", b.Name(), c.name, median(c.walls), median(c.cpus), c.mib)
	}
}

func ratio(b *testing.B, c, to *contender) {
	b.ReportMetric(median(c.walls)/median(to.walls), c.name+"/"+to.name)
}

// table is a model of 148 tensors, as GPT-2 has, with weights and biases in turn.
func table(d kernel.DType, values int) []tensorfile.Tensor {
	const count, bias = 148, 768
	tensors := make([]tensorfile.Tensor, count)
	for i := range tensors {
		tensors[i] = tensorfile.Tensor{Name: fmt.Sprintf("layers.%d.%s", i/2, []string{"weight", "bias"}[i%2]), Shape: []int{bias}}
		tensors[i].DType = d
		if i%2 == 0 {
			tensors[i].Shape[0] = (2*values+count-1)/count - bias
		}
	}
	return tensors
}

// generate writes tensors of one type.
func generate(path string, format weights.Format, tensors []tensorfile.Tensor, seed uint64) aggregate.Input {
	d := tensors[0].DType
	r, noise := rand.New(rand.NewPCG(seed, 0)), make([]float64, tensorfile.Window)
	for i := range noise {
		noise[i] = r.NormFloat64()
	}
	pool := make([]byte, len(noise)*d.Size())
	kernel.Narrow(pool, d, noise, 50)
	return writeFilled(path, format, tensors, seed, func(data []byte) { copy(data, pool[r.IntN(len(pool)/16)*8:]) })
}

// writeFilled writes tensors whose bytes come from fill.
func writeFilled(path string, format weights.Format, tensors []tensorfile.Tensor, seed uint64, fill func([]byte)) aggregate.Input {
	w, window := must(tensorfile.Lay(string(format), tensors, tensorfile.Frame{})), make([]byte, tensorfile.Window)
	check(w.Create(path, false))
	for block := range w.Blocks() {
		check(w.WriteBlock(block, window, func(_ tensorfile.Segment, data []byte) error {
			fill(data)
			return nil
		}))
	}
	return aggregate.Input{Path: path, Weight: int64(seed) + 1, Digest: &weights.Digest{Size: w.Size(), Blocks: must(w.Finish(context.Background()))}}
}

// updates returns a request over n new files, with their digests.
func updates(b *testing.B, n int, format weights.Format, d kernel.DType, values int) aggregate.Request {
	dir := b.TempDir()
	r := aggregate.Request{Output: filepath.Join(dir, "output."+string(format))}
	for i := range n {
		r.Inputs = append(r.Inputs, generate(filepath.Join(dir, fmt.Sprint(i, ".", format)), format, table(d, values), uint64(i)))
	}
	return r
}

// folders is updates for a model that is saved as a folder, in so many shards.
func folders(b *testing.B, n, shards int, d kernel.DType, values int) aggregate.Request {
	r, tensors := aggregate.Request{Output: filepath.Join(b.TempDir(), "output")}, table(d, values)
	for i := range n {
		dir, shardOf := b.TempDir(), map[string]string{}
		for k := range shards {
			name, held := fmt.Sprintf("model-%05d-of-%05d.safetensors", k+1, shards), tensors[k*len(tensors)/shards:(k+1)*len(tensors)/shards]
			generate(filepath.Join(dir, name), weights.Safetensors, held, uint64(i))
			for _, t := range held {
				shardOf[t.Name] = name
			}
		}
		check(os.WriteFile(filepath.Join(dir, "model.safetensors.index.json"), must(json.Marshal(map[string]any{"weight_map": shardOf})), 0o666))
		check(os.WriteFile(filepath.Join(dir, "config.json"), []byte("{}"), 0o666))
		r.Inputs = append(r.Inputs, aggregate.Input{Path: dir, Weight: int64(i) + 1, Digest: new(must(weights.Sum(dir)))})
	}
	return r
}

func withoutDigests(r aggregate.Request) aggregate.Request {
	r.Inputs = slices.Clone(r.Inputs)
	for i := range r.Inputs {
		r.Inputs[i].Digest = nil
	}
	return r
}

// asRound adds what closing a round has: a previous model, here the first update's file.
func asRound(r aggregate.Request, strategy string) aggregate.Request {
	r.Base, r.BaseDigest, r.OutputState = r.Inputs[0].Path, r.Inputs[0].Digest, r.Output+".state"
	r.Strategy = must(aggregate.DefaultStrategy(strategy))
	return r
}
