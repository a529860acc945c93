package weights

import (
	"context"
	"fmt"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// Array is a tensor with its values, in row-major order.
type Array struct {
	Name   string
	DType  DType
	Shape  []int
	Values []float64
}

// Write saves arrays to path, replacing what is there. Values are rounded to the nearest of their
// type. NaN and infinity are written for F64, F32, F16 and BF16; any other value that its type
// cannot hold is an error. In an .npz, types that numpy lacks become F32.
func Write(path string, format Format, arrays []Array) error {
	tensors := make([]tensorfile.Tensor, len(arrays))
	for i, a := range arrays {
		d, err := a.check()
		if err != nil {
			return named(path, &tensorfile.TensorError{Name: a.Name, Err: err})
		}
		tensors[i] = tensorfile.Tensor{Name: a.Name, Shape: a.Shape}
		tensors[i].DType = tensorfile.Storable(string(format), d)
	}
	w, err := tensorfile.Lay(string(format), tensors, tensorfile.Frame{})
	if err == nil {
		err = w.Create(path, false)
	}
	if err != nil {
		return named(path, err)
	}
	buffer := make([]byte, min(w.Size(), tensorfile.Window))
	for block := 0; block < w.Blocks() && err == nil; block++ {
		err = w.WriteBlock(block, buffer, func(s tensorfile.Segment, data []byte) error {
			a, d := arrays[s.Tensor], tensors[s.Tensor].DType
			for i, value := range a.Values[s.First:][:s.Count] {
				if !kernel.Put(data[i*d.Size():], d, value) {
					return &tensorfile.TensorError{Name: a.Name, Err: fmt.Errorf("%v does not fit in %s", value, d)}
				}
			}
			return nil
		})
	}
	if err == nil {
		_, err = w.Finish(context.Background())
	}
	if err != nil {
		w.Discard()
		return named(path, err)
	}
	return nil
}

func (a Array) check() (kernel.DType, error) {
	count, err := tensorfile.CountValues(a.Shape)
	if err != nil {
		return 0, err
	}
	if count != int64(len(a.Values)) {
		return 0, fmt.Errorf("shape %v takes %d values, got %d", a.Shape, count, len(a.Values))
	}
	return tensorfile.NamedType(string(a.DType))
}
