package delta

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
)

// bothPaths returns what work gives, which must be the same with and without assembly.
func bothPaths(t *testing.T, name string, work func() []byte) []byte {
	t.Helper()
	fast := work()
	kernel.Portable = true
	defer func() { kernel.Portable = false }()
	if !bytes.Equal(fast, work()) {
		t.Errorf("%s differs without assembly", name)
	}
	return fast
}

func TestJoinUndoesSplit(t *testing.T) {
	noise := rand.NewChaCha8([32]byte{})
	for _, width := range []int{1, 2, 4, 8} {
		for _, count := range []int{1, 16, 1003} {
			values, other := make([]byte, width*count), make([]byte, width*count)
			_, _ = noise.Read(values)
			_, _ = noise.Read(other)
			for _, base := range [][]byte{nil, other} {
				planes := bothPaths(t, "Split", func() []byte {
					planes := make([]byte, len(values))
					Split(planes, values, base, width)
					return planes
				})
				joined := bothPaths(t, "Join", func() []byte {
					joined := make([]byte, len(values))
					Join(joined, planes, base, width)
					return joined
				})
				if !bytes.Equal(joined, values) {
					t.Errorf("%d values of %d bytes came back changed", count, width)
				}
			}
		}
	}
}

func TestSmallDifferencesLeaveUpperPlanesZero(t *testing.T) {
	planes := make([]byte, 6)
	Split(planes, []byte{0, 1, 0xff, 0, 5, 7}, []byte{0xff, 0, 0, 1, 5, 7}, 2)
	if want := []byte{2, 1, 0, 0, 0, 0}; !bytes.Equal(planes, want) {
		t.Errorf("+1, -1 and 0 gave %v, want %v", planes, want)
	}
}

// spread returns numbers of every magnitude up to largest, with zeros and subnormal ones among them.
func spread(d kernel.DType, count int, largest float64, seed uint64) Values {
	chance, v := rand.New(rand.NewPCG(seed, 0)), Values{d, make([]byte, count*d.Size())}
	for i := range count {
		exponent := chance.IntN(1 + chance.IntN(1+chance.IntN(160)))
		kernel.Put(v.part(i, 1), d, math.Ldexp(largest*(2*chance.Float64()-1), -exponent))
	}
	return v
}

func TestArithmeticIsTheSameWithoutAssembly(t *testing.T) {
	const count = 50_003
	for _, d := range []kernel.DType{kernel.F64, kernel.F32, kernel.F16, kernel.BF16} {
		a, b := spread(d, count, 1000, 1), spread(d, count, 1000, 2)
		for _, levels := range []int{Levels(4), Levels(8)} {
			// Zeros of either sign quantize alike, so the differences are compared only after that.
			steps := bothPaths(t, d.String()+" quantized", func() []byte {
				blocks := count/Block + 1
				values, codes, scales := make([]byte, 4*Block*blocks), make([]byte, Block*blocks), make([]byte, 4*blocks)
				Subtract(values, a, b)
				steps := make([]byte, len(values))
				if !Quantize(codes, scales, values, levels) {
					t.Fatal("finite values were refused")
				}
				Expand(steps, codes, scales, levels)
				for i := range count {
					if off := math.Abs(float64(floatAt(steps, i) - floatAt(values, i))); off > 0.5001*float64(floatAt(scales, i/Block)) {
						t.Fatalf("value %d is off by %g, with a scale of %g", i, off, floatAt(scales, i/Block))
					}
				}
				return append(append(steps, codes...), scales...)
			})
			for _, steps := range [][]byte{steps, spread(kernel.F32, count, 1000, 3).Data} {
				bothPaths(t, d.String()+" sums", func() []byte {
					sums := Values{d, make([]byte, len(b.Data))}
					if !Add(sums, b, steps) {
						t.Fatal("finite sums were refused")
					}
					return sums.Data
				})
			}
		}
	}
}

func TestWhatIsNotFiniteIsReported(t *testing.T) {
	bothPaths(t, "the reports", func() []byte {
		for _, bad := range []float64{math.NaN(), math.Inf(-1)} {
			values := make([]byte, 4*Block)
			putFloat(values, 77, float32(bad))
			if Quantize(make([]byte, Block), make([]byte, 4), values, 7) {
				t.Errorf("%v was quantized", bad)
			}
		}
		halves, steps := Values{kernel.F16, make([]byte, 2*Block)}, make([]byte, 4*Block)
		putFloat(steps, 5, 70000)
		if Add(halves, halves, steps) {
			t.Error("float16 took 70000")
		}
		return nil
	})
}

func TestNibblesComeBack(t *testing.T) {
	codes, packed, back := make([]byte, 48), make([]byte, 24), make([]byte, 48)
	for i := range codes {
		codes[i] = byte(i * 7 % 15)
	}
	PackNibbles(packed, codes)
	UnpackNibbles(back, packed)
	if !bytes.Equal(back, codes) {
		t.Errorf("got %v, want %v", back, codes)
	}
}
