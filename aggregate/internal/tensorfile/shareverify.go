package tensorfile

import (
	"context"
	"io"

	"github.com/zeebo/xxh3"
)

// Processes that each use a part of a file also share the work of verifying it. A block is hashed by
// the process that uses most of it. Another that uses some of that block, maybe through another host's
// cache, must have seen the same bytes. So both hash those bytes, which are called a border, and
// the XOR of all processes' hashes of borders is zero.

// Span returns bytes of the file that include count values of the tensor, from position first on.
func (p *Place) Span(first, count int64) Span {
	width := int64(p.DType.Size())
	if !p.Strided() {
		return Span{p.offset + first*width, p.offset + (first+count)*width}
	}
	var last int64
	for _, a := range p.view.axes {
		last += (a.size - 1) * a.from
	}
	return Span{p.offset, p.offset + (last+1)*width}
}

// Duty is what one process verifies of a file.
type Duty struct {
	source  *Source
	owns    []bool // of each block
	borders []Span
}

// Divide limits Taps and Verify to the duty of one process, given the bytes that each uses. Hash
// must have been called.
func (s *Source) Divide(used [][]Span, process int) Duty {
	merged := make([]spans, len(used))
	for i := range used {
		merged[i] = merge(used[i])
	}
	duty := Duty{source: s, owns: make([]bool, len(s.blocks))}
	for block := range s.blocks {
		bounds := Span{int64(block) * BlockSize, int64(block+1) * BlockSize}
		owner, most := block%len(used), int64(0)
		for i := range merged {
			if size := merged[i].within(bounds).size(); size > most {
				owner, most = i, size
			}
		}
		duty.owns[block] = owner == process
		for i := range merged {
			if i != owner && (i == process || owner == process) {
				duty.borders = append(duty.borders, merged[i].within(bounds)...)
			}
		}
	}
	s.hashOnly(duty.Owns)
	return duty
}

// SkipCRCs keeps Taps and Verify from computing zip CRCs, which only a reader of the whole file can check.
func (s *Source) SkipCRCs() { s.members = nil }

func (s *Source) hashOnly(wanted func(block int) bool) {
	for block := range s.blocks {
		if !wanted(block) {
			s.blocks[block].claimed.Store(true)
		}
	}
}

// Owns reports whether the process hashes a block.
func (d Duty) Owns(block int) bool { return d.owns[block] }

// HashBorders returns the XOR of the hashes of the process's borders.
func (d Duty) HashBorders(ctx context.Context) (sum uint64, err error) {
	buffer := getBuffer()
	defer putBuffer(buffer)
	for _, border := range d.borders {
		if err := ctx.Err(); err != nil {
			return 0, err
		}
		hasher := xxh3.NewSeed(uint64(border.Start))
		if _, err := io.CopyBuffer(hasher, io.NewSectionReader(d.source, border.Start, border.size()), buffer[:]); err != nil {
			return 0, err
		}
		sum ^= hasher.Sum64()
	}
	return sum, nil
}
