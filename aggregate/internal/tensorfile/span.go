package tensorfile

import (
	"cmp"
	"slices"
	"sort"
)

// Span is a file's bytes from Start up to End.
type Span struct {
	Start int64 `json:"start"`
	End   int64 `json:"end"`
}

func (s Span) size() int64 { return s.End - s.Start }

func (s Span) overlap(other Span) Span { return Span{max(s.Start, other.Start), min(s.End, other.End)} }

// spans are in order, and none is empty or touches another.
type spans []Span

func merge(list []Span) (merged spans) {
	for _, s := range slices.SortedFunc(slices.Values(list), func(a, b Span) int { return cmp.Compare(a.Start, b.Start) }) {
		last := len(merged) - 1
		switch {
		case s.size() <= 0:
		case last >= 0 && s.Start <= merged[last].End:
			merged[last].End = max(merged[last].End, s.End)
		default:
			merged = append(merged, s)
		}
	}
	return merged
}

// within returns the parts of the spans that lie in bounds.
func (list spans) within(bounds Span) (parts spans) {
	i := sort.Search(len(list), func(i int) bool { return list[i].End > bounds.Start })
	for ; i < len(list) && list[i].Start < bounds.End; i++ {
		parts = append(parts, list[i].overlap(bounds))
	}
	return parts
}

func (list spans) without(holes spans) (rest spans) {
	for _, s := range list {
		for _, hole := range holes.within(s) {
			if hole.Start > s.Start {
				rest = append(rest, Span{s.Start, hole.Start})
			}
			s.Start = hole.End
		}
		if s.size() > 0 {
			rest = append(rest, s)
		}
	}
	return rest
}

func (list spans) size() (total int64) {
	for _, s := range list {
		total += s.size()
	}
	return total
}

func (list spans) covers(s Span) bool { return list.within(s).size() == s.size() }

// Patch is some of a file's bytes, in memory.
type Patch struct {
	Offset int64  `json:"offset"`
	Data   []byte `json:"data"`
}

func (p Patch) end() int64 { return p.Offset + int64(len(p.Data)) }

// patches are in order, and do not overlap.
type patches []Patch

func blankPatches(list spans) (blank patches) {
	for _, s := range list {
		blank = append(blank, Patch{s.Start, make([]byte, s.size())})
	}
	return blank
}

// take copies in those of the file's bytes at offset that the patches have room for.
func (list patches) take(data []byte, offset int64) {
	i := sort.Search(len(list), func(i int) bool { return list[i].end() > offset })
	for ; i < len(list) && list[i].Offset < offset+int64(len(data)); i++ {
		p := list[i]
		copy(p.Data[max(offset-p.Offset, 0):], data[max(p.Offset-offset, 0):])
	}
}
