package tensorfile

import (
	"bufio"
	"compress/flate"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"sync"
)

// deflated describes a compressed .npy, which starts at its Place's offset.
type deflated struct {
	packed int64
	skip   int64 // bytes of header, once inflated
	size   int64 // bytes of values
	crc    uint32
}

type inflater struct {
	io.Reader
	in *bufio.Reader
}

var inflaters = sync.Pool{New: func() any {
	in := bufio.NewReader(nil)
	return &inflater{flate.NewReader(in), in}
}}

func newInflater(packed io.Reader) *inflater {
	z := inflaters.Get().(*inflater)
	z.in.Reset(packed)
	_ = z.Reader.(flate.Resetter).Reset(z.in, nil) // never fails
	return z
}

func (z *inflater) release() {
	z.in.Reset(nil)
	inflaters.Put(z)
}

// Deflated reports whether the values are compressed. Read needs them expanded first.
func (p *Place) Deflated() bool { return p.view != nil && p.view.deflated != nil }

// inflate passes on the values as they are stored, never more than the shape calls for, and checks
// their CRC.
func (p *Place) inflate(ctx context.Context, visit func(data []byte) error) error {
	d, sum := p.view.deflated, crc32.NewIEEE()
	z := newInflater(io.NewSectionReader(p.Source, p.offset, d.packed))
	defer z.release()
	buffer := getBuffer()
	defer putBuffer(buffer)
	in := io.TeeReader(z, sum)
	if _, err := io.ReadFull(in, buffer[:d.skip]); err != nil {
		return fmt.Errorf("decompress: %w", err)
	}
	for left := d.size; left > 0; left -= bufferSize {
		data := buffer[:min(left, bufferSize)]
		if _, err := io.ReadFull(in, data); err != nil {
			return fmt.Errorf("decompress: %w", err)
		}
		if err := errors.Join(ctx.Err(), visit(data)); err != nil {
			return err
		}
	}
	if sum.Sum32() != d.crc {
		return errCRC
	}
	return nil
}

// expanded returns the place of the values once inflate has put them in source.
func (p *Place) expanded(source *Source, offset int64) Place {
	v := *p.view
	v.deflated = nil
	return Place{Source: source, offset: offset, view: v.ifNeeded(), DType: p.DType}
}

// Expand inflates the values into memory, and makes p point there.
func (p *Place) Expand(ctx context.Context) error {
	data := []byte{}
	err := p.inflate(ctx, func(more []byte) error {
		data = append(data, more...)
		return nil
	})
	if err == nil {
		*p = p.expanded(&Source{Size: int64(len(data)), data: data}, 0)
	}
	return err
}

// ErrSpill marks a failure to write a Spill, which is no fault of the file being read.
var ErrSpill = errors.New("expand compressed tensors")

// Spill is a nameless file for compressed tensors, which can be read only from start to end.
type Spill struct {
	Dir string

	mu     sync.Mutex
	source Source
}

// Expand inflates the values into the spill, and makes p point there. Calls may run side by side,
// but not beside reads.
func (s *Spill) Expand(ctx context.Context, p *Place) error {
	start, err := s.reserve(p.view.deflated.size)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrSpill, err)
	}
	out := io.NewOffsetWriter(s.source.file, start)
	err = p.inflate(ctx, func(data []byte) error {
		if _, err := out.Write(data); err != nil {
			return fmt.Errorf("%w: %w", ErrSpill, err)
		}
		return nil
	})
	if err == nil {
		*p = p.expanded(&s.source, start)
	}
	return err
}

func (s *Spill) reserve(size int64) (offset int64, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.source.file == nil {
		s.source.file, err = os.CreateTemp(s.Dir, ".spill-*")
		if err != nil {
			return 0, err
		}
		err = os.Remove(s.source.file.Name())
	}
	s.source.Size += size
	return s.source.Size - size, err
}

// Close frees the disk space.
func (s *Spill) Close() { s.source.Close() }
