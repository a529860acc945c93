package aggregate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
	"github.com/fedsub/fedsub/aggregate/weights"
)

// input is a file that a job reads: an update, a base or the state.
type input struct {
	Input
	index int     // as in InputError
	scale float64 // below 1 for an update that is clipped

	oldBase   int  // of a late update: the index into the job's oldBases of the model that it began with
	late      bool // it began with an older model than the job's base
	isOldBase bool

	sources []*tensorfile.Source
	model   *model
	places  []tensorfile.Place // of the model's tensors
}

// fault lays an error at this input's door, unless the cause is elsewhere.
func (in *input) fault(err error) error {
	if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) || errors.Is(err, tensorfile.ErrSpill) {
		return err
	}
	fault := &InputError{Index: in.index, Path: in.Path, Err: err, OfBase: in.isOldBase}
	if tensor, ok := errors.AsType[*tensorfile.TensorError](err); ok {
		fault.Tensor, fault.Err = tensor.Name, tensor.Err
	}
	return fault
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
	for _, source := range in.covered() {
		if _, err := in.compareSize(source.Name, source.Size); err != nil {
			return nil, in.fault(err)
		}
		source.Hash()
	}
	return file, nil
}

// covered lists the sources that the digest speaks for.
func (in *input) covered() []*tensorfile.Source {
	switch {
	case in.Digest == nil:
		return nil
	case in.Digest.IsFolder():
		return in.sources
	}
	return in.sources[:1]
}

func (in *input) close() {
	for _, source := range in.sources {
		source.Close()
	}
}

// is reports whether file is the input's folder, or one that its weights are read from.
func (in *input) is(file fs.FileInfo) bool {
	if file.IsDir() {
		own, err := os.Stat(in.Path)
		return err == nil && os.SameFile(own, file)
	}
	return slices.ContainsFunc(in.sources, func(s *tensorfile.Source) bool { return os.SameFile(s.Info, file) })
}

// bind keeps, of all that is known about the file, only where the model's tensors are.
// Without a spill, it refuses compressed tensors.
func (in *input) bind(ctx context.Context, file *tensorfile.File, m *model, spill *tensorfile.Spill) error {
	tensors, err := m.match(file)
	if err != nil {
		return in.fault(err)
	}
	in.model, in.places = m, make([]tensorfile.Place, len(tensors))
	for i, t := range tensors {
		p := &in.places[i]
		*p = t.Place
		if p.Deflated() && spill == nil {
			return fmt.Errorf("%w: %s is compressed", ErrNotShareable, in.Path)
		}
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
		if err == nil && i < len(in.covered()) {
			err = in.compare(source.Name, source.Size, source.Sums())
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

// findMissing fails if a file that the digest lists is not in the folder. Reading what is there cannot tell.
func (in *input) findMissing() error {
	if in.Digest == nil {
		return nil
	}
	for _, file := range in.Digest.Files {
		if _, err := os.Stat(filepath.Join(in.Path, file.Name)); errors.Is(err, fs.ErrNotExist) {
			return in.fault(fmt.Errorf("%w: %s is missing", ErrDigest, file.Name))
		}
	}
	return nil
}

// compareSize returns what the digest says of one of the input's files, if that has the right size.
func (in *input) compareSize(name string, size int64) (weights.FileDigest, error) {
	manifest := in.Digest.Manifest()
	i := slices.IndexFunc(manifest, func(file weights.FileDigest) bool { return file.Name == name })
	switch {
	case i < 0:
		return weights.FileDigest{}, fmt.Errorf("%w: %s is not part of it", ErrDigest, cmp.Or(name, "a lone file"))
	case size != manifest[i].Size:
		return weights.FileDigest{}, fmt.Errorf("%w: %s has %d bytes, not %d", ErrDigest, cmp.Or(name, "it"), size, manifest[i].Size)
	}
	return manifest[i], nil
}

func (in *input) compare(name string, size int64, blocks []uint64) error {
	want, err := in.compareSize(name, size)
	if err == nil && !slices.Equal(blocks, want.Blocks) {
		return ErrDigest
	}
	return err
}
