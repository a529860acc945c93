package kernel

import (
	"hash/crc32"
	"math"
)

// CRC is crc32.ChecksumIEEE, and twice as fast on processors that the library has no wide code for.
func CRC(data []byte) uint32 {
	folded, rest := foldFast(data)
	if folded == nil {
		return crc32.ChecksumIEEE(data)
	}
	// The fold has applied the starting value, so Update must not.
	return crc32.Update(crc32.Update(math.MaxUint32, crc32.IEEETable, folded), crc32.IEEETable, rest)
}

// ShiftCRC multiplies crc by x^(8·bytes), modulo the CRC's polynomial.
func ShiftCRC(crc uint32, bytes int64) uint32 {
	for i := 0; bytes > 0; i, bytes = i+1, bytes>>1 {
		if bytes&1 != 0 {
			crc = multiplyCRC(crc, crcPowers[i])
		}
	}
	return crc
}

// crcPowers[i] is x^(8·2^i). The highest bit stands for x^0.
var crcPowers = func() (powers [63]uint32) {
	powers[0] = 1 << (31 - 8)
	for i := 1; i < len(powers); i++ {
		powers[i] = multiplyCRC(powers[i-1], powers[i-1])
	}
	return powers
}()

func multiplyCRC(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.IEEE&-(b&1)
	}
	return product
}
