package tensorfile

import (
	"encoding/binary"
	"hash/crc32"
	"math"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
)

// archive/zip writes only from start to end, so the records of a stored zip are laid out here
// (PKWARE's APPNOTE, section 4.3). All use the zip64 forms, which keeps one path for every size.

const (
	zipAlignment = 64 // of each member's data, as torch.save has it, for torch.load with mmap=True
	zip64EndSize = 56
	zip64Version = 45
	inZip64      = uint32(math.MaxUint32) // the real number is in the zip64 field
	localCRCAt   = 14
	centralCRCAt = 16
)

// zipRecord goes with the literal and the member of the same index.
type zipRecord struct {
	name         string
	offset, size int64 // of the local header; of the data
	central      int   // where its record begins in the directory
}

func pack(b []byte, fields ...any) []byte {
	for _, field := range fields {
		if text, ok := field.(string); ok {
			b = append(b, text...)
		} else {
			b, _ = binary.Append(b, le, field) // only fixed-size integers get here
		}
	}
	return b
}

// common appends the fields that the local and the central record share.
func (r zipRecord) common(b []byte, extra int) []byte {
	const utf8Name, stored, midnight, january1980 = 1 << 11, 0, 0, 1<<5 | 1
	return pack(b, []uint16{zip64Version, utf8Name, stored, midnight, january1980},
		[]uint32{0, inZip64, inZip64}, []uint16{uint16(len(r.name)), uint16(extra)})
}

// addMember appends a member that holds prefix and then, if e is not nil, a tensor.
func (w *Writer) addMember(name string, prefix []byte, e *extent) {
	var values int64
	if e != nil {
		values = e.size
	}
	r := zipRecord{name: name, offset: w.size, size: int64(len(prefix)) + values}
	const fixed, extra = 30, 20 + 4
	padding := int(-(r.offset + fixed + int64(len(name)) + extra) & (zipAlignment - 1))
	b := pack(r.common([]byte("PK\x03\x04"), extra+padding), name,
		[]uint16{1, 16}, []int64{r.size, r.size}, "FB", uint16(padding), make([]byte, padding), prefix)
	w.zipped = append(w.zipped, r)
	w.literals = append(w.literals, literal{w.size, b, true})
	w.size += int64(len(b))
	w.source.members = append(w.source.members, member{w.size, values, kernel.ShiftCRC(crc32.ChecksumIEEE(prefix), values), true})
	if e != nil {
		e.offset = w.size
	}
	w.size += values
}

func (w *Writer) addDirectory() {
	var b []byte
	for i := range w.zipped {
		r := &w.zipped[i]
		r.central = len(b)
		b = pack(r.common(pack(b, "PK\x01\x02", uint16(zip64Version)), 28),
			[]uint16{0, 0, 0}, []uint32{0, inZip64}, r.name, []uint16{1, 24}, []int64{r.size, r.size, r.offset})
	}
	count, size := int64(len(w.zipped)), int64(len(b))
	b = pack(b, "PK\x06\x06", int64(zip64EndSize-12), []uint16{zip64Version, zip64Version}, []uint32{0, 0}, []int64{count, count, size, w.size})
	b = pack(b, "PK\x06\x07", uint32(0), w.size+size, uint32(1))
	few := uint16(min(count, math.MaxUint16))
	b = pack(b, "PK\x05\x06", []uint16{0, 0, few, few}, []uint32{uint32(size), uint32(min(w.size, math.MaxUint32))}, uint16(0))
	w.literals = append(w.literals, literal{w.size, b, true})
	w.size += int64(len(b))
}

func (w *Writer) fillCRCs() {
	for i, r := range w.zipped {
		crc, directory := w.source.members[i].residue, w.literals[len(w.zipped)]
		le.PutUint32(w.literals[i].data[localCRCAt:], crc)
		le.PutUint32(directory.data[r.central+centralCRCAt:], crc)
	}
}
