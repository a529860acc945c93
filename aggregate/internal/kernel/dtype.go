// Package kernel holds the arithmetic on runs of little-endian tensor values.
//
// Every function gives the same bits on every machine, with or without assembly. To that end the
// assembly fuses a multiplication with an addition only where that cannot change a result, and Go code
// wraps each product in float64(), without which the compiler fuses on arm64 and with GOAMD64=v3.
package kernel

import "math"

// DType is an element type.
type DType uint8

// The element types. The zero DType is none of them.
const (
	F64 DType = iota + 1
	F32
	F16
	BF16
	F8E4M3
	F8E5M2
	F8E4M3FNUZ
	F8E5M2FNUZ
	I64
	I32
	I16
	I8
	U64
	U32
	U16
	U8
	Bool
)

type traits struct {
	name     string
	size     int
	mantissa int     // stored bits; 0 for integers
	bias     int     // of the exponent
	max      float64 // the largest finite value
	// A value is not finite when all these bits are set; they end just below the sign. The FNUZ
	// types have none: their one NaN takes the place of negative zero.
	special uint64
}

var dtypes = [...]traits{
	F64:        {"F64", 8, 52, 1023, math.MaxFloat64, 0x7ff << 52},
	F32:        {"F32", 4, 23, 127, math.MaxFloat32, 0xff << 23},
	F16:        {"F16", 2, 10, 15, 65504, 0x7c00},
	BF16:       {"BF16", 2, 7, 127, 0x1.fep127, 0x7f80},
	F8E4M3:     {"F8_E4M3", 1, 3, 7, 448, 0x7f},
	F8E5M2:     {"F8_E5M2", 1, 2, 15, 57344, 0x7c},
	F8E4M3FNUZ: {"F8_E4M3FNUZ", 1, 3, 8, 240, 0},
	F8E5M2FNUZ: {"F8_E5M2FNUZ", 1, 2, 16, 57344, 0},
	I64:        {name: "I64", size: 8, max: math.MaxInt64},
	I32:        {name: "I32", size: 4, max: math.MaxInt32},
	I16:        {name: "I16", size: 2, max: math.MaxInt16},
	I8:         {name: "I8", size: 1, max: math.MaxInt8},
	U64:        {name: "U64", size: 8, max: math.MaxUint64},
	U32:        {name: "U32", size: 4, max: math.MaxUint32},
	U16:        {name: "U16", size: 2, max: math.MaxUint16},
	U8:         {name: "U8", size: 1, max: math.MaxUint8},
	Bool:       {name: "BOOL", size: 1, max: 1},
}

// Named returns the type that safetensors calls name, or 0.
func Named(name string) DType {
	for d := F64; d <= Bool; d++ {
		if dtypes[d].name == name {
			return d
		}
	}
	return 0
}

// String returns the type's name in safetensors.
func (d DType) String() string { return dtypes[d].name }

// Size returns the bytes per value.
func (d DType) Size() int { return dtypes[d].size }

// Float reports whether the type is floating-point.
func (d DType) Float() bool { return d < I64 }

func (d DType) signed() bool { return d < U64 }

// Holds reports whether every finite value of other is within d's range.
func (d DType) Holds(other DType) bool {
	return dtypes[d].max >= dtypes[other].max && (d.signed() || !other.signed())
}
