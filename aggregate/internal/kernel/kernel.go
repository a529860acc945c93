package kernel

import (
	"bytes"
	"math"
	"math/bits"
	"sync"
)

// Stride is the number of values that the assembly takes at a time; Go code does the remainder.
const Stride = 32

// Portable turns the assembly off. Tests set it, to compare the two paths.
var Portable bool

// Sum sets each sum to that of weights[k] times the value of sources[k], added in order of k. The
// weights are whole numbers.
func Sum(sums []float64, d DType, sources [][]byte, weights []float64) {
	add(sums, d, sources, weights, true)
}

// Add is like Sum, but goes on from what sums holds.
func Add(sums []float64, d DType, sources [][]byte, weights []float64) {
	add(sums, d, sources, weights, false)
}

// Widen fills values from data.
func Widen(values []float64, d DType, data []byte) {
	add(values, d, [][]byte{data}, []float64{1}, true)
}

func add(sums []float64, d DType, sources [][]byte, weights []float64, fresh bool) {
	for k, source := range sources {
		_, _ = source[:len(sums)*d.Size():len(source)], weights[k] // the assembly checks no bounds
	}
	done := addFast(sums, d, sources, weights, fresh)
	sums = sums[done:]
	if fresh {
		for i := range sums {
			sums[i] = math.Float64frombits(signBit) // -0 + x is x, even where x is -0
		}
	}
	for k, source := range sources {
		addOne(sums, d, source[done*d.Size():], weights[k])
	}
}

// halves holds the value of every F16.
var halves = sync.OnceValue(func() *[1 << 16]float32 {
	var table [1 << 16]float32
	for bits := range table {
		table[bits] = float32(F16.decode(uint64(bits)))
	}
	return &table
})

func addOne(sums []float64, d DType, data []byte, weight float64) {
	switch {
	case d == F32:
		for i := range sums {
			sums[i] += float64(weight * float64(math.Float32frombits(le.Uint32(data[4*i:4*i+4]))))
		}
	case d == BF16:
		for i := range sums {
			sums[i] += float64(weight * float64(math.Float32frombits(uint32(le.Uint16(data[2*i:2*i+2]))<<16)))
		}
	case d == F16 && len(sums) >= Stride:
		table := halves()
		for i := range sums {
			sums[i] += float64(weight * float64(table[le.Uint16(data[2*i:2*i+2])]))
		}
	default:
		for i := range sums {
			sums[i] += float64(weight * d.decode(d.load(data[i*d.Size():])))
		}
	}
}

// Narrow divides values by divisor, rounds them once, to nearest and ties to even, and stores them
// in data. It leaves the rounded numbers in values. It returns false, with data and values
// unspecified, if one is not finite or is out of d's range.
func Narrow(data []byte, d DType, values []float64, divisor float64) bool {
	data = data[: len(values)*d.Size() : len(data)]
	done := narrowFast(data, d, values, divisor)
	switch t := &dtypes[d]; d {
	case F32:
		for i := done; i < len(values); i++ {
			rounded := float32(values[i] / divisor)
			values[i] = float64(rounded)
			le.PutUint32(data[4*i:4*i+4], math.Float32bits(rounded))
		}
	case BF16:
		smallest, scale := pow2(1-t.bias), pow2(52-t.mantissa)
		for i := done; i < len(values); i++ {
			x := values[i] / divisor
			values[i] = math.Copysign(roundMagnitude(x, smallest, scale), x)
			le.PutUint16(data[2*i:2*i+2], uint16(math.Float32bits(float32(values[i]))>>16))
		}
	default:
		for i := done; i < len(values); i++ {
			bits, rounded, ok := d.encode(values[i] / divisor)
			if !ok {
				return false
			}
			values[i] = rounded
			d.store(data[i*t.size:], bits)
		}
	}
	return NonFinite(d, data) == 0
}

// NonFinite counts the values that are NaN or infinite.
func NonFinite(d DType, data []byte) int {
	t := &dtypes[d]
	if !d.Float() {
		return 0
	}
	if t.special == 0 {
		return bytes.Count(data, []byte{fnuzNaN})
	}
	// With eight bytes of values side by side, adding the lowest special bit to the special bits
	// carries into a value's sign exactly when they are all set.
	each := math.MaxUint64 / (uint64(math.MaxUint64) >> (64 - 8*t.size))
	special, lowest, signs := each*t.special, each*(t.special&-t.special), each<<(8*t.size-1)
	count := 0
	for data = data[finitePrefix(data, special, lowest, signs):]; len(data) >= 8; data = data[8:] {
		if carries := (le.Uint64(data)&special + lowest) & signs; carries != 0 {
			count += bits.OnesCount64(carries)
		}
	}
	var last [8]byte
	copy(last[:], data)
	return count + bits.OnesCount64((le.Uint64(last[:])&special+lowest)&signs)
}

// Squares is a sum of squares, kept in lanes as the assembly keeps it. The total does not depend on
// how a run of values is cut into calls, as long as the cuts are at multiples of Stride.
type Squares [16]float64

// Add adds the square of each value.
func (s *Squares) Add(values []float64) {
	for i := squaresFast(s, values); i < len(values); i++ {
		s[uint(i)%16] += float64(values[i] * values[i])
	}
}

// AddDifferences adds the square of each a[i] - b[i].
func (s *Squares) AddDifferences(a, b []float64) {
	b = b[:len(a):len(b)]
	for i := differencesFast(s, a, b); i < len(a); i++ {
		difference := a[i] - b[i]
		s[uint(i)%16] += float64(difference * difference)
	}
}

// Total returns the sum.
func (s *Squares) Total() (total float64) {
	for _, lane := range s {
		total += lane
	}
	return total
}
