package codec

import (
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/fedsub/fedsub/aggregate/weights"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fresh returns a path that does not exist.
func fresh(t testing.TB) string { return filepath.Join(t.TempDir(), "new") }

// around returns values with normal noise added. Without values to start from, it makes count of them.
func around(values []float64, count int, deviation float64, seed uint64) []float64 {
	chance, noisy := rand.New(rand.NewPCG(seed, 1)), make([]float64, max(count, len(values)))
	copy(noisy, values)
	for i := range noisy {
		noisy[i] += deviation * chance.NormFloat64()
	}
	return noisy
}

func tensor(name string, d weights.DType, values []float64) weights.Array {
	return weights.Array{Name: name, DType: d, Shape: []int{len(values)}, Values: values}
}

func save(t testing.TB, format weights.Format, arrays ...weights.Array) string {
	t.Helper()
	path := fresh(t)
	check(t, weights.Write(path, format, arrays))
	return path
}

func load(path, name string) []float64 { return loadAll(path)[name] }

func loadAll(path string) map[string][]float64 {
	file := must(weights.Open(path))
	defer file.Close()
	values := map[string][]float64{}
	for _, tensor := range file.Tensors() {
		values[tensor.Name] = must(file.Values(tensor.Name))
	}
	return values
}

func decoding(t testing.TB, stream, base string) Decoding {
	return Decoding{Stream: stream, Base: base, Output: fresh(t), MaxBytes: 1 << 40, MaxFiles: 100}
}

// travel encodes a model and decodes it against base. It returns the output and the stream's size.
func travel(t testing.TB, r Request, base string) (output string, size int64) {
	t.Helper()
	r.Stream = fresh(t)
	size, err := Encode(t.Context(), r)
	check(t, err)
	if written := sizeOf(r.Stream); written != size {
		t.Errorf("a stream of %d bytes was said to have %d", written, size)
	}
	d := decoding(t, r.Stream, base)
	check(t, Decode(t.Context(), d))
	return d.Output, size
}

func sizeOf(path string) int64 { return must(os.Stat(path)).Size() }

func sameBytes(a, b string) bool { return must(weights.Sum(a)).Equal(must(weights.Sum(b))) }

func largestGap(a, b []float64) (gap float64) {
	for i := range a {
		if a[i] != b[i] {
			gap = max(gap, math.Abs(a[i]-b[i]))
		}
	}
	return gap
}
