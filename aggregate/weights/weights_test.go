package weights_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/aggregate/weights"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestWrittenFilesReadBack(t *testing.T) {
	arrays := []weights.Array{
		{Name: "z/ü\"", DType: weights.F64, Shape: []int{2, 2}, Values: []float64{0.1, math.NaN(), math.Inf(-1), 4}},
		{Name: "scalar", DType: weights.I32, Shape: []int{}, Values: []float64{-7}},
		{Name: "half", DType: weights.F16, Shape: []int{3}, Values: []float64{0.5, math.Inf(1), math.NaN()}},
		{Name: "empty", DType: weights.U16, Shape: []int{3, 0}, Values: []float64{}},
		{Name: "mask", DType: weights.Bool, Shape: []int{2}, Values: []float64{1, 0}},
	}
	for _, format := range []weights.Format{weights.Safetensors, weights.Torch, weights.NPZ} {
		path := filepath.Join(t.TempDir(), "no extension")
		ok(t, weights.Write(path, format, arrays))
		f, err := weights.Open(path)
		ok(t, err)
		var got []weights.Array
		for _, tensor := range f.Tensors() {
			values, err := f.Values(tensor.Name)
			ok(t, err)
			got = append(got, weights.Array{Name: tensor.Name, DType: tensor.DType, Shape: tensor.Shape, Values: values})
		}
		if diff := cmp.Diff(arrays, got, cmpopts.EquateNaNs()); diff != "" || f.Format() != format {
			t.Errorf("%s read as %s: %s", format, f.Format(), diff)
		}
		if _, err := f.Values("absent"); err == nil {
			t.Error("read a tensor that is not there")
		}
		ok(t, f.Close())
	}
}

func TestWriteRefusesAndLeavesNothing(t *testing.T) {
	one := weights.Array{Name: "w", DType: weights.U8, Values: []float64{1}}
	for words, arrays := range map[string][]weights.Array{
		"occurs twice":          {one, one},
		"takes 2 values, got 0": {{DType: weights.F32, Shape: []int{2}}},
		"not supported":         {{DType: "C64", Values: []float64{1}}},
		"256 does not fit":      {{DType: weights.U8, Values: []float64{256}}},
		"reserves this name":    {{Name: "__metadata__", DType: weights.U8, Values: []float64{1}}},
	} {
		path := filepath.Join(t.TempDir(), "w")
		if err := weights.Write(path, weights.Safetensors, arrays); err == nil || !strings.Contains(err.Error(), words) || !strings.Contains(err.Error(), path) {
			t.Errorf("got %v, want the path and %q", err, words)
		}
		if _, err := weights.Open(path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("after %q, opening gave %v", words, err)
		}
	}
}

func TestFormatOf(t *testing.T) {
	for path, want := range map[string]weights.Format{
		"a.safetensors": weights.Safetensors, "a.NPZ": weights.NPZ, "a.pt": weights.Torch, "a.pth": weights.Torch,
		"a.bin": weights.Torch, "a.b.ckpt": weights.Torch, "a.pt/b": "", "a.onnx": "",
	} {
		if got, err := weights.FormatOf(path); got != want || (err == nil) != (want != "") {
			t.Errorf("%s: got %q, %v", path, got, err)
		}
	}
}

func TestSumIsTheHashOfEachBlock(t *testing.T) {
	data := make([]byte, weights.BlockSize+3)
	for i := 0; i < len(data); i += 1001 {
		data[i] = byte(i)
	}
	whole := xxh3.Hash(data[:weights.BlockSize])
	for size, blocks := range map[int]string{
		0: "", 5: fmt.Sprint(xxh3.Hash(data[:5])), weights.BlockSize: fmt.Sprint(whole),
		len(data): fmt.Sprint(whole, ",", xxh3.Hash(data[weights.BlockSize:])),
	} {
		path := filepath.Join(t.TempDir(), "any")
		ok(t, os.WriteFile(path, data[:size], 0o644))
		digest, err := weights.Sum(path)
		ok(t, err)
		text, err := json.Marshal(digest)
		ok(t, err)
		if want := fmt.Sprintf(`{"size":%d,"blocks":[%s]}`, size, blocks); string(text) != want {
			t.Errorf("got %s, want %s", text, want)
		}
	}
}
