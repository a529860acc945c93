package tensorfile

import (
	"cmp"
	"context"
	"slices"
	"sort"
	"sync/atomic"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/parallel"
)

// Audit verifies the file and counts each tensor's values that are not finite. It reads the file
// once. Only tensors that are compressed, big-endian, or views with gaps or overlaps are read again.
func (f *File) Audit(ctx context.Context) (nonFinite []int64, err error) {
	nonFinite = make([]int64, len(f.Tensors))
	runs, rest, restBytes := map[*Source][]extent{}, []int(nil), int64(0)
	for i := range f.Tensors {
		t := &f.Tensors[i]
		if t.Deflated() || t.DType.Float() && t.unordered().view != nil {
			rest, restBytes = append(rest, i), restBytes+t.Bytes()
		} else if t.DType.Float() && t.Len() > 0 {
			runs[t.Source] = append(runs[t.Source], extent{i, t.offset, t.Bytes(), int64(t.DType.Size())})
		}
	}
	for _, source := range f.Sources {
		apart, overlapping := disjoint(runs[source])
		err := source.sweep(ctx, func(data []byte, start, end int64) {
			for _, e := range extentsWithin(apart, start, end) {
				values := data[e.boundary(start)-start : e.boundary(end)-start]
				if n := kernel.NonFinite(f.Tensors[e.tensor].DType, values); n > 0 {
					atomic.AddInt64(&nonFinite[e.tensor], int64(n))
				}
			}
		})
		if err == nil {
			err = source.CRCError(len(f.Tensors), func(i int) (string, *Place) { return f.Tensors[i].Name, &f.Tensors[i].Place })
		}
		if err != nil {
			return nil, err
		}
		for _, e := range overlapping {
			twin := extentsWithin(apart, e.offset, e.offset+1)[0]
			if twin.offset == e.offset && twin.size == e.size && f.Tensors[twin.tensor].DType == f.Tensors[e.tensor].DType {
				nonFinite[e.tensor] = nonFinite[twin.tensor]
			} else {
				rest, restBytes = append(rest, e.tensor), restBytes+e.size
			}
		}
	}
	return nonFinite, parallel.Do(ctx, Readers(restBytes), len(rest), func(_, k int) error {
		t := &f.Tensors[rest[k]]
		return t.Scan(ctx, func(data []byte) error {
			nonFinite[rest[k]] += int64(kernel.NonFinite(t.DType, data))
			return nil
		})
	})
}

// Scan shows visit every value of the tensor, little-endian, in pieces and in any order. Its errors
// are TensorErrors.
func (t *Tensor) Scan(ctx context.Context, visit func(data []byte) error) (err error) {
	if t.Deflated() {
		err = t.inflate(ctx, func(data []byte) error {
			t.normalize(data)
			return visit(data)
		})
	} else {
		place, size, buffer := t.unordered(), t.Bytes(), getBuffer()
		defer putBuffer(buffer)
		for done := int64(0); done < size && err == nil; done += bufferSize {
			data := buffer[:min(size-done, bufferSize)]
			err = cmp.Or(ctx.Err(), place.Read(data, done/int64(t.DType.Size())))
			if err == nil {
				err = visit(data)
			}
		}
	}
	if err != nil {
		return &TensorError{t.Name, err}
	}
	return nil
}

// extent is the run of a file's bytes that holds one tensor.
type extent struct {
	tensor       int
	offset, size int64
	width        int64 // bytes per value
}

// boundary returns the first offset from at on where a value begins, or the extent ends.
func (e extent) boundary(at int64) int64 {
	into := min(max(at-e.offset, 0), e.size)
	return e.offset + (into+e.width-1)/e.width*e.width
}

// disjoint sorts extents, and sets aside each that begins inside one that it keeps.
func disjoint(extents []extent) (apart, overlapping []extent) {
	slices.SortStableFunc(extents, func(a, b extent) int { return cmp.Compare(a.offset, b.offset) })
	end := int64(0)
	for _, e := range extents {
		if e.offset < end {
			overlapping = append(overlapping, e)
		} else {
			apart, end = append(apart, e), e.offset+e.size
		}
	}
	return apart, overlapping
}

// extentsWithin returns those of the sorted, disjoint extents that reach into [start, end).
func extentsWithin(extents []extent, start, end int64) []extent {
	first := sort.Search(len(extents), func(i int) bool { return extents[i].offset+extents[i].size > start })
	last := sort.Search(len(extents), func(i int) bool { return extents[i].offset >= end })
	return extents[first:last]
}
