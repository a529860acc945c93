package tensorfile

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sort"

	"github.com/zeebo/xxh3"
)

// Window is the number of bytes written at a time. It divides BlockSize.
const Window = 512 << 10

// Writer writes a file whose layout is known beforehand, so that its blocks can be made side by side.
// Every value is aligned to its size, and so lies in one window.
type Writer struct {
	tensors  []Tensor
	extents  []extent  // in the file's order
	literals []literal // all other bytes, in order
	zipped   []zipRecord
	size     int64
	sync     bool
	source   Source // the file, once it is created
	share    *Share // nil unless other processes write the rest of the file
	joined   bool   // Join has written all that the shares left
}

type literal struct {
	offset int64
	data   []byte
	late   bool // holds a CRC, which is known only at the end
}

// Segment is a run of one tensor's values.
type Segment struct {
	Tensor       int
	First, Count int64
}

// Lay plans a file. It uses the tensors' names, shapes and types, which must be Storable.
func Lay(format string, tensors []Tensor, frame Frame) (*Writer, error) {
	if err := validateTensors(tensors); err != nil {
		return nil, err
	}
	w := &Writer{tensors: tensors, extents: make([]extent, len(tensors))}
	for i := range tensors {
		w.extents[i] = extent{tensor: i, size: tensors[i].Bytes(), width: int64(tensors[i].DType.Size())}
	}
	switch format {
	case Safetensors:
		return w, w.laySafetensors(frame)
	case Torch:
		w.layTorch(frame)
		return w, nil
	case NPZ:
		return w, w.layNPZ()
	}
	return nil, fmt.Errorf("unknown format %q; use %s, %s or %s", format, Safetensors, Torch, NPZ)
}

// Create creates or empties the file. Finish or Discard must follow.
func (w *Writer) Create(path string, sync bool) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o666)
	if err != nil {
		return err
	}
	w.adopt(file, path, sync)
	return nil
}

func (w *Writer) adopt(file *os.File, path string, sync bool) {
	w.sync, w.source.path, w.source.file, w.source.Size = sync, path, file, w.size
	w.source.Hash()
}

// Size returns the file's size.
func (w *Writer) Size() int64 { return w.size }

// Blocks returns the number of blocks.
func (w *Writer) Blocks() int { return blocksIn(w.size) }

func (w *Writer) bounds(block int) (start, end int64) {
	return int64(block) * BlockSize, min(int64(block+1)*BlockSize, w.size)
}

func (e extent) segment(start, end int64) Segment {
	from, to := e.boundary(start), e.boundary(end)
	return Segment{e.tensor, (from - e.offset) / e.width, (to - from) / e.width}
}

// Middle returns a value at or just past the middle of a block, if there is one.
func (w *Writer) Middle(block int) (s Segment, ok bool) {
	start, end := w.bounds(block)
	middle := (start + end) / 2
	for _, e := range extentsWithin(w.extents, middle, end) {
		s = e.segment(middle, end)
		if s.Count > 0 {
			return s, true
		}
	}
	return s, false
}

// Segments returns the runs of values in a block.
func (w *Writer) Segments(block int) (segments []Segment) {
	start, end := w.bounds(block)
	for _, e := range extentsWithin(w.extents, start, end) {
		if e.size > 0 {
			segments = append(segments, e.segment(start, end))
		}
	}
	return segments
}

// WriteBlock writes and hashes one block, calling fill for its values in order. The buffer must hold
// a Window, or the whole file.
func (w *Writer) WriteBlock(block int, buffer []byte, fill func(s Segment, data []byte) error) error {
	first, last := w.bounds(block)
	hash := true
	var hasher xxh3.Hasher
	for start := first; start < last; start += Window {
		end := min(start+Window, last)
		window := buffer[:end-start]
		i := sort.Search(len(w.literals), func(i int) bool { return w.literals[i].offset+int64(len(w.literals[i].data)) > start })
		for ; i < len(w.literals) && w.literals[i].offset < end; i++ {
			l := w.literals[i]
			copy(window[max(l.offset-start, 0):], l.data[max(start-l.offset, 0):])
			hash = hash && !l.late
		}
		for _, e := range extentsWithin(w.extents, start, end) {
			if e.size == 0 {
				continue
			}
			if err := fill(e.segment(start, end), window[e.boundary(start)-start:e.boundary(end)-start]); err != nil {
				return err
			}
		}
		w.source.members.add(window, start, true)
		if hash {
			_, _ = hasher.Write(window)
		}
		if err := w.write(window, start); err != nil {
			return err
		}
	}
	if hash {
		w.source.blocks[block].sum = hasher.Sum64()
		w.source.blocks[block].claimed.Store(true)
	}
	if w.sync && w.Blocks() > 1 {
		startWriteback(w.source.file, first, last-first)
	}
	return nil
}

// Scattered prepares a safetensors file to be written in any order, instead of by blocks. It returns
// a function that writes values of a tensor from position first on.
func (w *Writer) Scattered() func(tensor int, first int64, data []byte) error {
	w.literals[0].late = true
	byTensor := w.extentsByTensor()
	return func(tensor int, first int64, data []byte) error {
		e := byTensor[tensor]
		return w.write(data, e.offset+first*e.width)
	}
}

func (w *Writer) extentsByTensor() []extent {
	byTensor := make([]extent, len(w.extents))
	for _, e := range w.extents {
		byTensor[e.tensor] = e
	}
	return byTensor
}

func (w *Writer) write(data []byte, offset int64) error {
	if w.share != nil {
		return w.share.write(data, offset)
	}
	_, err := w.source.file.WriteAt(data, offset)
	return err
}

// Finish completes and closes the file, and returns its blocks' checksums. It reads back only the
// blocks that could not be hashed as they were written.
func (w *Writer) Finish(ctx context.Context) ([]uint64, error) {
	if !w.joined {
		if err := w.writeLateLiterals(); err != nil {
			return nil, err
		}
	}
	if err := w.source.Verify(ctx); err != nil {
		return nil, err
	}
	return w.source.Sums(), w.syncAndClose()
}

func (w *Writer) writeLateLiterals() error {
	w.fillCRCs()
	for _, l := range w.literals {
		if l.late {
			if err := w.write(l.data, l.offset); err != nil {
				return err
			}
		}
	}
	return nil
}

func (w *Writer) syncAndClose() (err error) {
	file := w.source.file
	if w.sync {
		err = file.Sync()
	}
	w.source.file = nil
	return errors.Join(err, file.Close()) // NFS reports a full disk as late as close
}

// Close releases the file, if it is still open, and leaves it as it is.
func (w *Writer) Close() { w.source.Close() }

// Discard removes what Create made, even after Finish.
func (w *Writer) Discard() {
	w.source.Close()
	if info, err := os.Lstat(w.source.path); err == nil && info.Mode().IsRegular() {
		os.Remove(w.source.path)
	}
}
