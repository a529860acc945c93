//go:build !purego

package kernel

import "golang.org/x/sys/cpu"

// Each function here does as many leading values as the assembly can, and returns their number.

const bitF16C = 1 << 29 // of CPUID's leaf 1

var supported = cpu.X86.HasAVX2 && cpu.X86.HasFMA && features(1)&bitF16C != 0

// Accelerated reports whether assembly is in use.
func Accelerated() bool { return supported && !Portable }

func whole(n, stride int) int {
	if !Accelerated() {
		return 0
	}
	return n - n%stride
}

func addFast(sums []float64, d DType, sources [][]byte, weights []float64, fresh bool) int {
	n := whole(len(sums), Stride)
	if n == 0 || len(sources) == 0 {
		return 0
	}
	switch d {
	case F64:
		addF64(sums[:n], sources, weights, fresh)
	case F32:
		addF32(sums[:n], sources, weights, fresh)
	case F16:
		addF16(sums[:n], sources, weights, fresh)
	case BF16:
		addBF16(sums[:n], sources, weights, fresh)
	default:
		return 0
	}
	return n
}

// narrowFast stores what is out of range as NaN or infinity.
func narrowFast(data []byte, d DType, values []float64, divisor float64) int {
	n, t := whole(len(values), Stride), &dtypes[d]
	if n == 0 {
		return 0
	}
	switch d {
	case F64:
		narrowF64(data, values[:n], divisor)
	case F32:
		narrowF32(data, values[:n], divisor)
	case F16:
		narrowF16(data, values[:n], divisor, pow2(1-t.bias), pow2(52-t.mantissa))
	case BF16:
		narrowBF16(data, values[:n], divisor, pow2(1-t.bias), pow2(52-t.mantissa))
	default:
		return 0
	}
	return n
}

// finitePrefix returns a number of leading bytes that hold only finite values.
func finitePrefix(data []byte, special, lowest, signs uint64) int {
	n := whole(len(data), 128)
	if n == 0 || carries(data[:n], special, lowest)&signs != 0 {
		return 0
	}
	return n
}

func squaresFast(s *Squares, values []float64) int {
	n := whole(len(values), Stride)
	if n > 0 {
		addSquares(s, values[:n])
	}
	return n
}

func differencesFast(s *Squares, a, b []float64) int {
	n := whole(len(a), Stride)
	if n > 0 {
		addDifferences(s, a[:n], b)
	}
	return n
}

func sortFast(table []float64, width int, pairs [][2]uint32) bool {
	if width == 0 || whole(width, Stride) != width {
		return false
	}
	exchange(table, width, pairs)
	return true
}

func features(leaf uint32) (ecx uint32)

//go:noescape
func addF64(sums []float64, sources [][]byte, weights []float64, fresh bool)

//go:noescape
func addF32(sums []float64, sources [][]byte, weights []float64, fresh bool)

//go:noescape
func addF16(sums []float64, sources [][]byte, weights []float64, fresh bool)

//go:noescape
func addBF16(sums []float64, sources [][]byte, weights []float64, fresh bool)

//go:noescape
func narrowF64(data []byte, values []float64, divisor float64)

//go:noescape
func narrowF32(data []byte, values []float64, divisor float64)

//go:noescape
func narrowF16(data []byte, values []float64, divisor, smallest, scale float64)

//go:noescape
func narrowBF16(data []byte, values []float64, divisor, smallest, scale float64)

//go:noescape
func carries(data []byte, special, lowest uint64) uint64

//go:noescape
func addSquares(s *Squares, values []float64)

//go:noescape
func addDifferences(s *Squares, a, b []float64)

//go:noescape
func exchange(table []float64, width int, pairs [][2]uint32)
