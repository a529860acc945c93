package tensorfile

import (
	"errors"
	"sort"
	"sync/atomic"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
)

var errCRC = errors.New("the zip CRC does not match, so the file is damaged; save or copy it again")

// member is a run of a zip file's bytes under one CRC-32. A CRC is the XOR of its pieces' CRCs, each
// shifted by the number of bytes after it, so pieces may come in any order.
type member struct {
	offset, size int64
	// residue starts as the recorded CRC and ends as 0, or for a file being written, the reverse.
	residue uint32
	owned   bool // a Tap sees its bytes, so Verify need not read them
}

// members are in order of offset.
type members []member

// within returns the members that lie at least partly in [start, end).
func (ms members) within(start, end int64) members {
	first := sort.Search(len(ms), func(i int) bool { return ms[i].offset+ms[i].size > start })
	last := first
	for last < len(ms) && ms[last].offset < end {
		last++
	}
	return ms[first:last]
}

// add takes in the file's bytes at offset, for those members that are or are not owned.
func (ms members) add(data []byte, offset int64, owned bool) {
	end := offset + int64(len(data))
	touched := ms.within(offset, end)
	for i := range touched {
		m := &touched[i]
		if m.owned != owned {
			continue
		}
		from, to := max(m.offset, offset), min(m.offset+m.size, end)
		part := kernel.ShiftCRC(kernel.CRC(data[from-offset:to-offset]), m.offset+m.size-to)
		for {
			if old := atomic.LoadUint32(&m.residue); atomic.CompareAndSwapUint32(&m.residue, old, old^part) {
				break
			}
		}
	}
}

// Own declares that each value of the tensor will be read exactly once through a Tap. If the tensor
// fills a zip member, those reads then compute its CRC. Calls for one file must not overlap.
func (p *Place) Own(count int64) {
	if p.view != nil || count == 0 {
		return
	}
	size := count * int64(p.DType.Size())
	if ms := p.Source.members.within(p.offset, p.offset+1); len(ms) == 1 && !ms[0].owned && ms[0].offset == p.offset && ms[0].size == size {
		ms[0].owned, p.owner = true, true
	}
}

// CRCError reports a damaged zip member, once Verify has run. It asks for the place of each of n
// tensors, to name the one that lies there.
func (s *Source) CRCError(n int, tensor func(i int) (name string, place *Place)) error {
	for _, m := range s.members {
		if m.residue == 0 {
			continue
		}
		for i := range n {
			if name, p := tensor(i); p.Source == s && p.offset >= m.offset && p.offset <= m.offset+m.size {
				return &TensorError{name, errCRC}
			}
		}
		return errCRC
	}
	return nil
}

func (ms members) anyUnowned(start, end int64) bool {
	touched := ms.within(start, end)
	for i := range touched {
		if !touched[i].owned {
			return true
		}
	}
	return false
}
