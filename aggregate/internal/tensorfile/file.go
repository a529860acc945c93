// Package tensorfile finds, reads, verifies and writes the tensors of weight files. It treats every
// file as hostile. Its errors leave out the file's path, which callers add.
package tensorfile

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"unicode/utf8"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/pickle"
)

// The formats, named by their usual extensions.
const (
	Safetensors = "safetensors"
	Torch       = "pt"
	NPZ         = "npz"
)

// Limits on a file. The manual states them.
const (
	maxFile    = 16 << 40
	maxHeader  = 32 << 20 // bytes of a safetensors header, an index or a zip directory
	maxTensors = 200_000
	maxShards  = 10_000
	maxName    = 4096
	maxRank    = 32
	maxValues  = 1 << 48
	// Ties, zero strides and compression make tensors larger than their file, up to this.
	expansionFactor    = 100
	expansionAllowance = 1 << 30
)

// Tensor describes a tensor and says where its values are.
type Tensor struct {
	Name  string
	Shape []int
	Place
}

// Len returns the number of values.
func (t *Tensor) Len() int64 {
	n := int64(1)
	for _, size := range t.Shape {
		n *= int64(size)
	}
	return n
}

// Bytes returns the size of the values when laid out one after another.
func (t *Tensor) Bytes() int64 { return t.Len() * int64(t.DType.Size()) }

// TensorError is a fault of one tensor.
type TensorError struct {
	Name string
	Err  error
}

func (e *TensorError) Error() string { return fmt.Sprintf("tensor %.200q: %v", e.Name, e.Err) }
func (e *TensorError) Unwrap() error { return e.Err }

// Frame is what a file holds besides tensors, and a file written in its likeness should keep.
type Frame struct {
	Metadata map[string]string // of safetensors
	levels   []level           // of torch, from the outermost wrapper to the state_dict
}

// level is one dict on the way to a torch file's tensors.
type level struct {
	key        string        // of the next level
	items      []pickle.Item // plain values beside it
	attributes any           // a state_dict's _metadata
}

// File is an open weight file. Only its table has been read.
type File struct {
	Format  string
	Tensors []Tensor  // in the file's order; for safetensors, that of the data
	Sources []*Source // the file itself, then its shards if it is an index; of a folder, all that were read
	Shards  []Shard   // of an index or a folder
	Frame

	// Dir is set for a folder. Indexes and Others are the paths there of its files that hold no values.
	Dir             string
	Indexes, Others []string
}

// Open opens one file with a budget of its own.
func Open(path string) (*File, error) { return NewBudget(1).Open(path) }

// Open reads a file's table, telling its format by content, or the tables of a folder.
func (b *Budget) Open(path string) (*File, error) {
	f, err := b.open(path, true)
	if errors.Is(err, ErrFolder) && isFolder(path) {
		return b.openFolder(path)
	}
	return f, err
}

func (b *Budget) open(path string, mayBeIndex bool) (*File, error) {
	source, err := b.OpenSource(path)
	if err != nil {
		return nil, err
	}
	f := &File{Sources: []*Source{source}}
	err = f.parse(b, mayBeIndex)
	if err == nil {
		err = f.validate()
	}
	if err != nil {
		f.Close()
		return nil, err
	}
	b.settle(source)
	return f, nil
}

// Close releases the file and its shards.
func (f *File) Close() {
	for _, source := range f.Sources {
		source.Close()
	}
}

func (f *File) parse(b *Budget, mayBeIndex bool) error {
	source := f.Sources[0]
	head := make([]byte, min(source.Size, 64))
	if err := source.read(head, 0); err != nil {
		return err
	}
	starts := func(prefix string) bool { return bytes.HasPrefix(head, []byte(prefix)) }
	switch {
	case len(head) == 0:
		return errors.New("the file is empty")
	case starts("PK\x03\x04"), starts("PK\x05\x06"):
		return f.parseZip()
	case starts("\x80") && bytes.Contains(head, []byte(legacyMagic)):
		return f.parseLegacy()
	case len(head) > 8 && head[8] == '{' && head[7] == 0:
		return f.parseSafetensors(b, le.Uint64(head))
	case mayBeIndex && bytes.HasPrefix(bytes.TrimLeft(head, byteOrderMark+" \t\r\n"), []byte("{")):
		return f.parseIndex(b)
	case starts(npyMagic):
		return errors.New("a single .npy array has no name; save it with numpy.savez")
	case starts("version https://git-lfs"):
		return errors.New("this is a Git LFS pointer; fetch the weights with git lfs pull")
	case starts("\x80"):
		return errors.New("this looks like a bare pickle; save the state_dict with torch.save")
	}
	return errors.New("not a weight file: want safetensors, torch.save, .npz or a sharded index")
}

func (f *File) validate() error {
	if err := validateTensors(f.Tensors); err != nil {
		return err
	}
	var size int64
	for _, source := range f.Sources {
		size += source.Size
	}
	room := expansionAllowance + expansionFactor*min(size, maxFile)
	for i := range f.Tensors {
		room -= f.Tensors[i].Bytes()
		if room < 0 {
			return fmt.Errorf("the tensors are over %d times larger than the file; save them contiguous and uncompressed", expansionFactor)
		}
	}
	return nil
}

var errTooMany = fmt.Errorf("there are more than %d tensors", maxTensors)

func validateTensors(tensors []Tensor) error {
	if len(tensors) > maxTensors {
		return errTooMany
	}
	seen := make(map[string]bool, len(tensors))
	for _, t := range tensors {
		switch {
		case len(t.Name) > maxName || !utf8.ValidString(t.Name):
			return &TensorError{t.Name, fmt.Errorf("a name must be UTF-8 of at most %d bytes", maxName)}
		case seen[t.Name]:
			return &TensorError{t.Name, errors.New("the name occurs twice")}
		}
		seen[t.Name] = true
	}
	return nil
}

// CountValues returns the number of values in a shape, if it is within the limits.
func CountValues(shape []int) (int64, error) {
	if len(shape) > maxRank {
		return 0, fmt.Errorf("has %d dimensions; the limit is %d", len(shape), maxRank)
	}
	count, empty := int64(1), false
	for _, size := range shape {
		if size < 0 || int64(size) > maxValues/count {
			return 0, fmt.Errorf("shape %v is negative or too large", shape)
		}
		count, empty = count*int64(max(size, 1)), empty || size == 0
	}
	if empty {
		return 0, nil
	}
	return count, nil
}

// NamedType returns the type that safetensors calls name.
func NamedType(name string) (kernel.DType, error) {
	if d := kernel.Named(name); d != 0 {
		return d, nil
	}
	return 0, unsupportedType(name)
}

func unsupportedType(name string) error {
	return fmt.Errorf("dtype %.40q is not supported; use real floating-point numbers, integers or bool", name)
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
