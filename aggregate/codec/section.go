package codec

import (
	"bytes"
	"math"
)

// A section holds bytes whose number its reader knows. It begins with one of these.
const (
	// storedSection goes on with the bytes themselves.
	storedSection = iota
	// repeatedSection goes on with the one byte that they all are.
	repeatedSection
	// huffmanSection and sparseSection go on with a uint32 size, and so many coded bytes.
	huffmanSection
	sparseSection
)

// sectionCoder writes and reads sections. It serves one goroutine.
type sectionCoder struct{ huffman huffman }

// append appends data as a section.
func (c *sectionCoder) append(to, data []byte) []byte {
	if bytes.Equal(data[1:], data[:len(data)-1]) {
		return append(to, repeatedSection, data[0])
	}
	const headSize = 5
	start, kind := len(to), bestKind(data)
	to = append(to, kind, 0, 0, 0, 0)
	coded := kind != storedSection
	switch kind {
	case sparseSection:
		to = appendSparse(to, data)
	case huffmanSection:
		to, coded = c.huffman.append(to, data)
	}
	if !coded || len(to)-start > len(data) {
		return append(append(to[:start], storedSection), data...)
	}
	le.PutUint32(to[start+1:], uint32(len(to)-start-headSize))
	return to
}

// bestKind judges by a small sample. The low bytes of floats are noise, and most of the time would
// otherwise go into finding that out.
func bestKind(data []byte) byte {
	// A sample of pure noise shows about 7.8 bits a byte.
	const samples, mostBits = 1024, 7.5
	// A sparse section takes two bytes for each that is not zero, and Huffman codes at least a bit for all.
	const sparseBelowOneIn = 12
	var counts [256]int
	total, step := 0, sampleStep(data, samples)
	for i := 0; i < len(data); i += step {
		counts[data[i]]++
		total++
	}
	// Whole numbers give the same answer on every machine.
	sixteenths := int64(total) * log2Sixteenths(total)
	for _, count := range counts {
		sixteenths -= int64(count) * log2Sixteenths(count)
	}
	switch {
	case total-counts[0] < total/sparseBelowOneIn:
		return sparseSection
	case len(data) >= leastHuffman && sixteenths < 16*mostBits*int64(total):
		return huffmanSection
	}
	return storedSection
}

// sampleStep is the distance between so many samples or a few more. It is odd, and so meets every column of a matrix.
func sampleStep(data []byte, samples int) int { return max(len(data)/samples-1, 0) | 1 }

// log2Sixteenths approximates 16·log2(n) from below, by the exponent and the first bits of a float.
func log2Sixteenths(n int) int64 { return int64(math.Float32bits(float32(n))>>19) - 127*16 }

// read fills data from the section that begins from, and returns what follows it.
func (c *sectionCoder) read(data, from []byte) (rest []byte, err error) {
	if len(from) < 2 {
		return nil, errDamaged
	}
	kind, body := from[0], from[1:]
	hasCodedBytes := len(body) >= 4 && uint64(le.Uint32(body)) <= uint64(len(body)-4)
	switch {
	case kind == storedSection && len(body) >= len(data):
		return body[copy(data, body):], nil
	case kind == repeatedSection:
		data[0] = body[0]
		for filled := 1; filled < len(data); filled *= 2 {
			copy(data[filled:], data[:filled])
		}
		return body[1:], nil
	case !hasCodedBytes:
		return nil, errDamaged
	}
	end := 4 + le.Uint32(body)
	switch kind {
	case huffmanSection:
		return body[end:], c.huffman.read(data, body[4:end])
	case sparseSection:
		return body[end:], readSparse(data, body[4:end])
	}
	return nil, errDamaged
}
