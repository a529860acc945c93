package aggregate

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path/filepath"
	"slices"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
	"github.com/fedsub/fedsub/aggregate/weights"
)

var errNonFinite = errors.New("it holds NaN or infinity")

// Check validates a file or a folder before it is published, in about one pass, and returns its digest.
// It must parse, have good zip CRCs and hold no NaN. Unless like is empty, it must also have the names
// and shapes of the model at like, values that the model's types can hold, and no infinity but the
// model's own; and it may not be a sharded index outside a folder. A fault is an *InputError, with
// Index 0 for path and -1 for like.
func Check(ctx context.Context, path, like string) (weights.Digest, error) {
	budget := tensorfile.NewBudget(2)
	in := &input{Input: Input{Path: path}}
	file, err := in.open(budget)
	if err != nil {
		return weights.Digest{}, err
	}
	defer file.Close()
	var m *model
	if like != "" {
		base := &input{Input: Input{Path: like}, index: baseIndex}
		template, err := base.open(budget)
		if err != nil {
			return weights.Digest{}, err
		}
		defer template.Close()
		m = new(newModel("the model", template))
	}
	covered := file.Sources[:1]
	if file.Dir != "" {
		covered = file.Sources
	}
	for _, source := range covered {
		source.Hash()
	}
	if err := check(ctx, file, m); err != nil {
		return weights.Digest{}, in.fault(err)
	}
	if file.Dir == "" {
		return weights.Digest{Size: covered[0].Size, Blocks: covered[0].Sums()}, nil
	}
	digest, err := digestOfFolder(ctx, file)
	if err != nil {
		return weights.Digest{}, in.fault(err)
	}
	return digest, nil
}

// digestOfFolder adds the other files to the checksums that reading the weights has given.
func digestOfFolder(ctx context.Context, folder *tensorfile.File) (weights.Digest, error) {
	var files []weights.FileDigest
	for _, source := range folder.Sources {
		files = append(files, weights.FileDigest{Name: source.Name, Size: source.Size, Blocks: source.Sums()})
	}
	for _, name := range folder.Others {
		size, blocks, err := tensorfile.Sum(ctx, filepath.Join(folder.Dir, name))
		if err != nil {
			return weights.Digest{}, fmt.Errorf("%s: %w", name, err)
		}
		files = append(files, weights.FileDigest{Name: name, Size: size, Blocks: blocks})
	}
	return weights.DigestOfFiles(files), nil
}

func check(ctx context.Context, file *tensorfile.File, m *model) (err error) {
	if err := refuseEmpty(file); err != nil {
		return err
	}
	var matched []*tensorfile.Tensor
	if m != nil {
		if len(file.Sources) > 1 && file.Dir == "" {
			return errors.New("an update must be one file or a folder, not a sharded index; save its shards in a folder at that path")
		}
		// This comes before any value is read, so that the model's size bounds the work.
		matched, err = m.match(file)
		if err != nil {
			return err
		}
	}
	counts, err := file.Audit(ctx)
	if err != nil {
		return err
	}
	for i, count := range counts {
		if count == 0 {
			continue
		}
		t := &file.Tensors[i]
		var like *tensorfile.Tensor
		if k := slices.Index(matched, t); k >= 0 {
			like = &m.tensors[k]
		}
		sound, err := hasOnlyInfinitiesOf(ctx, t, like)
		if err == nil && !sound {
			err = fmt.Errorf("%w, in %d of %d values", errNonFinite, count, t.Len())
		}
		if err != nil {
			return &tensorfile.TensorError{Name: t.Name, Err: err}
		}
	}
	for i, t := range matched {
		if target := m.tensors[i].DType; !target.Holds(t.DType) {
			if err := t.Scan(ctx, func(data []byte) error { return checkRange(target, t.DType, data) }); err != nil {
				return err
			}
		}
	}
	return nil
}

// checkRange fails if a finite value in data, of type d, is out of target's range.
func checkRange(target, d kernel.DType, data []byte) error {
	var values [stripValues]float64
	var narrowed [8 * stripValues]byte
	for strip := range slices.Chunk(data, stripValues*d.Size()) {
		values := values[:len(strip)/d.Size()]
		kernel.Widen(values, d, strip)
		for i, value := range values {
			if math.IsInf(value, 0) {
				values[i] = 0
			}
		}
		if !kernel.Narrow(narrowed[:], target, values, 1) {
			return fmt.Errorf("it is %s, with a value that the model's %s cannot hold", d, target)
		}
	}
	return nil
}

// Summary is what Inspect finds in one tensor.
type Summary struct {
	weights.Tensor
	NonFinite int64 `json:"non_finite"` // how many values are NaN or infinite
}

// Inspect reads a whole file and describes its tensors, in the file's order. A fault, such as a bad
// zip CRC, is an *InputError.
func Inspect(ctx context.Context, path string) ([]Summary, error) {
	in := &input{Input: Input{Path: path}}
	file, err := in.open(tensorfile.NewBudget(1))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	counts, err := file.Audit(ctx)
	if err != nil {
		return nil, in.fault(err)
	}
	list := make([]Summary, len(counts))
	for i, t := range file.Tensors {
		list[i] = Summary{weights.Tensor{Name: t.Name, DType: weights.DType(t.DType.String()), Shape: t.Shape}, counts[i]}
	}
	return list, nil
}
