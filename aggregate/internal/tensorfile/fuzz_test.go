package tensorfile

import (
	"archive/zip"
	"bytes"
	"context"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
)

const samples = "../../testdata/samples/"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// parseBytes opens a file in memory, which seems to lie beside a sample's shards.
func parseBytes(data []byte) (*File, error) {
	f := &File{Sources: []*Source{{Size: int64(len(data)), data: data, path: samples + "st_sharded/w1/index"}}}
	err := f.parse(NewBudget(1), true)
	if err == nil {
		err = f.validate()
	}
	return f, err
}

type zipped map[string][]byte

// bytes gives each member a right CRC, so that a changed one gets past the zip layer.
func (members zipped) bytes(method uint16) []byte {
	var out bytes.Buffer
	w := zip.NewWriter(&out)
	for _, name := range slices.Sorted(maps.Keys(members)) {
		must(must(w.CreateHeader(&zip.FileHeader{Name: name, Method: method})).Write(members[name]))
	}
	must(0, w.Close())
	return out.Bytes()
}

func unzip(path string) zipped {
	archive, members := must(zip.OpenReader(path)), zipped{}
	defer archive.Close()
	for _, file := range archive.File {
		members[filepath.Base(file.Name)] = must(io.ReadAll(must(file.Open())))
	}
	return members
}

// exercise holds any bytes to this: if they open and pass the audit, every tensor can be read, has
// the count of NaNs and infinities that the audit gave, and can be laid out in a file like this one.
func exercise(t *testing.T, data []byte) (accepted bool) {
	f, err := parseBytes(data)
	t.Cleanup(f.Close) // an index may have opened some shards before it failed
	if err != nil || slices.ContainsFunc(f.Tensors, func(t Tensor) bool { return t.Bytes() > 1<<20 }) {
		return false
	}
	counts, err := f.Audit(context.Background())
	if err != nil {
		return false
	}
	for i, tensor := range f.Tensors {
		if tensor.Deflated() {
			must(0, tensor.Expand(context.Background()))
		}
		values := make([]byte, tensor.Bytes())
		if err := tensor.Read(values, 0); err != nil {
			t.Fatalf("%q: %v", tensor.Name, err)
		}
		if got := kernel.NonFinite(tensor.DType, values); int64(got) != counts[i] {
			t.Fatalf("%q has %d values that are not finite, but the audit found %d", tensor.Name, got, counts[i])
		}
	}
	must(Lay(Torch, f.Tensors, f.Frame))
	return true
}

// A target is one parser: seeds for it, and a way to make its input into a file.
type target struct {
	seeds [][]byte
	wrap  func(input []byte) []byte
}

func files(pattern string) target {
	t := target{wrap: func(input []byte) []byte { return input }}
	for _, path := range must(filepath.Glob(samples + pattern)) {
		if data, err := os.ReadFile(path); err == nil && len(data) < 8<<10 {
			t.seeds = append(t.seeds, data)
		}
	}
	return t
}

func torchPickles() target {
	members := zipped{"x/data/0": bytes.Repeat([]byte{0xff, 0x7f, 1}, 200)}
	for _, key := range "123456789" {
		members["x/data/"+string(key)] = members["x/data/0"]
	}
	t := target{wrap: func(input []byte) []byte {
		members["x/data.pkl"] = input
		return members.bytes(zip.Store)
	}}
	for _, name := range []string{"views", "protocol", "v3", "attributes", "foreign_extras", "extra_state", "with_optimizer", "ranks"} {
		t.seeds = append(t.seeds, unzip(samples + "pt_" + name + "/w1.pt")["data.pkl"])
	}
	return t
}

func npyArrays() target {
	t := target{wrap: func(input []byte) []byte { return zipped{"w.npy": input}.bytes(zip.Store) }}
	for _, name := range []string{"fortran", "big_endian", "ranks", "versions"} {
		members := unzip(samples + "npz_" + name + "/w2.npz")
		for _, key := range slices.Sorted(maps.Keys(members)) {
			t.seeds = append(t.seeds, members[key])
		}
	}
	return t
}

var targets = map[string]func() target{
	"safetensors": func() target { return files("st_*/w1.safetensors") },
	"index":       func() target { return files("st_sharded/w1/*.json") },
	"legacy":      func() target { return files("*legacy*/w1.pt") },
	"zip":         func() target { return files("[np]*_[dv]*/w0.*") },
	"pickle":      torchPickles,
	"npy":         npyArrays,
}

func fuzz(f *testing.F, name string) {
	target := targets[name]()
	for _, seed := range target.seeds {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, input []byte) { exercise(t, target.wrap(input)) })
}

func FuzzSafetensors(f *testing.F) { fuzz(f, "safetensors") }
func FuzzIndex(f *testing.F)       { fuzz(f, "index") }
func FuzzLegacy(f *testing.F)      { fuzz(f, "legacy") }
func FuzzZip(f *testing.F)         { fuzz(f, "zip") }
func FuzzPickle(f *testing.F)      { fuzz(f, "pickle") }
func FuzzNpy(f *testing.F)         { fuzz(f, "npy") }

// TestSeededMutations is the fuzzing that every test run does.
func TestSeededMutations(t *testing.T) {
	for name, build := range targets {
		t.Run(name, func(t *testing.T) {
			const rounds = 1000
			target, r, accepted := build(), rand.New(rand.NewPCG(5, 6)), 0
			for range rounds {
				input := slices.Clone(target.seeds[r.IntN(len(target.seeds))])
				for n := 1 + r.IntN(2); n > 0 && len(input) > 0; n-- {
					switch at := r.IntN(len(input)); r.IntN(8) {
					case 0:
						input = input[:at]
					case 1:
						copy(input[at:], bytes.Repeat([]byte{0xff}, 1+r.IntN(8)))
					case 2:
						input = slices.Insert(input, at, input[r.IntN(len(input))])
					default:
						input[at] += byte(r.IntN(9) - 4)
					}
				}
				if exercise(t, target.wrap(input)) {
					accepted++
				}
			}
			if accepted == 0 || accepted == rounds {
				t.Errorf("%d of %d inputs were accepted, so one side is untested", accepted, rounds)
			}
		})
	}
}
