package kernel

import (
	"bytes"
	"hash/crc32"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

var floatTypes = []DType{F64, F32, F16, BF16, F8E4M3, F8E5M2, F8E4M3FNUZ, F8E5M2FNUZ}

// bothPaths runs a test without assembly and, where there is some, with it.
func bothPaths(t *testing.T, test func(t *testing.T)) {
	defer func() { Portable = false }()
	Portable = true
	t.Run("portable", test)
	Portable = false
	if Accelerated() {
		t.Run("assembly", test)
	}
}

func sameBits(a, b []float64) bool {
	return slices.EqualFunc(a, b, func(x, y float64) bool { return math.Float64bits(x) == math.Float64bits(y) })
}

func everyPattern(d DType) (data []byte, values []float64) {
	values = make([]float64, 1<<(8*d.Size()))
	data = make([]byte, len(values)*d.Size())
	for bits := range values {
		d.store(data[bits*d.Size():], uint64(bits))
	}
	Widen(values, d, data)
	return data, values
}

func TestSmallFloatsDecodeAsSpecified(t *testing.T) {
	bothPaths(t, func(t *testing.T) {
		for d, want := range map[DType]struct {
			one            int
			least, largest float64
			nonFinite      int
		}{
			F16: {0x3c00, 0x1p-24, 65504, 2048}, BF16: {0x3f80, 0x1p-133, 0x1.fep127, 256},
			F8E4M3: {0x38, 0x1p-9, 448, 2}, F8E5M2: {0x3c, 0x1p-16, 57344, 8},
			F8E4M3FNUZ: {0x40, 0x1p-10, 240, 1}, F8E5M2FNUZ: {0x40, 0x1p-17, 57344, 1},
		} {
			data, values := everyPattern(d)
			finite := slices.DeleteFunc(slices.Clone(values), func(x float64) bool { return math.IsNaN(x) || math.IsInf(x, 0) })
			if values[want.one] != 1 || values[1] != want.least || slices.Max(finite) != want.largest || slices.Min(finite) != -want.largest {
				t.Errorf("%s: one %v, least %v, largest %v", d, values[want.one], values[1], slices.Max(finite))
			}
			if got := NonFinite(d, data); got != want.nonFinite || len(values)-len(finite) != got {
				t.Errorf("%s: counted %d values that are not finite, and decoded %d", d, got, len(values)-len(finite))
			}
		}
	})
}

// Just beside a midpoint is where rounding by way of float32 goes wrong.
func TestSmallFloatsRoundOnceAroundEveryMidpoint(t *testing.T) {
	bothPaths(t, func(t *testing.T) {
		for _, d := range floatTypes[2:] {
			_, grid := everyPattern(d)
			var values, want []float64
			for i := 0; grid[i] < dtypes[d].max; i++ {
				middle := (grid[i] + grid[i+1]) / 2
				for _, sign := range []float64{1, -1} {
					values = append(values, sign*grid[i+1], sign*math.Nextafter(middle, 0), sign*middle, sign*math.Nextafter(middle, math.Inf(1)))
					want = append(want, sign*grid[i+1], sign*grid[i], sign*grid[i+i%2], sign*grid[i+1])
				}
			}
			data, stored := make([]byte, len(values)*d.Size()), make([]float64, len(values))
			fits := Narrow(data, d, values, 1)
			Widen(stored, d, data)
			if !fits || !sameBits(values, want) || !slices.Equal(stored, want) {
				t.Errorf("%s does not round to nearest, ties to even", d)
			}
		}
	})
}

func TestNarrowRefusesWhatIsOutOfRange(t *testing.T) {
	bothPaths(t, func(t *testing.T) {
		edges := map[DType][2]float64{ // the last that fits, the first that does not
			F32: {0x1.fffffefp127, 0x1.ffffffp127}, F16: {65519.99, 65520}, BF16: {0x1.feffp127, 0x1.ffp127},
			F8E4M3: {464, 464.01}, I8: {-128.5, -128.51}, U8: {255.49, 255.5}, Bool: {1.49, 1.5},
			I64: {0x1p63, 0x1.0001p63}, U64: {-0.5, -0.51}, F64: {math.MaxFloat64, math.Inf(1)},
		}
		for d, edge := range edges {
			for _, x := range []float64{edge[0], edge[1], math.NaN(), math.Float64frombits(math.MaxUint64), math.Inf(-1)} {
				for at := range 2*Stride + 3 {
					values := make([]float64, 2*Stride+3)
					values[at] = x
					if got := Narrow(make([]byte, 8*len(values)), d, values, 1); got != (x == edge[0]) {
						t.Fatalf("%s: %v at %d gave %v", d, x, at, got)
					}
				}
			}
		}
	})
}

func TestNonFiniteSeesEveryPosition(t *testing.T) {
	bothPaths(t, func(t *testing.T) {
		for _, d := range floatTypes[:4] {
			const n = 301
			data := make([]byte, 1+n*d.Size())[1:]
			for i := range n {
				Put(data[i*d.Size():], d, -dtypes[d].max)
			}
			for at := range n {
				for _, x := range []float64{math.NaN(), math.Inf(1), math.Inf(-1), dtypes[d].max} {
					Put(data[at*d.Size():], d, x)
					if got := NonFinite(d, data); got > 1 || (got == 0) != (x == dtypes[d].max) {
						t.Fatalf("%s: %v at %d counts %d", d, x, at, got)
					}
				}
			}
		}
	})
}

func TestAssemblyGivesThePortableBits(t *testing.T) {
	if !Accelerated() {
		t.Skip("this machine has no assembly path")
	}
	defer func() { Portable = false }()
	r := rand.New(rand.NewPCG(1, 2))
	for range 1000 {
		d, n := floatTypes[r.IntN(4)], r.IntN(200)
		sources, weights, total := make([][]byte, 2+r.IntN(10)), []float64(nil), 0.0
		scale := []float64{1, 0, 1e-6, 1e-39, 1e3}[r.IntN(5)]
		for k := range sources {
			skew := r.IntN(8)
			sources[k] = make([]byte, skew+n*d.Size())[skew:]
			for i := range n {
				Put(sources[k][i*d.Size():], d, scale*r.NormFloat64())
			}
			weights = append(weights, float64(1+r.Int64N(1<<r.IntN(45))))
			total += weights[k]
		}
		compute := func(portable bool) (data []byte, numbers []float64) {
			Portable = portable
			sums, first, data := make([]float64, n), make([]float64, n), make([]byte, n*d.Size())
			Sum(sums, d, sources[:1], weights)
			Add(sums, d, sources[1:], weights[1:])
			numbers = slices.Clone(sums)
			if !Narrow(data, d, sums, total) {
				t.Fatal("a mean is out of range")
			}
			var squares, differences Squares
			Widen(first, d, sources[0])
			squares.Add(sums)
			differences.AddDifferences(sums, first)
			return data, slices.Concat(numbers, sums, squares[:], differences[:])
		}
		wantData, wantNumbers := compute(true)
		if data, numbers := compute(false); !bytes.Equal(data, wantData) || !sameBits(numbers, wantNumbers) {
			t.Fatalf("%d values of %s from %d sources differ", n, d, len(sources))
		}
	}
}

func TestNetworkSortsEveryColumn(t *testing.T) {
	bothPaths(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(3, 4))
		for _, rows := range []int{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 15, 16, 17, 31, 33, 100, 257} {
			// Sorting every column of zeros and ones proves a network. Large ones get random columns.
			width := 64
			if rows <= 11 {
				width = 1 << 11
			}
			table := make([]float64, rows*width)
			for i := range table {
				table[i] = r.NormFloat64()
				if rows <= 11 {
					table[i] = float64(i % width >> (i / width) & 1)
				}
			}
			before := slices.Clone(table)
			NewNetwork(rows).Sort(table, width)
			for c := range width {
				var got, want []float64
				for row := range rows {
					got, want = append(got, table[row*width+c]), append(want, before[row*width+c])
				}
				slices.Sort(want)
				if !slices.Equal(got, want) {
					t.Fatalf("%d rows: got %v", rows, got)
				}
			}
		}
	})
}

// A quotient that is one step off shows only if it lies at a tie of the narrower type.
func TestQuotientsBesideTiesAreRoundedRight(t *testing.T) {
	bothPaths(t, func(t *testing.T) {
		r := rand.New(rand.NewPCG(5, 6))
		for range 20_000 {
			divisor := float64(1 + r.Int64N(1<<r.IntN(54)))
			if r.IntN(4) == 0 {
				divisor = float64(int64(2)<<r.IntN(53) - 1)
			}
			values, want := make([]float64, Stride), make([]float64, Stride)
			for i := range values {
				below := r.Uint32N(0x7f000000)
				tie := (float64(math.Float32frombits(below)) + float64(math.Float32frombits(below+1))) / 2
				values[i] = math.Float64frombits(math.Float64bits(tie*divisor) + r.Uint64N(5) - 2)
				if i < 4 {
					values[i] = []float64{0, math.SmallestNonzeroFloat64, 0x1p-1000, 0x1p-160}[i]
				}
				values[i] = math.Copysign(values[i], r.NormFloat64())
				want[i] = float64(float32(values[i] / divisor))
			}
			if !Narrow(make([]byte, 4*Stride), F32, values, divisor) || !sameBits(values, want) {
				t.Fatalf("divided by %v: got %x, want %x", divisor, values, want)
			}
		}
	})
}

func TestCRCIsTheLibrarys(t *testing.T) {
	bothPaths(t, func(t *testing.T) {
		r, noise := rand.New(rand.NewPCG(7, 8)), make([]byte, 1<<14)
		for i := range noise {
			noise[i] = byte(r.Uint32())
		}
		for n := range len(noise) / 2 {
			if data := noise[r.IntN(64):][:n]; CRC(data) != crc32.ChecksumIEEE(data) {
				t.Fatalf("%d bytes differ", n)
			}
		}
	})
}
