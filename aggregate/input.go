package aggregate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"

	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// input is a file that a job reads: an update, the base or the state.
type input struct {
	Input
	index int     // as in InputError
	scale float64 // below 1 for an update that is clipped

	sources []*tensorfile.Source
	model   *model
	places  []tensorfile.Place // of the model's tensors
}

// fault lays an error at this input's door, unless the cause is elsewhere.
func (in *input) fault(err error) error {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, tensorfile.ErrSpill) {
		return err
	}
	if tensor, ok := errors.AsType[*tensorfile.TensorError](err); ok {
		return &InputError{in.index, in.Path, tensor.Name, tensor.Err}
	}
	return &InputError{in.index, in.Path, "", err}
}

func (in *input) tensorFault(tensor int, err error) error {
	return in.fault(&tensorfile.TensorError{Name: in.model.tensors[tensor].Name, Err: err})
}

func (in *input) open(budget *tensorfile.Budget) (*tensorfile.File, error) {
	file, err := budget.Open(in.Path)
	if err != nil {
		return nil, in.fault(err)
	}
	in.sources = file.Sources
	if in.Digest != nil {
		if err := in.compareSize(in.sources[0].Size); err != nil {
			return nil, in.fault(err)
		}
		in.sources[0].Hash()
	}
	return file, nil
}

func (in *input) close() {
	for _, source := range in.sources {
		source.Close()
	}
}

func (in *input) is(file fs.FileInfo) bool {
	return slices.ContainsFunc(in.sources, func(s *tensorfile.Source) bool { return os.SameFile(s.Info, file) })
}

// bind keeps, of all that is known about the file, only where the model's tensors are.
func (in *input) bind(ctx context.Context, file *tensorfile.File, m *model, spill *tensorfile.Spill) error {
	tensors, err := m.match(file)
	if err != nil {
		return in.fault(err)
	}
	in.model, in.places = m, make([]tensorfile.Place, len(tensors))
	for i, t := range tensors {
		p := &in.places[i]
		*p = t.Place
		if p.Deflated() {
			if err := spill.Expand(ctx, p); err != nil {
				return in.tensorFault(i, err)
			}
		} else {
			p.Own(t.Len())
		}
	}
	return nil
}

// verify completes the digest and the zip CRCs, after every value has gone through a Tap.
func (in *input) verify(ctx context.Context) error {
	for i, source := range in.sources {
		err := source.Verify(ctx)
		if err == nil && i == 0 && in.Digest != nil {
			err = in.compare(source.Size, source.Sums())
		}
		if err == nil {
			err = source.CRCError(len(in.places), func(i int) (string, *tensorfile.Place) { return in.model.tensors[i].Name, &in.places[i] })
		}
		if err != nil {
			return in.fault(err)
		}
	}
	return nil
}

func (in *input) compareSize(size int64) error {
	if size != in.Digest.Size {
		return fmt.Errorf("%w: it has %d bytes, not %d", ErrDigest, size, in.Digest.Size)
	}
	return nil
}

func (in *input) compare(size int64, blocks []uint64) error {
	err := in.compareSize(size)
	if err == nil && !slices.Equal(blocks, in.Digest.Blocks) {
		return ErrDigest
	}
	return err
}
