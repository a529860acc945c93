package delta

import "math"

// Block is the number of values that share a scale.
const Block = 256

const (
	magnitudeBits = 1<<31 - 1
	infinityBits  = 0xff << 23
	// A block whose values are all below this counts as zero, since the inverse of its scale could overflow.
	leastPeak = 0x1p-100
)

// Levels returns the largest multiple of a scale that a code of so many bits stands for.
func Levels(bits int) int { return 1<<(bits-1) - 1 }

// Quantize rounds whole blocks of float32 values to multiples, from -levels to levels, of one float32
// scale for each block. A value's code is a byte: its multiple plus levels. If a value is not finite,
// Quantize returns false.
func Quantize(codes, scales, values []byte, levels int) (finite bool) {
	for block := range len(values) / (4 * Block) {
		data := values[4*Block*block:][:4*Block]
		bits := peakBits(data)
		if bits >= infinityBits {
			return false
		}
		var scale, inverse float32
		if peak := math.Float32frombits(bits); peak >= leastPeak {
			scale, inverse = peak/float32(levels), float32(levels)/peak
		}
		putFloat(scales, block, scale)
		round(codes[Block*block:][:Block], data, inverse, levels)
	}
	return true
}

// Expand writes the float32 values that whole blocks of codes stand for.
func Expand(values, codes, scales []byte, levels int) {
	for block := range len(codes) / Block {
		data, blockCodes, scale := values[4*Block*block:][:4*Block], codes[Block*block:][:Block], floatAt(scales, block)
		if expandFast(data, blockCodes, scale, levels) {
			continue
		}
		for i, code := range blockCodes {
			putFloat(data, i, float32(int(code)-levels)*scale)
		}
	}
}

// peakBits returns the largest magnitude in a block. As integers, the bits of magnitudes have the same
// order as the numbers, with NaN above infinity.
func peakBits(block []byte) uint32 {
	peak, done := peakFast(block)
	for i := 0; !done && i < Block; i++ {
		peak = max(peak, le.Uint32(block[4*i:])&magnitudeBits)
	}
	return peak
}

func round(codes, block []byte, inverse float32, levels int) {
	if roundFast(codes, block, inverse, levels) {
		return
	}
	// The last place of this number is 1, so adding it rounds to a whole number, with ties to even.
	const shift = 0x1.8p23
	for i := range codes {
		multiple := float32(floatAt(block, i)*inverse) + shift
		codes[i] = byte(math.Float32bits(multiple)) + byte(levels)
	}
}

// NibbleGroup is the number of four-bit codes that are packed together.
const NibbleGroup = 16

const lowNibbles = 0x0f0f0f0f0f0f0f0f

// PackNibbles halves whole groups of four-bit codes.
func PackNibbles(packed, codes []byte) {
	for ; len(codes) >= NibbleGroup && len(packed) >= 8; codes, packed = codes[NibbleGroup:], packed[8:] {
		le.PutUint64(packed, le.Uint64(codes)|le.Uint64(codes[8:])<<4)
	}
}

// UnpackNibbles undoes PackNibbles.
func UnpackNibbles(codes, packed []byte) {
	for ; len(codes) >= NibbleGroup && len(packed) >= 8; codes, packed = codes[NibbleGroup:], packed[8:] {
		pairs := le.Uint64(packed)
		le.PutUint64(codes, pairs&lowNibbles)
		le.PutUint64(codes[8:], pairs>>4&lowNibbles)
	}
}
