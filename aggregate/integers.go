package aggregate

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
)

// wide is a 128-bit sum.
type wide struct{ high, low uint64 }

func (s *wide) add(value, weight uint64) {
	high, low := bits.Mul64(value, weight)
	low, carry := bits.Add64(s.low, low, 0)
	s.high, s.low = s.high+high+carry, low
}

// divide rounds to nearest, ties to even.
func (s wide) divide(total uint64) uint64 {
	quotient, rest := bits.Div64(s.high, s.low, total)
	if 2*rest > total || 2*rest == total && quotient%2 == 1 {
		quotient++
	}
	return quotient
}

// combineIntegers is exact for 64-bit integers. float64 would change seeds, hashes and other values
// past 2^53 even where all updates agree.
func (w *worker) combineIntegers(data []byte, p piece) error {
	// Flipping the sign bit maps signed to unsigned numbers, and keeps their order and parity.
	var flip uint64
	if w.model.tensors[p.tensor].DType == kernel.I64 {
		flip = 1 << 63
	}
	get := func(s *slot, i int) uint64 { return binary.LittleEndian.Uint64(s.data[8*i:]) ^ flip }
	put := func(i int, value uint64) { binary.LittleEndian.PutUint64(data[8*i:], value^flip) }

	if !w.Strategy.ranks() {
		w.wides = append(w.wides[:0], make([]wide, p.count)...)
		for k, in := range w.updates {
			if err := w.read(&w.spare, in, &w.taps[k], p); err != nil {
				return err
			}
			for i := range w.wides {
				w.wides[i].add(get(&w.spare, i), uint64(in.Weight))
			}
		}
		for i, sum := range w.wides {
			put(i, sum.divide(uint64(w.total)))
		}
		return nil
	}

	if err := w.loadAll(p); err != nil {
		return err
	}
	column, drop := make([]uint64, len(w.held)), w.Strategy.dropped(len(w.held))
	kept := column[drop : len(column)-drop]
	for i := range p.count {
		for k := range column {
			column[k] = get(&w.held[k], i)
		}
		slices.Sort(column)
		var sum wide
		for _, value := range kept {
			sum.add(value, 1)
		}
		put(i, sum.divide(uint64(len(kept))))
	}
	return nil
}
