package codec

import (
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/aggregate/internal/delta"
	"github.com/fedsub/fedsub/aggregate/internal/parallel"
)

// workspace is one goroutine's memory. Each buffer grows to what the largest piece needs.
type workspace struct {
	sections                     sectionCoder
	values, base, decoded        buffer
	planes, codes, packed        buffer
	scales, steps, wanted, spare buffer
	payload                      buffer
}

func newWorkspaces() []workspace {
	return make([]workspace, min(parallel.Cores(), maxWorkers))
}

type buffer []byte

// sized returns so many bytes, which hold whatever was there before.
func (b *buffer) sized(size int) []byte {
	*b = slices.Grow((*b)[:0], size)[:size]
	return *b
}

// roundUp returns the first multiple of unit that is at least n.
func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// checksum is never zero, which in a pieceHead means that there is none.
func checksum(data []byte) uint64 { return xxh3.Hash(data) | 1 }

// reconstruct adds to the base what the codes stand for. The encoder and the decoder both go through
// here, and so agree on every bit. It returns false if a result is not finite.
func (w *workspace) reconstruct(head pieceHead, base, codes, scales []byte) (decoded []byte, finite bool) {
	steps := w.steps.sized(4 * len(codes))
	delta.Expand(steps, codes, scales, delta.Levels(head.Method.bits()))
	decoded = w.decoded.sized(head.size())
	return decoded, delta.Add(delta.Values{Type: head.Type, Data: decoded}, delta.Values{Type: head.BaseType, Data: base}, steps)
}
