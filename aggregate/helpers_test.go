package aggregate

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/aggregate/weights"
)

var formats = []weights.Format{weights.Safetensors, weights.Torch, weights.NPZ}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func ok(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func readJSON(t testing.TB, path string, into any) {
	t.Helper()
	ok(t, json.Unmarshal(must(os.ReadFile(path)), into))
}

func vector(name string, d weights.DType, values ...float64) weights.Array {
	return weights.Array{Name: name, DType: d, Shape: []int{len(values)}, Values: values}
}

func random(seed uint64, name string, d weights.DType, n int) weights.Array {
	r, values := rand.New(rand.NewPCG(seed, uint64(n))), make([]float64, n)
	for i := range values {
		values[i] = float64(r.Int64N(1<<40)-1<<39) / (1 << 35) // within ±16, and the same on every machine
	}
	return vector(name, d, values...)
}

func saveAs(t testing.TB, format weights.Format, arrays ...weights.Array) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "w."+string(format))
	ok(t, weights.Write(path, format, arrays))
	return path
}

func save(t testing.TB, arrays ...weights.Array) string {
	t.Helper()
	return saveAs(t, weights.Safetensors, arrays...)
}

func load(t testing.TB, path string) map[string][]float64 {
	t.Helper()
	f, err := weights.Open(path)
	ok(t, err)
	defer f.Close()
	values := map[string][]float64{}
	for _, tensor := range f.Tensors() {
		values[tensor.Name], err = f.Values(tensor.Name)
		ok(t, err)
	}
	return values
}

// equally gives each path the weight 1.
func equally(paths ...string) (inputs []Input) {
	for _, path := range paths {
		inputs = append(inputs, Input{Path: path, Weight: 1})
	}
	return inputs
}

func staged(t testing.TB, r Request) Request {
	dir := t.TempDir()
	r.Output, r.OutputState = filepath.Join(dir, "model"), filepath.Join(dir, "state")
	return r
}

// run takes a step that must succeed, and holds its digests to the files' bytes.
func run(t testing.TB, r Request) (Request, Result) {
	t.Helper()
	r = staged(t, r)
	result, err := Run(t.Context(), r)
	ok(t, err)
	if !result.Digest.Equal(must(weights.Sum(r.Output))) {
		t.Fatal("the result's digest is not the output's")
	}
	if _, err := os.Stat(r.OutputState); (err == nil) != (result.StateDigest != nil) {
		t.Fatalf("state digest %v, but the state file gives %v", result.StateDigest, err)
	}
	if result.StateDigest != nil && !result.StateDigest.Equal(must(weights.Sum(r.OutputState))) {
		t.Fatal("the result's state digest is not the state's")
	}
	return r, result
}

func average(t testing.TB, r Request) map[string][]float64 {
	t.Helper()
	r, _ = run(t, r)
	return load(t, r.Output)
}

// refuse takes a step that must fail and leave nothing behind.
func refuse(t testing.TB, r Request) error {
	t.Helper()
	r = staged(t, r)
	_, err := Run(t.Context(), r)
	if err == nil {
		t.Fatal("the step succeeded")
	}
	if left := must(os.ReadDir(filepath.Dir(r.Output))); len(left) > 0 {
		t.Fatalf("a failed step left %v", left)
	}
	return err
}

func wantFault(t testing.TB, err error, index int, tensor, words string) {
	t.Helper()
	fault, is := errors.AsType[*InputError](err)
	if !is || fault.Index != index || fault.Tensor != tensor {
		t.Fatalf("want a fault of input %d, tensor %q; got %#v (%v)", index, tensor, err, err)
	}
	for _, want := range []string{fault.Path, tensor, words} {
		if !strings.Contains(err.Error(), want) {
			t.Fatalf("%q does not say %q", err, want)
		}
	}
}

func flipBit(t testing.TB, path string, offset int64) {
	t.Helper()
	f := must(os.OpenFile(path, os.O_RDWR, 0))
	defer f.Close()
	var b [1]byte
	must(f.ReadAt(b[:], offset))
	b[0] ^= 1
	must(f.WriteAt(b[:], offset))
}

func label(parts ...any) string { return strings.TrimSpace(fmt.Sprintln(parts...)) }
