package codec

import (
	"encoding/binary"
	"math/bits"
)

// appendSparse appends, for each byte of data that is not zero, the number of zeros since the last such
// byte as a varint, and the byte.
func appendSparse(to, data []byte) []byte {
	const highBits, lowBits = 0x8080808080808080, 0x7f7f7f7f7f7f7f7f
	// gatherHighBits moves the high bit of each byte into the top byte of a product.
	const gatherHighBits = 0x0002040810204081
	next := 0
	for start := 0; start < len(data); start += 64 {
		var padded [64]byte
		stretch := &padded
		if start+64 <= len(data) {
			stretch = (*[64]byte)(data[start:])
		} else {
			copy(padded[:], data[start:])
		}
		var set uint64 // It has a bit for each byte that is not zero.
		for i := range 8 {
			word := le.Uint64(stretch[8*i:])
			flags := (word&lowBits + lowBits | word) & highBits
			set = set>>8 | flags*gatherHighBits&(0xff<<56)
		}
		for ; set != 0; set &= set - 1 {
			at := start + bits.TrailingZeros64(set)
			to = append(binary.AppendUvarint(to, uint64(at-next)), data[at])
			next = at + 1
		}
	}
	return to
}

// readSparse undoes appendSparse.
func readSparse(data, coded []byte) error {
	clear(data)
	for len(coded) > 0 {
		zeros, size := binary.Uvarint(coded)
		if size <= 0 || size == len(coded) || zeros >= uint64(len(data)) {
			return errDamaged
		}
		data[zeros] = coded[size]
		data, coded = data[zeros+1:], coded[size+1:]
	}
	return nil
}
