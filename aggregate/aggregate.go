// Package aggregate combines weight files into a new model.
package aggregate

import (
	"context"
	"errors"
	"math"
	"slices"

	"github.com/fedsub/fedsub/aggregate/weights"
)

// Input is one update.
type Input struct {
	Path   string
	Weight int64
	Digest *weights.Digest
}

// Request describes one server step.
type Request struct {
	Inputs              []Input
	Base                string
	BaseDigest          *weights.Digest
	State               string
	Strategy            Strategy
	Step                int
	Output, OutputState string
	Format              weights.Format
	Sync                bool
}

// Result describes what Run wrote.
type Result struct {
	Format           weights.Format
	Digest           weights.Digest
	StateDigest      *weights.Digest
	Norm, ChangeNorm float64
}

// Summary is what Inspect finds in one tensor.
type Summary struct {
	weights.Tensor
	NonFinite int64 `json:"non_finite"`
}

func load(index int, path string, like []weights.Array) (arrays []weights.Array, err error) {
	f, err := weights.Open(path)
	if err != nil {
		return nil, &InputError{index, path, "", err}
	}
	defer f.Close()
	for _, t := range f.Tensors() {
		v, err := f.Values(t.Name)
		if slices.ContainsFunc(v, func(x float64) bool { return x-x != 0 }) {
			err = errors.New("holds NaN or infinity")
		}
		if err != nil {
			return nil, &InputError{index, path, t.Name, err}
		}
		arrays = append(arrays, weights.Array{Name: t.Name, DType: t.DType, Shape: t.Shape, Values: v})
	}
	if like != nil && !slices.EqualFunc(arrays, like, func(a, b weights.Array) bool { return a.Name == b.Name && slices.Equal(a.Shape, b.Shape) }) {
		return nil, &InputError{index, path, "", errors.New("names or shapes differ from the model's")}
	}
	return arrays, nil
}

// Run averages the inputs.
func Run(_ context.Context, r Request) (res Result, err error) {
	if r.Strategy.Name != "" && r.Strategy.Name != fedAvg {
		return res, errors.New("only fedavg is supported")
	}
	var base, sum []weights.Array
	if r.Base != "" {
		if base, err = load(baseIndex, r.Base, nil); err != nil {
			return res, err
		}
	}
	like, total := base, 0.0
	for i, in := range r.Inputs {
		if in.Digest != nil {
			d, err := weights.Sum(in.Path)
			if err == nil && !d.Equal(*in.Digest) {
				err = ErrDigest
			}
			if err != nil {
				return res, &InputError{i, in.Path, "", err}
			}
		}
		arrays, err := load(i, in.Path, like)
		if err != nil {
			return res, err
		}
		like, total = arrays, total+float64(in.Weight)
		for t, a := range arrays {
			if i == 0 {
				sum = append(sum, weights.Array{Name: a.Name, DType: a.DType, Shape: a.Shape, Values: make([]float64, len(a.Values))})
			}
			for j, v := range a.Values {
				sum[t].Values[j] += float64(v * float64(in.Weight))
			}
		}
	}
	if total == 0 {
		return res, errors.New("the weights sum to zero")
	}
	for t, a := range sum {
		for j := range a.Values {
			a.Values[j] /= total
			res.Norm = math.Hypot(res.Norm, a.Values[j])
			if base != nil {
				res.ChangeNorm = math.Hypot(res.ChangeNorm, a.Values[j]-base[t].Values[j])
			}
		}
	}
	res.Format = weights.Safetensors
	if err = weights.Write(r.Output, res.Format, sum); err == nil {
		res.Digest, err = weights.Sum(r.Output)
	}
	return res, err
}

// Check validates an update and returns its digest.
func Check(_ context.Context, path, like string) (d weights.Digest, err error) {
	var model []weights.Array
	if like != "" {
		if model, err = load(baseIndex, like, nil); err != nil {
			return d, err
		}
	}
	if _, err := load(0, path, model); err != nil {
		return d, err
	}
	return weights.Sum(path)
}

// Inspect lists a file's tensors.
func Inspect(_ context.Context, path string) (list []Summary, err error) {
	f, err := weights.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	for _, t := range f.Tensors() {
		v, err := f.Values(t.Name)
		if err != nil {
			return nil, err
		}
		list = append(list, Summary{t, int64(len(slices.DeleteFunc(v, func(x float64) bool { return x-x == 0 })))})
	}
	return list, nil
}
