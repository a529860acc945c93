package tensorfile

import (
	"slices"
	"sort"
	"strings"
)

// Layout is a Writer for each shard of a model. It numbers tensors and blocks through all of them, so
// that the blocks of different shards are made side by side.
type Layout struct {
	Writers []*Writer
	// Each Writer's first tensor and first block have these numbers. The last entry counts them all.
	firstTensor, firstBlock []int
}

// LayShards plans the files of a model. It changes each tensor's type to one that its shard can store.
func LayShards(shards []Shard, tensors []Tensor) (*Layout, error) {
	l := &Layout{firstTensor: []int{0}, firstBlock: []int{0}}
	for i, shard := range shards {
		held := tensors[l.firstTensor[i]:][:shard.Tensors]
		for k := range held {
			held[k].DType = Storable(shard.Format, held[k].DType)
		}
		if shard.Prefix != "" {
			held = slices.Clone(held)
			for k := range held {
				held[k].Name = strings.TrimPrefix(held[k].Name, shard.Prefix)
			}
		}
		w, err := Lay(shard.Format, held, shard.Frame)
		if err != nil {
			return nil, err
		}
		l.Writers = append(l.Writers, w)
		l.firstTensor = append(l.firstTensor, l.firstTensor[i]+shard.Tensors)
		l.firstBlock = append(l.firstBlock, l.firstBlock[i]+w.Blocks())
	}
	return l, nil
}

// Blocks returns the number of blocks in all shards.
func (l *Layout) Blocks() int { return l.firstBlock[len(l.Writers)] }

// LargestSize returns the size of the largest shard.
func (l *Layout) LargestSize() (size int64) {
	for _, w := range l.Writers {
		size = max(size, w.Size())
	}
	return size
}

// locate returns a block's Writer, the block's number there, and the number of that Writer's first tensor.
func (l *Layout) locate(block int) (w *Writer, own, firstTensor int) {
	i := sort.SearchInts(l.firstBlock, block+1) - 1
	return l.Writers[i], block - l.firstBlock[i], l.firstTensor[i]
}

// Middle is as for a Writer.
func (l *Layout) Middle(block int) (Segment, bool) {
	w, own, firstTensor := l.locate(block)
	s, found := w.Middle(own)
	s.Tensor += firstTensor
	return s, found
}

// Segments is as for a Writer.
func (l *Layout) Segments(block int) []Segment {
	w, own, firstTensor := l.locate(block)
	segments := w.Segments(own)
	for i := range segments {
		segments[i].Tensor += firstTensor
	}
	return segments
}

// WriteBlock is as for a Writer.
func (l *Layout) WriteBlock(block int, buffer []byte, fill func(s Segment, data []byte) error) error {
	w, own, firstTensor := l.locate(block)
	return w.WriteBlock(own, buffer, func(s Segment, data []byte) error {
		s.Tensor += firstTensor
		return fill(s, data)
	})
}
