package tensorfile

import (
	"context"
	"sync/atomic"

	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/aggregate/internal/parallel"
)

// BlockSize is the number of bytes under each checksum of a digest.
const BlockSize = 4 << 20

// maxReaders bounds the goroutines, and so the buffers, of one pass over a file.
const maxReaders = 32

// Readers returns how many goroutines a pass over so many bytes should use.
func Readers(bytes int64) int { return min(parallel.Cores(), maxReaders, max(blocksIn(bytes), 1)) }

func blocksIn(size int64) int { return int((size + BlockSize - 1) / BlockSize) }

type block struct {
	sum     uint64
	claimed atomic.Bool // someone has hashed it, or is about to
}

// Hash makes Taps and Verify compute the file's digest.
func (s *Source) Hash() { s.blocks = make([]block, blocksIn(s.Size)) }

// Sums returns the checksum of each block, once Verify has run.
func (s *Source) Sums() []uint64 {
	sums := make([]uint64, len(s.blocks))
	for i := range sums {
		sums[i] = s.blocks[i].sum
	}
	return sums
}

// Sum returns any file's size and the checksums of its blocks.
func Sum(ctx context.Context, path string) (size int64, sums []uint64, err error) {
	s, err := new(Budget).OpenSource(path)
	if err != nil {
		return 0, nil, err
	}
	defer s.Close()
	s.Hash()
	if err := s.Verify(ctx); err != nil {
		return 0, nil, err
	}
	return s.Size, s.Sums(), nil
}

// Verify reads whatever the Taps have not: blocks without a checksum, and members without an owner.
func (s *Source) Verify(ctx context.Context) error { return s.sweep(ctx, nil) }

// sweep is Verify that also shows every byte to visit, if there is one. Each piece comes with the
// first bytes of the next, so that a value across the border can be seen whole.
func (s *Source) sweep(ctx context.Context, visit func(data []byte, offset, end int64)) error {
	const piece, overlap = bufferSize / 2, 7
	if s.blocks == nil && s.members == nil && visit == nil {
		return nil
	}
	return parallel.Do(ctx, Readers(s.Size), blocksIn(s.Size), func(_, b int) error {
		hash := s.blocks != nil && !s.blocks[b].claimed.Swap(true)
		var hasher xxh3.Hasher
		buffer := getBuffer()
		defer putBuffer(buffer)
		for start, stop := int64(b)*BlockSize, min(int64(b+1)*BlockSize, s.Size); start < stop; start += piece {
			end := min(start+piece, stop)
			if !hash && visit == nil && !s.members.anyUnowned(start, end) {
				continue
			}
			data := buffer[:min(end+overlap, s.Size)-start]
			if err := s.read(data, start); err != nil {
				return err
			}
			if visit != nil {
				visit(data, start, end)
			}
			s.members.add(data[:end-start], start, false)
			if hash {
				_, _ = hasher.Write(data[:end-start])
			}
		}
		if hash {
			s.blocks[b].sum = hasher.Sum64()
		}
		return nil
	})
}

// Tap reads tensors and checks their file on the way, while the bytes are in the processor's cache.
//
// A block must be hashed from start to end by one goroutine, and files differ in layout. So before
// a goroutine makes a block of output, its Tap claims the input's block that lines up best. The
// reads that fall into that block are hashed, and the Tap itself reads what they skip.
type Tap struct {
	source    *Source // nil while no block is claimed
	hasher    *xxh3.Hasher
	next, end int64
}

// Claim takes the block that holds a given value, if it is free and its file is to be hashed.
func (t *Tap) Claim(p *Place, index int64) {
	s := p.Source
	if s.blocks == nil || s.data != nil || p.view != nil {
		return
	}
	b := (p.offset + index*int64(p.DType.Size())) / BlockSize
	if s.blocks[b].claimed.Swap(true) {
		return
	}
	if t.hasher == nil {
		t.hasher = xxh3.New()
	}
	t.hasher.Reset()
	t.source, t.next, t.end = s, b*BlockSize, min((b+1)*BlockSize, s.Size)
}

// Read is like Place.Read.
func (t *Tap) Read(p *Place, data []byte, first int64) error {
	if err := p.Read(data, first); err != nil || p.view != nil {
		return err
	}
	start := p.offset + first*int64(p.DType.Size())
	if p.owner {
		p.Source.members.add(data, start, true)
	}
	end := min(start+int64(len(data)), t.end)
	// A short read far ahead is a small tensor out of order, and the long ones are still to come.
	stray := start-t.next > 64<<10 && len(data) < 4<<10
	if p.Source != t.source || start >= t.end || end <= t.next || stray {
		return nil
	}
	if err := t.catchUp(start); err != nil {
		return err
	}
	_, _ = t.hasher.Write(data[t.next-start : end-start])
	t.next = end
	return nil
}

// Release finishes the claimed block, if there is one.
func (t *Tap) Release() error {
	if t.source == nil {
		return nil
	}
	err := t.catchUp(t.end)
	t.source.blocks[(t.end-1)/BlockSize].sum = t.hasher.Sum64()
	t.source = nil
	return err
}

func (t *Tap) catchUp(to int64) error {
	if t.next >= to {
		return nil
	}
	buffer := getBuffer()
	defer putBuffer(buffer)
	for t.next < to {
		data := buffer[:min(to-t.next, bufferSize)]
		if err := t.source.read(data, t.next); err != nil {
			return err
		}
		_, _ = t.hasher.Write(data)
		t.next += int64(len(data))
	}
	return nil
}
