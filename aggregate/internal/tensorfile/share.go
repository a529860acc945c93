package tensorfile

import (
	"context"
	"errors"
	"fmt"
	"os"
)

// Processes on several hosts can write one file, each its Share. A network filesystem's client may
// write back a whole page for any byte that changed. So every page has one writer, and is written
// only with its final bytes, which makes it harmless to write a share again at any time. The pages that
// no share has to itself are left to Join.

// pageSize is the largest that Linux has on amd64 and arm64. It divides BlockSize.
const pageSize = 64 << 10

// Share is what one process writes of a file.
type Share struct {
	writer *Writer
	empty  bool  // the process has nothing to write in this file
	pages  spans // the whole pages that it has to itself
	// Its pages with a zip CRC are held in memory until that is known. The others are written at once.
	direct, held spans
	edges        spans // its bytes outside its pages

	heldBytes, edgeBytes patches
	firstCRCs            []uint32 // of each member, before any value
}

// ShareResult is what Join needs of a share that has been written.
type ShareResult struct {
	Pages []Span         `json:"pages,omitempty"`
	Edges []Patch        `json:"edges,omitempty"`
	Sums  map[int]uint64 `json:"sums,omitempty"` // of the blocks that lie within its pages
	CRCs  map[int]uint32 `json:"crcs,omitempty"` // what it adds to each zip member's
}

// ShareBlocks plans a share for each shard, for a process that writes the blocks from first up to end.
func (l *Layout) ShareBlocks(first, end int) []*Share {
	shares := make([]*Share, len(l.Writers))
	for i, w := range l.Writers {
		own := Span{int64(first-l.firstBlock[i]) * BlockSize, int64(end-l.firstBlock[i]) * BlockSize}
		shares[i] = w.planShare(merge([]Span{own.overlap(Span{0, w.size})}))
	}
	return shares
}

// ShareValues plans the share of a process that writes those values of a Scattered file.
func (w *Writer) ShareValues(segments []Segment) *Share {
	byTensor := w.extentsByTensor()
	var own []Span
	for _, s := range segments {
		e := byTensor[s.Tensor]
		own = append(own, Span{e.offset + s.First*e.width, e.offset + (s.First+s.Count)*e.width})
	}
	return w.planShare(merge(own))
}

func (w *Writer) planShare(own spans) *Share {
	// A member's header can be completed only by a process that sees all of its values.
	var incomplete, pagesWithCRCs []Span
	for i, l := range w.literals {
		if !l.late {
			continue
		}
		header := Span{l.offset, l.offset + int64(len(l.data))}
		if i < len(w.zipped) && own.covers(Span{header.Start, header.End + w.source.members[i].size}) {
			pagesWithCRCs = append(pagesWithCRCs, Span{pageStart(header.Start), pageStart(header.End + pageSize - 1)})
		} else {
			incomplete = append(incomplete, header)
		}
	}
	s := &Share{writer: w, empty: len(own) == 0}
	own = own.without(merge(incomplete))
	var pages []Span
	for _, s := range own {
		whole := Span{pageStart(s.Start + pageSize - 1), s.End}
		if s.End < w.size {
			whole.End = pageStart(s.End)
		}
		pages = append(pages, whole)
	}
	s.pages = merge(pages)
	s.direct = s.pages.without(merge(pagesWithCRCs))
	s.held = s.pages.without(s.direct)
	s.edges = own.without(s.pages)
	return s
}

func pageStart(offset int64) int64 { return offset - offset%pageSize }

// Memory returns how many bytes the share holds until it ends, and how many it hands to Join.
func (s *Share) Memory() (held, edges int64) { return s.held.size(), s.edges.size() }

// Reserve creates the file at its full size, for shares to fill. It fails if the file exists.
func (w *Writer) Reserve(path string, sync bool) error {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return err
	}
	w.adopt(file, path, sync)
	if err := errors.Join(file.Truncate(w.size), w.syncAndClose()); err != nil {
		w.Discard()
		return err
	}
	return nil
}

// reopen opens the file that Reserve made. It never creates one.
func (w *Writer) reopen(path string, sync bool) error {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	w.adopt(file, path, sync)
	info, err := file.Stat()
	if err == nil && info.Size() != w.size {
		return fmt.Errorf("%s has %d bytes, not %d, so it was not prepared for this request", path, info.Size(), w.size)
	}
	return err
}

// Begin lets the Writer write the share into the file that Reserve made. End or the Writer's Close must follow.
func (s *Share) Begin(path string) error {
	w := s.writer
	w.share = s
	s.heldBytes, s.edgeBytes = blankPatches(s.held), blankPatches(s.edges)
	for _, m := range w.source.members {
		s.firstCRCs = append(s.firstCRCs, m.residue)
	}
	if s.empty {
		return nil // a model's other shards need not be opened
	}
	return w.reopen(path, true)
}

func (s *Share) write(data []byte, offset int64) error {
	s.heldBytes.take(data, offset)
	s.edgeBytes.take(data, offset)
	for _, part := range s.direct.within(Span{offset, offset + int64(len(data))}) {
		if _, err := s.writer.source.file.WriteAt(data[part.Start-offset:part.End-offset], part.Start); err != nil {
			return err
		}
	}
	return nil
}

// End completes the share, syncs it and closes the file. It reads back those of its blocks that could
// not be hashed as they were written.
func (s *Share) End(ctx context.Context) (ShareResult, error) {
	w := s.writer
	if s.empty {
		return ShareResult{}, nil
	}
	if err := w.writePages(s.heldBytes); err != nil {
		return ShareResult{}, err
	}
	isOwn := func(block int) bool {
		start, end := w.bounds(block)
		return s.pages.covers(Span{start, end})
	}
	w.source.hashOnly(isOwn)
	if err := w.source.Verify(ctx); err != nil {
		return ShareResult{}, err
	}
	result := ShareResult{Pages: s.pages, Edges: s.edgeBytes, Sums: map[int]uint64{}, CRCs: map[int]uint32{}}
	for block, sum := range w.source.Sums() {
		if isOwn(block) {
			result.Sums[block] = sum
		}
	}
	for i, m := range w.source.members {
		if added := m.residue ^ s.firstCRCs[i]; added != 0 {
			result.CRCs[i] = added
		}
	}
	return result, w.syncAndClose()
}

func (w *Writer) fillLateLiterals(list patches) {
	w.fillCRCs()
	for _, l := range w.literals {
		if l.late {
			list.take(l.data, l.offset)
		}
	}
}

func (w *Writer) writePages(pages patches) error {
	w.fillLateLiterals(pages)
	for _, p := range pages {
		if _, err := w.source.file.WriteAt(p.Data, p.Offset); err != nil {
			return err
		}
	}
	return nil
}

// Join writes the pages that all the file's shares have left. Finish or Close must follow.
func (w *Writer) Join(path string, sync bool, shares []ShareResult) error {
	if err := w.reopen(path, sync); err != nil {
		return err
	}
	var written []Span
	for _, share := range shares {
		written = append(written, share.Pages...)
		for block := range w.source.blocks {
			if sum, hashed := share.Sums[block]; hashed {
				w.source.blocks[block].sum = sum
				w.source.blocks[block].claimed.Store(true)
			}
		}
		for i := range w.source.members {
			w.source.members[i].residue ^= share.CRCs[i]
		}
	}
	left := blankPatches(spans{{0, w.size}}.without(merge(written)))
	for _, share := range shares {
		for _, edge := range share.Edges {
			left.take(edge.Data, edge.Offset)
		}
	}
	w.joined = true
	return w.writePages(left)
}
