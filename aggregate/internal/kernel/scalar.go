package kernel

import (
	"encoding/binary"
	"math"
)

var le = binary.LittleEndian

const (
	signBit      = 1 << 63
	exponentBits = 0x7ff << 52
	fnuzNaN      = 0x80
)

func pow2(n int) float64 { return math.Float64frombits(uint64(1023+n) << 52) }

func (d DType) load(b []byte) uint64 {
	switch d.Size() {
	case 8:
		return le.Uint64(b)
	case 4:
		return uint64(le.Uint32(b))
	case 2:
		return uint64(le.Uint16(b))
	}
	return uint64(b[0])
}

func (d DType) store(b []byte, bits uint64) {
	switch d.Size() {
	case 8:
		le.PutUint64(b, bits)
	case 4:
		le.PutUint32(b, uint32(bits))
	case 2:
		le.PutUint16(b, uint16(bits))
	default:
		b[0] = byte(bits)
	}
}

func (d DType) decode(bits uint64) float64 {
	t := &dtypes[d]
	width := 8 * t.size
	switch {
	case d == F64:
		return math.Float64frombits(bits)
	case d == Bool:
		return float64(min(bits, 1))
	case !d.signed():
		return float64(bits)
	case !d.Float():
		return float64(int64(bits<<(64-width)) >> (64 - width))
	}
	sign := bits >> (width - 1)
	magnitude := bits &^ (sign << (width - 1))
	switch {
	case t.special == 0 && bits != fnuzNaN, magnitude < t.special:
	case magnitude == t.special && t.special != 0 && d != F8E4M3:
		return math.Inf(1 - 2*int(sign))
	default:
		return math.NaN()
	}
	return math.Float64frombits(sign<<63|magnitude<<(52-t.mantissa)) * pow2(1023-t.bias)
}

// encode rounds x to the nearest value of d, ties to even. It fails if there is none in range.
func (d DType) encode(x float64) (bits uint64, rounded float64, ok bool) {
	t := &dtypes[d]
	if d == F64 {
		return math.Float64bits(x), x, math.Abs(x) <= t.max
	}
	if !d.Float() {
		return d.encodeInteger(math.RoundToEven(x))
	}
	magnitude, sign := roundMagnitude(x, pow2(1-t.bias), pow2(52-t.mantissa)), math.Float64bits(x)>>63
	if t.special == 0 && magnitude == 0 {
		sign = 0
	}
	bits = sign<<(8*t.size-1) | math.Float64bits(magnitude*pow2(t.bias-1023))>>(52-t.mantissa)
	return bits, math.Copysign(magnitude, x), magnitude <= t.max
}

// roundMagnitude rounds |x| to a type with that smallest normal value, whose last place is scale
// times float64's. Adding a power of two with the same last place makes the hardware round. Going by
// way of float32 would round twice.
func roundMagnitude(x, smallest, scale float64) float64 {
	shift := float64(math.Float64frombits(max(math.Float64bits(x)&exponentBits, math.Float64bits(smallest))) * scale)
	return (math.Abs(x) + shift) - shift
}

func (d DType) encodeInteger(x float64) (bits uint64, rounded float64, ok bool) {
	top, bottom := dtypes[d].max, 0.0
	if d.signed() {
		bottom = -top - 1
	}
	switch {
	case !(x >= bottom && x <= top):
		return 0, x, false
	// float64 rounds the largest 64-bit integers up, and converting those back depends on the machine.
	case d == I64 && x == top:
		return math.MaxInt64, x, true
	case d == U64 && x == top:
		return math.MaxUint64, x, true
	case d.signed():
		return uint64(int64(x)), x, true
	}
	return uint64(x), x, true
}

// Negate changes the sign of each floating-point value.
func Negate(d DType, data []byte) {
	for i := d.Size() - 1; i < len(data); i += d.Size() {
		if dtypes[d].special != 0 || data[i]&^fnuzNaN != 0 {
			data[i] ^= 0x80
		}
	}
}

// Put stores one value, rounded as by Narrow, and reports whether d can hold it. Unlike Narrow, it
// takes NaN and infinity for floating-point types of 16 bits or more.
func Put(data []byte, d DType, x float64) bool {
	bits, _, ok := d.encode(x)
	if t := &dtypes[d]; d.Float() && t.size > 1 && (math.IsNaN(x) || math.IsInf(x, 0)) {
		bits, ok = math.Float64bits(x)>>63<<(8*t.size-1)|t.special, true
		if math.IsNaN(x) {
			bits |= 1 << (t.mantissa - 1)
		}
	}
	d.store(data, bits)
	return ok
}
