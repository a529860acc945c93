//go:build !purego

package kernel

import "golang.org/x/sys/cpu"

const (
	bitVPCLMULQDQ = 1 << 10 // of CPUID's leaf 7
	foldBytes     = 128
)

// With AVX-512 the library is faster.
var folds = supported && features(7)&bitVPCLMULQDQ != 0 && !cpu.X86.HasAVX512

// foldFactors carry the two halves of 16 bytes foldBytes further on.
var foldFactors = [2]uint64{uint64(ShiftCRC(1<<31, foldBytes+4)) << 1, uint64(ShiftCRC(1<<31, foldBytes-4)) << 1}

// foldFast shortens all of data but a rest to a few bytes with the same CRC. It may return nil.
func foldFast(data []byte) (folded, rest []byte) {
	n := whole(len(data), foldBytes)
	if !folds || n < 16*foldBytes {
		return nil, nil
	}
	var short [foldBytes]byte
	fold(&short, data[:n], &foldFactors)
	return short[:], data[n:]
}

//go:noescape
func fold(folded *[foldBytes]byte, data []byte, factors *[2]uint64)
