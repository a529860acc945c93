package aggregate

import (
	"slices"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/parallel"
	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// None of these sizes changes a result.
const (
	// slotBytes is how much of an input is read at a time. Where one group holds all updates, it grows
	// toward longSlotBytes as far as that leaves room for a worker on every core.
	slotBytes     = 64 << 10
	longSlotBytes = 256 << 10
	// groupSlots is how many updates a mean adds in one pass.
	groupSlots = 8
	// stripValues is how many values go through all the arithmetic at a time, in the level 1 cache.
	stripValues = 2048
	// manyUpdates is where a job may have to reopen files for each read.
	manyUpdates = 64
	// rankBytes bounds one worker's slots where all updates must be there at once.
	rankBytes = 8 << 20
	// workBytes bounds all workers' buffers. The garbage collector may double it.
	workBytes = 20 << 20
)

// sizing is the shape of a job's workers.
type sizing struct {
	workers   int
	slots     int // for updates
	slotBytes int
	window    int // bytes
	piece     int // the most values read at a time
	strip     int // values
}

func (j *job) size() sizing {
	n := len(j.updates)
	s := sizing{slots: min(n, groupSlots), slotBytes: slotBytes, window: int(min(j.output.LargestSize(), tensorfile.Window))}
	strided := func(in *input) bool {
		return slices.ContainsFunc(in.places, func(p tensorfile.Place) bool { return p.Strided() })
	}
	for n <= groupSlots && s.slotBytes < longSlotBytes && s.workerBytes(j, 2*s.slotBytes)*parallel.Cores() <= workBytes {
		s.slotBytes *= 2
	}
	if n > manyUpdates || slices.ContainsFunc(j.updates, strided) {
		// Each read has a high fixed cost, so make few and long ones.
		s.slots, s.slotBytes = min(n, 2), tensorfile.Window
	}
	if j.Strategy.ranks() {
		s.slots, s.slotBytes = n, min(s.slotBytes, rankBytes/n)
	}
	var largest, longest int64
	for i, t := range j.model.tensors {
		largest, longest = max(largest, t.Len()*int64(j.roles[i].width)), max(longest, t.Len())
	}
	const unit = 8 * kernel.Stride // whole strides of any type
	s.slotBytes = max(min(s.slotBytes/unit, int(largest/unit)+1), 1) * unit
	s.piece = min(s.slotBytes/2, int(longest/kernel.Stride+1)*kernel.Stride)
	s.strip = min(stripValues, s.piece)
	s.workers = max(min(parallel.Cores(), workBytes/s.workerBytes(j, s.slotBytes)), 1)
	return s
}

// workerBytes is the memory of one worker with slots of that size.
func (s sizing) workerBytes(j *job, slotBytes int) int {
	const otherSlots, strips, hasherBytes = 2, 4, 1300
	bytes := s.window + (s.slots+otherSlots+len(j.oldBases))*slotBytes + strips*8*stripValues + len(j.updates)*hasherBytes
	if len(j.updates) > s.slots {
		bytes += 8 * s.piece
	}
	if j.optimizer != nil {
		bytes += 3 * slotBytes
	}
	var wides int64
	for i, t := range j.model.tensors {
		if j.roles[i].exact && !j.Strategy.ranks() {
			wides = max(wides, min(t.Len(), int64(slotBytes/8)))
		}
	}
	return bytes + 16*int(wides)
}
