package delta

import (
	"math"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
)

// Values are floating-point numbers of one type.
type Values struct {
	Type kernel.DType
	Data []byte
}

// Floats returns data as float32 values.
func Floats(data []byte) Values { return Values{kernel.F32, data} }

// Len returns the number of values.
func (v Values) Len() int { return len(v.Data) / v.Type.Size() }

func (v Values) part(first, count int) []byte {
	return v.Data[first*v.Type.Size():][:count*v.Type.Size()]
}

// strip is how many values the portable paths widen at a time.
const strip = 512

// Subtract writes a - b to differences, as float32.
func Subtract(differences []byte, a, b Values) {
	var wideA, wideB [strip]float64
	for first := subtractFast(differences, a, b); first < a.Len(); first += strip {
		count := min(strip, a.Len()-first)
		kernel.Widen(wideA[:count], a.Type, a.part(first, count))
		kernel.Widen(wideB[:count], b.Type, b.part(first, count))
		for i := range count {
			putFloat(differences, first+i, float32(wideA[i]-wideB[i]))
		}
	}
}

// Add writes base + steps to sums, which may be base itself. The steps are float32. If a sum is not
// finite, it returns false, and the sums are unspecified.
func Add(sums, base Values, steps []byte) (finite bool) {
	done := addFast(sums, base, steps)
	if kernel.NonFinite(sums.Type, sums.part(0, done)) > 0 {
		return false
	}
	var wide [strip]float64
	for first := done; first < sums.Len(); first += strip {
		count := min(strip, sums.Len()-first)
		kernel.Widen(wide[:count], base.Type, base.part(first, count))
		for i := range count {
			wide[i] += float64(floatAt(steps, first+i))
			if sums.Type != kernel.F64 {
				wide[i] = float64(float32(wide[i])) // The assembly adds in float32.
			}
		}
		if !kernel.Narrow(sums.part(first, count), sums.Type, wide[:count], 1) {
			return false
		}
	}
	return true
}

func floatAt(data []byte, i int) float32 { return math.Float32frombits(le.Uint32(data[4*i:])) }

func putFloat(data []byte, i int, value float32) { le.PutUint32(data[4*i:], math.Float32bits(value)) }
