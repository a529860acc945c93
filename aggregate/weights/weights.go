// Package weights reads and writes files of named tensors, without Python.
//
// It reads safetensors, torch.save (zip and legacy), .npz, sharded indexes and folders, and tells them apart
// by content. A pickle is read as data, and nothing in it is run. It writes safetensors, torch.save's
// zip form and .npz.
package weights

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// Format is a kind of weight file. Its value is the usual extension, without the dot.
type Format string

// The formats.
const (
	Safetensors Format = "safetensors"
	Torch       Format = "pt"
	NPZ         Format = "npz"
	// Folder is a model as save_pretrained leaves it: weights, perhaps in shards, beside other files.
	Folder Format = tensorfile.Folder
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
	F64        DType = "F64"
	F32        DType = "F32"
	F16        DType = "F16"
	BF16       DType = "BF16"
	F8E4M3     DType = "F8_E4M3"
	F8E5M2     DType = "F8_E5M2"
	F8E4M3FNUZ DType = "F8_E4M3FNUZ"
	F8E5M2FNUZ DType = "F8_E5M2FNUZ"
	I64        DType = "I64"
	I32        DType = "I32"
	I16        DType = "I16"
	I8         DType = "I8"
	U64        DType = "U64"
	U32        DType = "U32"
	U16        DType = "U16"
	U8         DType = "U8"
	Bool       DType = "BOOL"
)

// Tensor describes one tensor of a file. An empty Shape means a single value.
type Tensor struct {
	Name  string `json:"name"`
	DType DType  `json:"dtype"`
	Shape []int  `json:"shape"`
}

// File is an open weight file. Its methods, Close apart, are safe for concurrent use.
type File struct {
	path   string
	file   *tensorfile.File
	byName map[string]*tensorfile.Tensor
}

// Open reads a file's table of tensors, and none of their values.
func Open(path string) (*File, error) {
	file, err := tensorfile.Open(path)
	if err != nil {
		return nil, named(path, err)
	}
	f := &File{path, file, make(map[string]*tensorfile.Tensor, len(file.Tensors))}
	for i := range file.Tensors {
		f.byName[file.Tensors[i].Name] = &file.Tensors[i]
	}
	return f, nil
}

// Format returns the file's format; for an index, that of its shards.
func (f *File) Format() Format { return Format(f.file.Format) }

// Parts lists the files of a folder that belong to the model, by their paths there: those that its
// weights are read from, and the others. Both are empty for a file.
func (f *File) Parts() (weights, others []string) {
	if f.file.Dir == "" {
		return nil, nil
	}
	for _, source := range f.file.Sources {
		weights = append(weights, source.Name)
	}
	return weights, slices.Clone(f.file.Others)
}

// Close releases the file.
func (f *File) Close() error {
	f.file.Close()
	return nil
}

// Tensors lists the tensors in the file's order, under the names that the file gives them.
func (f *File) Tensors() []Tensor {
	list := make([]Tensor, len(f.file.Tensors))
	for i, t := range f.file.Tensors {
		list[i] = Tensor{t.Name, DType(t.DType.String()), slices.Clone(t.Shape)}
	}
	return list
}

// Values reads a whole tensor into memory, in row-major order. It checks neither that the values are
// finite nor the CRC of an uncompressed zip member; aggregate.Check does both.
func (f *File) Values(name string) ([]float64, error) {
	t, ok := f.byName[name]
	if !ok {
		return nil, fmt.Errorf("%s: there is no tensor %q", f.path, name)
	}
	place, data := t.Place, make([]byte, t.Bytes())
	var err error
	if place.Deflated() {
		err = place.Expand(context.Background())
	}
	if err == nil {
		err = place.Read(data, 0)
	}
	if err != nil {
		return nil, named(f.path, &tensorfile.TensorError{Name: name, Err: err})
	}
	values := make([]float64, t.Len())
	kernel.Widen(values, t.DType, data)
	return values, nil
}

// named puts the path before an error that does not have it yet.
func named(path string, err error) error {
	if system, ok := errors.AsType[*fs.PathError](err); ok && system.Path == path {
		return err
	}
	return fmt.Errorf("%s: %w", path, err)
}
