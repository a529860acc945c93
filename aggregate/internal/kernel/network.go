package kernel

import "math/bits"

// Network is a sorting network: a fixed list of compare-and-swap steps. Having no branches, it
// sorts many columns at once, which is several times faster than selecting in each.
type Network struct {
	rows  int
	pairs [][2]uint32
}

// NewNetwork returns Batcher's merge exchange for any number of rows (Knuth, algorithm 5.2.2M).
func NewNetwork(rows int) Network {
	n := Network{rows: rows}
	if rows < 2 {
		return n
	}
	top := 1 << (bits.Len(uint(rows-1)) - 1)
	for p := top; p > 0; p /= 2 {
		for q, r, d := top, 0, p; d > 0; q, r, d = q/2, p, q-p {
			for i := range rows - d {
				if i&p == r {
					n.pairs = append(n.pairs, [2]uint32{uint32(i), uint32(i + d)})
				}
			}
		}
	}
	return n
}

// Sort sorts each column of a row-major table of finite values, whose width is a multiple of
// Stride. The signs of zeros are unspecified afterwards.
func (n Network) Sort(table []float64, width int) {
	table = table[: n.rows*width : len(table)]
	if len(n.pairs) == 0 || sortFast(table, width, n.pairs) {
		return
	}
	for _, pair := range n.pairs {
		low, high := table[int(pair[0])*width:][:width], table[int(pair[1])*width:][:width]
		for i, a := range low {
			low[i], high[i] = min(a, high[i]), max(a, high[i])
		}
	}
}
