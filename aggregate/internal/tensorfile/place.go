package tensorfile

import (
	"cmp"
	"slices"
	"sync"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
)

// Place says where and how a tensor's values are stored. It is small, since averaging keeps one for
// each tensor of each update.
type Place struct {
	Source *Source
	offset int64 // of the first value
	view   *view // nil for little-endian values in row-major order
	DType  kernel.DType
	owner  bool // reading it through a Tap computes its zip member's CRC
}

type view struct {
	axes     []axis // nil for row-major order
	swap     bool   // big-endian
	negate   bool
	deflated *deflated
}

func (v view) ifNeeded() *view {
	if v.axes == nil && !v.swap && !v.negate && v.deflated == nil {
		return nil
	}
	return &v
}

// axis is one dimension, with its strides, in values, in the file and in row-major order.
type axis struct{ size, from, to int64 }

// newAxes describes a non-empty view with the fewest axes, and with none if it is row-major.
func newAxes(shape, strides []int) (axes []axis) {
	to := int64(1)
	for i := len(shape) - 1; i >= 0; i-- {
		size, from := int64(shape[i]), int64(strides[i])
		if last := len(axes) - 1; last >= 0 && from == axes[last].size*axes[last].from {
			axes[last].size *= size
		} else if size > 1 {
			axes = append(axes, axis{size, from, to})
		}
		to *= size
	}
	if len(axes) == 1 && axes[0].from == 1 {
		return nil
	}
	slices.Reverse(axes)
	return axes
}

// Strided reports whether the values are out of order, so that reading many at once pays.
func (p *Place) Strided() bool { return p.view != nil && p.view.axes != nil }

// CacheLine is the usual size of a processor's cache line.
const CacheLine = 64

// Skew returns how far into a cache line a value lies. The kernel copies a file's bytes faster into
// memory of the same skew, by about a tenth of the time that averaging takes.
func (p *Place) Skew(index int64) int {
	return int((p.offset + index*int64(p.DType.Size())) % CacheLine)
}

// unordered returns a place with the same values in any order, and row-major if it can.
func (p *Place) unordered() Place {
	if !p.Strided() {
		return *p
	}
	v, next := *p.view, int64(1)
	for _, a := range slices.SortedFunc(slices.Values(v.axes), func(a, b axis) int { return cmp.Compare(a.from, b.from) }) {
		if a.from != next {
			return *p
		}
		next *= a.size
	}
	v.axes = nil
	return Place{Source: p.Source, offset: p.offset, view: v.ifNeeded(), DType: p.DType}
}

// Read fills data with little-endian values, from row-major position first on.
func (p *Place) Read(data []byte, first int64) (err error) {
	width := int64(p.DType.Size())
	if p.Strided() {
		g := gather{p, data, width, getBuffer()}
		err = g.run(p.view.axes, 0, 0, first, int64(len(data))/width)
		putBuffer(g.buffer)
	} else {
		err = p.Source.read(data, p.offset+first*width)
	}
	p.normalize(data)
	return err
}

func (p *Place) normalize(data []byte) {
	if p.view == nil {
		return
	}
	if p.view.swap {
		for value := range slices.Chunk(data, p.DType.Size()) {
			slices.Reverse(value)
		}
	}
	if p.view.negate {
		kernel.Negate(p.DType, data)
	}
}

const bufferSize = 256 << 10

var buffers = sync.Pool{New: func() any { return new([bufferSize]byte) }}

func getBuffer() *[bufferSize]byte  { return buffers.Get().(*[bufferSize]byte) }
func putBuffer(b *[bufferSize]byte) { buffers.Put(b) }

// gather reads part of a strided view into data. Positions count values: from in the file, from the
// view's first value, and to in data.
type gather struct {
	place  *Place
	data   []byte
	width  int64
	buffer *[bufferSize]byte
}

// run cuts count values, from row-major position first of axes, into boxes.
func (g *gather) run(axes []axis, from, to, first, count int64) (err error) {
	outer := axes[0]
	for count > 0 && err == nil {
		start, within := from+first/outer.to*outer.from, first%outer.to
		n := min(count, outer.to-within)
		if within > 0 || count < outer.to {
			err = g.run(axes[1:], start, to, within, n)
		} else {
			box := slices.Clone(axes)
			box[0].size = count / outer.to
			n = box[0].size * outer.to
			err = g.box(box, start, to)
		}
		to, first, count = to+n, first+n, count-n
	}
	return err
}

// box reads the stretch of the file that a box spans, or halves the box if that stretch is too long
// or mostly other values. A system call costs about as much as copying 4 KiB.
func (g *gather) box(axes []axis, from, to int64) error {
	span, count, widest, longest := int64(1), int64(1), 0, 0
	for i, a := range axes {
		span, count = span+(a.size-1)*a.from, count*a.size
		if w := axes[widest]; (a.size-1)*a.from > (w.size-1)*w.from {
			widest = i
		}
		if a.size > axes[longest].size {
			longest = i
		}
	}
	if bytes := span * g.width; bytes <= 4<<10 || bytes <= bufferSize && span <= 32*count {
		if err := g.place.Source.read(g.buffer[:bytes], g.place.offset+from*g.width); err != nil {
			return err
		}
		last := len(axes) - 1
		axes[longest], axes[last] = axes[last], axes[longest]
		g.scatter(axes, 0, to)
		axes[longest], axes[last] = axes[last], axes[longest]
		return nil
	}
	a := axes[widest]
	half := a.size / 2
	axes[widest].size = half
	err := g.box(axes, from, to)
	axes[widest].size = a.size - half
	if err == nil {
		err = g.box(axes, from+half*a.from, to+half*a.to)
	}
	axes[widest] = a
	return err
}

func (g *gather) scatter(axes []axis, from, to int64) {
	a := axes[0]
	for range a.size {
		switch {
		case len(axes) > 1:
			g.scatter(axes[1:], from, to)
		case g.width == 4:
			le.PutUint32(g.data[4*to:], le.Uint32(g.buffer[4*from:]))
		default:
			copy(g.data[g.width*to:][:g.width], g.buffer[g.width*from:])
		}
		from, to = from+a.from, to+a.to
	}
}

// Plain returns where in the file the values begin, if they lie there little-endian and in row-major order.
func (p *Place) Plain() (offset int64, ok bool) { return p.offset, p.view == nil }
