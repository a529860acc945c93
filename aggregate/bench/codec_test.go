//go:build linux

package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/fedsub/fedsub/aggregate/codec"
	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/parallel"
	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// coding is one call of package codec.
type coding struct {
	Encode *codec.Request
	Decode *codec.Decoding
	// Written has the size of each file that the call writes, for its floor.
	Written map[string]int64
}

// files lists what the call reads and writes.
func (c *coding) files() (inputs, outputs []string) {
	if r := c.Encode; r != nil {
		inputs, outputs = []string{r.Model, r.Base, r.Residual}, []string{r.Stream, r.Decoded, r.NextResidual}
	} else {
		inputs, outputs = []string{c.Decode.Stream, c.Decode.Base}, []string{c.Decode.Output}
	}
	unset := func(path string) bool { return path == "" }
	return slices.DeleteFunc(inputs, unset), slices.DeleteFunc(outputs, unset)
}

func (c *coding) run(onlyFloor bool) {
	switch {
	case onlyFloor:
		c.floor()
	case c.Encode != nil:
		must(codec.Encode(context.Background(), *c.Encode))
	default:
		check(codec.Decode(context.Background(), *c.Decode))
	}
}

// floor only reads the call's inputs and writes as many bytes as it does, on all cores.
func (c *coding) floor() {
	const piece = 256 << 10
	inputs, outputs := c.files()
	var steps []func(buffer []byte, offset int64) (int, error)
	var sizes []int64
	for _, path := range inputs {
		steps, sizes = append(steps, must(os.Open(path)).ReadAt), append(sizes, sizeOf(path))
	}
	for _, path := range outputs {
		steps, sizes = append(steps, must(os.Create(path+".floor")).WriteAt), append(sizes, c.Written[path])
	}
	pieces, buffers := slices.Max(sizes)/piece+1, make([]byte, parallel.Cores()*piece)
	check(parallel.Do(context.Background(), parallel.Cores(), int(pieces), func(worker, i int) error {
		for k, step := range steps {
			share := sizes[k]/pieces + 1
			if _, err := step(buffers[worker*piece:][:min(share, piece)], int64(i)*share); err != nil && !errors.Is(err, io.EOF) {
				return err
			}
		}
		return nil
	}))
}

func sizeOf(path string) int64 { return must(os.Stat(path)).Size() }

// contenders makes the call once, and returns it together with its floor.
func (c *coding) contenders(name string) (call, floor *contender) {
	c.run(false)
	_, outputs := c.files()
	c.Written = map[string]int64{}
	for _, path := range outputs {
		c.Written[path] = sizeOf(path)
	}
	call, floor = child(name, task{Coding: c}), child(name+"-floor", task{Coding: c, Floor: true})
	for _, path := range outputs {
		call.others, floor.others = append(call.others, path), append(floor.others, path+".floor")
	}
	return call, floor
}

// trained returns a model, and what a round of training might make of it. No values repeat, which would favour zstd.
func trained(b *testing.B, d kernel.DType, values int) (base, model string) {
	write := func(step float64) string {
		starts, moves := rand.New(rand.NewPCG(1, 0)), rand.New(rand.NewPCG(2, 0))
		wide := make([]float64, tensorfile.Window)
		return writeFilled(filepath.Join(b.TempDir(), "model"), weights.Safetensors, table(d, values), 0, func(data []byte) {
			wide := wide[:len(data)/d.Size()]
			for i := range wide {
				wide[i] = 0.02*starts.NormFloat64() + step*moves.NormFloat64()
			}
			kernel.Narrow(data, d, wide, 1)
		}).Path
	}
	return write(0), write(map[kernel.DType]float64{kernel.F32: 2e-3, kernel.BF16: 5e-5}[d])
}

func decodingOf(r codec.Request) *coding {
	return &coding{Decode: &codec.Decoding{Stream: r.Stream, Base: r.Base, Output: r.Stream + ".output", MaxBytes: 1 << 40, MaxFiles: 1}}
}

func cpuRatio(b *testing.B, c, to *contender) {
	b.ReportMetric(median(c.cpus)/median(to.cpus), c.name+"/"+to.name+"-CPU")
}

// BenchmarkCodec sets each step that a model of 100M values takes beside reading that step's inputs
// and writing its outputs.
func BenchmarkCodec(b *testing.B) {
	eachType(b, func(b *testing.B, d kernel.DType) {
		base, model := trained(b, d, 100*million)
		for _, bits := range []int{0, 8, 4} {
			b.Run(fmt.Sprint(bits, "-bits"), func(b *testing.B) {
				dir := b.TempDir()
				down := codec.Request{Model: model, Base: base, Bits: bits, Stream: dir + "/down"}
				var all []*contender
				if bits > 0 {
					down.Decoded = dir + "/decoded"
					up := codec.Request{Model: model, Base: base, Bits: bits, Stream: dir + "/first", NextResidual: dir + "/residual"}
					must(codec.Encode(b.Context(), up))
					up.Stream, up.Residual, up.NextResidual = dir+"/up", up.NextResidual, dir+"/next"
					update, floor := (&coding{Encode: &up}).contenders("update")
					all = append(all, update, floor)
				}
				encode, encodeFloor := (&coding{Encode: &down}).contenders("model")
				decode, decodeFloor := decodingOf(down).contenders("decode")
				all = append(all, encode, encodeFloor, decode, decodeFloor)
				race(b, all...)
				for pair := range slices.Chunk(all, 2) {
					ratio(b, pair[0], pair[1])
					cpuRatio(b, pair[0], pair[1])
				}
			})
		}
	}, kernel.F32, kernel.BF16)
}

// BenchmarkZstd sets the exact difference of 100M values beside zstd -1 of the plain file, on all cores.
func BenchmarkZstd(b *testing.B) {
	testenv.Need(b, "zstd")
	zstd := func(name, from, to string, flags ...string) *contender {
		return &contender{name: name, output: to, mute: true, command: func() *exec.Cmd {
			return exec.Command("zstd", slices.Concat(flags, []string{"-q", from, "-o", to})...)
		}}
	}
	eachType(b, func(b *testing.B, d kernel.DType) {
		base, model := trained(b, d, 100*million)
		r := codec.Request{Model: model, Base: base, Stream: model + ".stream"}
		encode, _ := (&coding{Encode: &r}).contenders("encode")
		decode, _ := decodingOf(r).contenders("decode")
		pack, unpack := zstd("zstd", model, model+".zst", "-1", "-T0"), zstd("unzstd", model+".zst", model+".again", "-d")
		race(b, encode, decode, pack, unpack)
		for _, pair := range [][2]*contender{{encode, pack}, {decode, unpack}} {
			ratio(b, pair[0], pair[1])
			cpuRatio(b, pair[0], pair[1])
		}
		b.ReportMetric(float64(sizeOf(r.Stream))/float64(sizeOf(pack.output)), "size/zstd")
	}, kernel.F32, kernel.BF16)
}

// BenchmarkCodecMemory is the peak memory for a billion values, with as many threads as the codec ever takes.
func BenchmarkCodecMemory(b *testing.B) {
	files := updates(b, 2, weights.Safetensors, kernel.BF16, 1000*million).Inputs
	base, model := files[0].Path, files[1].Path
	exact := codec.Request{Model: model, Base: base, Stream: model + ".exact"}
	update := codec.Request{Model: model, Base: base, Bits: 4, Stream: model + ".update", NextResidual: model + ".residual"}
	for _, r := range []codec.Request{exact, update} {
		for name, c := range []*coding{{Encode: &r}, decodingOf(r)} {
			call := child(fmt.Sprint([]string{"encode-", "decode-"}[name], r.Bits, "-bits"), task{Coding: c, Cores: 64})
			call.run(b)
			check(errors.Join(os.RemoveAll(r.NextResidual), os.RemoveAll(r.Stream+".output")))
			b.ReportMetric(call.mib, call.name+"-MiB")
		}
	}
	b.ReportMetric(0, "ns/op")
}
