package aggregate

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
	"github.com/fedsub/fedsub/aggregate/weights"
)

var errNonFinite = errors.New("it holds NaN or infinity")

// Check validates a file before it is published, in about one pass, and returns its digest. The file
// must parse, have good zip CRCs and hold only finite values. Unless like is empty, it must also be
// one file with the names and shapes of the model at like, and values that the model's types can
// hold. A fault is an *InputError, with Index 0 for path and -1 for like.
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
		template.Close()
		m = new(newModel("the model", template))
	}
	source := file.Sources[0]
	source.Hash()
	if err := check(ctx, file, m); err != nil {
		return weights.Digest{}, in.fault(err)
	}
	return weights.Digest{Size: source.Size, Blocks: source.Sums()}, nil
}

func check(ctx context.Context, file *tensorfile.File, m *model) (err error) {
	if len(file.Tensors) == 0 {
		return errNoTensors
	}
	var matched []*tensorfile.Tensor
	if m != nil {
		if len(file.Sources) > 1 {
			return errors.New("an update must be one file, not a sharded index; save the state_dict whole")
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
		if t := file.Tensors[i]; count > 0 {
			return &tensorfile.TensorError{Name: t.Name, Err: fmt.Errorf("%w, in %d of %d values", errNonFinite, count, t.Len())}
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

// checkRange fails if a value in data, of type d, is out of target's range.
func checkRange(target, d kernel.DType, data []byte) error {
	var values [stripValues]float64
	var narrowed [8 * stripValues]byte
	for strip := range slices.Chunk(data, stripValues*d.Size()) {
		values := values[:len(strip)/d.Size()]
		kernel.Widen(values, d, strip)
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
