// Package delta holds the arithmetic of package codec: exact and quantized differences between runs of
// little-endian values. Every function gives the same bits with and without assembly.
package delta

import "encoding/binary"

var le = binary.LittleEndian

// Split writes the first byte of every difference to planes, then the second, and so on. It subtracts
// values of so many bytes as integers, and moves the sign to the lowest bit, so that small differences
// have zeros in their upper planes. Without a base it moves only the sign, which leaves a float's exponent
// in a plane of its own.
func Split(planes, values, base []byte, width int) {
	count := len(values) / width
	flip, bits := flipFor(base), 8*width
	for i := splitFast(planes, values, base, width); i < count; i++ {
		difference := load(values, i, width) - load(base, i, width)
		negative := difference >> (bits - 1) & 1
		code := difference<<1 ^ -negative&flip
		for plane := range width {
			planes[plane*count+i] = byte(code >> (8 * plane))
		}
	}
}

// Join undoes Split.
func Join(values, planes, base []byte, width int) {
	count := len(values) / width
	flip, bits := flipFor(base), 8*width
	for i := joinFast(values, planes, base, width); i < count; i++ {
		var code uint64
		for plane := range width {
			code |= uint64(planes[plane*count+i]) << (8 * plane)
		}
		negative := code & 1
		difference := (code^-negative&flip)<<(64-bits)>>(65-bits) | negative<<(bits-1)
		store(values, i, width, difference+load(base, i, width))
	}
}

// flipFor returns the bits to invert in the code of a negative number.
func flipFor(base []byte) uint64 {
	if base == nil {
		return 1
	}
	return 1<<64 - 1
}

// load returns value i, or zero if there is no data.
func load(data []byte, i, width int) uint64 {
	switch {
	case data == nil:
		return 0
	case width == 8:
		return le.Uint64(data[8*i:])
	case width == 4:
		return uint64(le.Uint32(data[4*i:]))
	case width == 2:
		return uint64(le.Uint16(data[2*i:]))
	}
	return uint64(data[i])
}

func store(data []byte, i, width int, value uint64) {
	switch width {
	case 8:
		le.PutUint64(data[8*i:], value)
	case 4:
		le.PutUint32(data[4*i:], uint32(value))
	case 2:
		le.PutUint16(data[2*i:], uint16(value))
	default:
		data[i] = byte(value)
	}
}
