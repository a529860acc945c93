//go:build !purego

package delta

import "github.com/fedsub/fedsub/aggregate/internal/kernel"

// Each function here that returns a number does so many leading values, and leaves the rest to Go.

// stride is a multiple of what one pass of any loop in the assembly takes.
const stride = 16

func whole(count int) int {
	if !kernel.Accelerated() {
		return 0
	}
	return count - count%stride
}

// orZeros returns what the assembly takes for a base: without one, it reads the same zeros again and again.
func orZeros(base []byte, size int) (data []byte, advance int) {
	if base == nil {
		return zeros[:], 0
	}
	return base[:size], len(zeros)
}

var zeros [32]byte

func splitFast(planes, values, base []byte, width int) int {
	count := len(values) / width
	n := whole(count)
	data, advance := orZeros(base, len(values))
	switch {
	case n > 0 && width == 4:
		split4(planes[:4*count], values[:4*n], data, advance, count, uint32(flipFor(base)))
	case n > 0 && width == 2:
		split2(planes[:2*count], values[:2*n], data, advance, count, uint32(flipFor(base)))
	default:
		return 0
	}
	return n
}

func joinFast(values, planes, base []byte, width int) int {
	count := len(values) / width
	n := whole(count)
	data, advance := orZeros(base, len(values))
	switch {
	case n > 0 && width == 4:
		join4(planes[:4*count], values[:4*n], data, advance, count, uint32(flipFor(base)))
	case n > 0 && width == 2:
		join2(planes[:2*count], values[:2*n], data, advance, count, uint32(flipFor(base)))
	default:
		return 0
	}
	return n
}

func subtractFast(differences []byte, a, b Values) int {
	n := whole(a.Len())
	if n == 0 || a.Type != b.Type {
		return 0
	}
	switch a.Type {
	case kernel.F32:
		subtractF32(differences[:4*n], a.Data, b.part(0, n))
	case kernel.F16:
		subtractF16(differences[:4*n], a.Data, b.part(0, n))
	case kernel.BF16:
		subtractBF16(differences[:4*n], a.Data, b.part(0, n))
	default:
		return 0
	}
	return n
}

func addFast(sums, base Values, steps []byte) int {
	n := whole(sums.Len())
	if n == 0 || sums.Type != base.Type {
		return 0
	}
	switch sums.Type {
	case kernel.F32:
		addF32(steps[:4*n], sums.Data, base.part(0, n))
	case kernel.F16:
		addF16(steps[:4*n], sums.Data, base.part(0, n))
	case kernel.BF16:
		addBF16(steps[:4*n], sums.Data, base.part(0, n))
	default:
		return 0
	}
	return n
}

func peakFast(block []byte) (bits uint32, done bool) {
	if !kernel.Accelerated() {
		return 0, false
	}
	return peakOfBlock((*[4 * Block]byte)(block)), true
}

func roundFast(codes, block []byte, inverse float32, levels int) bool {
	if !kernel.Accelerated() {
		return false
	}
	roundBlock((*[Block]byte)(codes), (*[4 * Block]byte)(block), inverse, uint32(levels))
	return true
}

func expandFast(block, codes []byte, scale float32, levels int) bool {
	if !kernel.Accelerated() {
		return false
	}
	expandBlock((*[Block]byte)(codes), (*[4 * Block]byte)(block), scale, uint32(levels))
	return true
}

//go:noescape
func split4(planes, values, base []byte, advance, planeSize int, flip uint32)

//go:noescape
func split2(planes, values, base []byte, advance, planeSize int, flip uint32)

//go:noescape
func join4(planes, values, base []byte, advance, planeSize int, flip uint32)

//go:noescape
func join2(planes, values, base []byte, advance, planeSize int, flip uint32)

//go:noescape
func subtractF32(floats, a, b []byte)

//go:noescape
func addF32(floats, a, b []byte)

//go:noescape
func subtractF16(floats, a, b []byte)

//go:noescape
func addF16(floats, a, b []byte)

//go:noescape
func subtractBF16(floats, a, b []byte)

//go:noescape
func addBF16(floats, a, b []byte)

//go:noescape
func peakOfBlock(block *[4 * Block]byte) uint32

//go:noescape
func roundBlock(codes *[Block]byte, block *[4 * Block]byte, factor float32, levels uint32)

//go:noescape
func expandBlock(codes *[Block]byte, block *[4 * Block]byte, factor float32, levels uint32)
