package main

import (
	"encoding/json"
	"math"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

// withFiles returns a user who has weight files, but neither a home nor a sound configuration.
func withFiles(t *testing.T) *rig.Rig {
	r := rig.New(t)
	r.Configure("not: [a configuration")
	r.Env = append(r.Env, "FEDSUB_HOME="+os.DevNull, "HOME="+os.DevNull)
	for name, value := range map[string]float64{"a.safetensors": 0, "b.pt": 8, "c.npz": 100, "nan.pt": math.NaN()} {
		format, _ := weights.FormatOf(name)
		if err := weights.Write(r.Path(name), format, []weights.Array{{Name: "w", DType: weights.F32, Shape: []int{2}, Values: []float64{value, 1}}}); err != nil {
			t.Fatal(err)
		}
	}
	return r
}

func TestAggregate(t *testing.T) {
	t.Parallel()
	r := withFiles(t)
	for _, c := range []struct {
		out  string
		args []string
		want float64
	}{
		{"mean.npz", []string{"a.safetensors", "b.pt", "c.npz"}, 36},
		{"mean.pt", []string{"--weights", "1,2,5", "a.safetensors", "b.pt", "c.npz"}, 64.5},
		{"mean.pt", []string{"a.safetensors", "b.pt", "--weights", "0.25,0.75"}, 6},
		{"mean.safetensors", []string{"--strategy", "median", "a.safetensors", "b.pt", "c.npz"}, 8},
		{"mean.safetensors", []string{"--strategy", "trimmed_mean", "--trim", "0.34", "a.safetensors", "b.pt", "c.npz"}, 8},
		{"mean.safetensors", []string{"--strategy", "krum", "--select", "2", "a.safetensors", "b.pt", "c.npz"}, 4},
		{"b.pt", []string{"a.safetensors", "b.pt"}, 4},
	} {
		r.Expect(0, append([]string{"aggregate", "-o", c.out}, c.args...)...)
		f, err := weights.Open(r.Path(c.out))
		if err != nil {
			t.Fatal(err)
		}
		format, _ := weights.FormatOf(c.out)
		if got, err := toy.Read(r.Path(c.out)); err != nil || got[0] != c.want || f.Format() != format {
			t.Errorf("%v gave %v as %s, %v; want %v", c.args, got, f.Format(), err, c.want)
		}
		_ = f.Close()
	}
}

func TestAFailedAggregateLosesNothing(t *testing.T) {
	t.Parallel()
	r := withFiles(t)
	before := r.Read("b.pt")
	r.Write("cut.pt", before[:len(before)/2])
	contains(t, r.Expect(1, "aggregate", "-o", "b.pt", "b.pt", "nan.pt").Stderr, `nan.pt: tensor "w"`)
	contains(t, r.Expect(1, "aggregate", "-o", "b.pt", "b.pt", "cut.pt").Stderr, "cut.pt")
	contains(t, r.Expect(1, "aggregate", "-o", "b.pt", "missing.pt").Stderr, "missing.pt")
	contains(t, r.Expect(1, "aggregate", "-o", "nowhere/b.pt", "b.pt").Stderr, "cannot write nowhere/b.pt")
	for _, args := range [][]string{
		{"b.pt"}, {"-o", "b.pt"}, {"-o", "out.txt", "b.pt"},
		{"-o", "b.pt", "--weights", "1,2", "b.pt"},
		{"-o", "b.pt", "--strategy", "fedadam", "b.pt"},
		{"-o", "b.pt", "--strategy", "median", "--weights", "1", "b.pt"},
		{"-o", "b.pt", "--strategy", "trimmed_mean", "--trim", "0.7", "b.pt"},
		{"-o", "b.pt", "--strategy", "krum", "--faulty", "1", "b.pt", "b.pt", "b.pt"},
	} {
		r.Expect(2, append([]string{"aggregate"}, args...)...)
	}
	if files, _ := os.ReadDir(r.Dir); len(files) != 5 || r.Read("b.pt") != before {
		t.Errorf("b.pt has changed, or a file was left: %v", files)
	}
}

func TestWholeWeights(t *testing.T) {
	for list, want := range map[string][]int64{
		"600, 200,0": {600, 200, 0}, "0.25,0.75": {1, 3}, "0.1,.2,7e-1": {1, 2, 7}, "010,1.5": {20, 3},
		"": nil, "1,": nil, "0,0": nil, "-1,2": nil, "nan": nil, "0x10": nil, "1e999999999": nil, "1,1e-20": nil,
	} {
		got, err := wholeWeights(list)
		if !cmp.Equal(got, want) || (err == nil) != (want != nil) {
			t.Errorf("%q gave %v, %v; want %v", list, got, err, want)
		}
	}
}

func TestInspect(t *testing.T) {
	t.Parallel()
	r := withFiles(t)
	contains(t, r.Expect(0, "inspect", "b.pt").Stdout, "w       F32    [2]    2\n", "1 tensor, 2 values, all finite")
	var got []aggregate.Summary
	if err := json.Unmarshal([]byte(r.Expect(0, "inspect", "nan.pt", "--json").Stdout), &got); err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff([]aggregate.Summary{{Tensor: weights.Tensor{Name: "w", DType: weights.F32, Shape: []int{2}}, NonFinite: 1}}, got); diff != "" {
		t.Error(diff)
	}
	r.Expect(1, "inspect", r.Write("text.pt", "hello"))
	r.Expect(2, "inspect")
}
