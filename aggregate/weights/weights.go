// Package weights reads and writes tensor files.
package weights

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Format is a kind of weight file. Its value is the usual extension.
type Format string

// The formats.
const (
	Safetensors Format = "safetensors"
	Torch       Format = "pt"
	NPZ         Format = "npz"
)

// FormatOf returns the format that a path's extension stands for.
func FormatOf(path string) (Format, error) {
	switch strings.ToLower(filepath.Ext(path)) {
	case ".safetensors":
		return Safetensors, nil
	case ".pt", ".pth", ".bin", ".ckpt":
		return Torch, nil
	case ".npz":
		return NPZ, nil
	}
	return "", fmt.Errorf("%s: the extension names no format; use .safetensors, .pt or .npz", path)
}

// DType is an element type, spelled as in safetensors.
type DType string

// The element types.
const (
	F64 DType = "F64"
	F32 DType = "F32"
)

// Tensor describes one tensor of a file.
type Tensor struct {
	Name  string `json:"name"`
	DType DType  `json:"dtype"`
	Shape []int  `json:"shape"`
}

// Array is a tensor with its values, in row-major order.
type Array struct {
	Name   string
	DType  DType
	Shape  []int
	Values []float64
}

type entry struct {
	DType   DType  `json:"dtype"`
	Shape   []int  `json:"shape"`
	Offsets [2]int `json:"data_offsets"`
}

// File is an open weight file.
type File struct {
	table map[string]entry
	data  []byte
}

// Open reads a file's table of tensors.
func Open(path string) (*File, error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if len(raw) < 8 || binary.LittleEndian.Uint64(raw) > uint64(len(raw)-8) {
		return nil, fmt.Errorf("%s: not a weight file", path)
	}
	n := 8 + binary.LittleEndian.Uint64(raw)
	f := &File{data: raw[n:]}
	if err := json.Unmarshal(raw[8:n], &f.table); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	delete(f.table, "__metadata__")
	for _, e := range f.table {
		if e.Offsets[1] > len(f.data) {
			return nil, fmt.Errorf("%s: the file is cut off", path)
		}
	}
	return f, nil
}

// Format returns the file's format.
func (f *File) Format() Format { return Safetensors }

// Close releases the file.
func (f *File) Close() error { return nil }

// Tensors lists the tensors.
func (f *File) Tensors() (list []Tensor) {
	for _, name := range slices.Sorted(maps.Keys(f.table)) {
		list = append(list, Tensor{name, f.table[name].DType, f.table[name].Shape})
	}
	return list
}

// Values reads a whole tensor in row-major order.
func (f *File) Values(name string) (values []float64, err error) {
	e := f.table[name]
	for b := f.data[e.Offsets[0]:e.Offsets[1]]; len(b) > 0; {
		switch e.DType {
		case F32:
			values, b = append(values, float64(math.Float32frombits(binary.LittleEndian.Uint32(b)))), b[4:]
		case F64:
			values, b = append(values, math.Float64frombits(binary.LittleEndian.Uint64(b))), b[8:]
		default:
			return nil, fmt.Errorf("dtype %s is not supported", e.DType)
		}
	}
	return values, nil
}

// Write saves arrays to path.
func Write(path string, format Format, arrays []Array) error {
	if format != Safetensors {
		return fmt.Errorf("format %s is not supported", format)
	}
	table := map[string]entry{}
	var data []byte
	for _, a := range arrays {
		start := len(data)
		for _, v := range a.Values {
			if a.DType == F32 {
				data = binary.LittleEndian.AppendUint32(data, math.Float32bits(float32(v)))
			} else {
				data = binary.LittleEndian.AppendUint64(data, math.Float64bits(v))
			}
		}
		table[a.Name] = entry{a.DType, append([]int{}, a.Shape...), [2]int{start, len(data)}}
	}
	header, err := json.Marshal(table)
	if err != nil {
		return err
	}
	return os.WriteFile(path, slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, data), 0o666)
}
