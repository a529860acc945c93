package codec

import (
	"bytes"
	"math"

	"github.com/klauspost/compress/huff0"
)

// A section holds bytes whose number its reader knows. It begins with one of these.
const (
	// storedSection goes on with the bytes themselves.
	storedSection = iota
	// repeatedSection goes on with the one byte that they all are.
	repeatedSection
	// huffmanSection goes on with a uint32 size, and so many bytes of table and codes.
	huffmanSection
)

// sectionCoder writes and reads sections. It serves one goroutine.
type sectionCoder struct{ huffman huff0.Scratch }

// append appends data as a section.
func (c *sectionCoder) append(to, data []byte) []byte {
	if bytes.Equal(data[1:], data[:len(data)-1]) {
		return append(to, repeatedSection, data[0])
	}
	if looksCompressible(data) {
		c.huffman.Reuse = huff0.ReusePolicyNone
		// It fails if there is nothing to gain.
		if coded, _, err := huff0.Compress4X(data, &c.huffman); err == nil && len(coded)+4 < len(data) {
			to = le.AppendUint32(append(to, huffmanSection), uint32(len(coded)))
			return append(to, coded...)
		}
	}
	return append(append(to, storedSection), data...)
}

// looksCompressible judges by a sample. The low bytes of floats are noise, and most of the time would
// otherwise go into finding that out.
func looksCompressible(data []byte) bool {
	// A sample of pure noise shows about 7.8 bits a byte.
	const samples, mostBits, leastSize = 1024, 7.5, 64
	if len(data) < 2*samples {
		return len(data) >= leastSize
	}
	var counts [256]int
	step := (len(data)/samples - 1) | 1 // An odd step meets every column of a matrix.
	for i := range samples {
		counts[data[i*step]]++
	}
	// Whole numbers give the same answer on every machine.
	var weight int64
	for _, count := range counts {
		weight += int64(count) * log2Sixteenths(count)
	}
	return samples*log2Sixteenths(samples)-weight < 16*mostBits*samples
}

// log2Sixteenths approximates 16·log2(n) from below, by the exponent and the first bits of a float.
func log2Sixteenths(n int) int64 { return int64(math.Float32bits(float32(n))>>19) - 127*16 }

// read fills data from the section that begins from, and returns what follows it.
func (c *sectionCoder) read(data, from []byte) (rest []byte, err error) {
	if len(from) < 2 {
		return nil, errDamaged
	}
	switch kind, body := from[0], from[1:]; {
	case kind == storedSection && len(body) >= len(data):
		return body[copy(data, body):], nil
	case kind == repeatedSection:
		data[0] = body[0]
		for filled := 1; filled < len(data); filled *= 2 {
			copy(data[filled:], data[:filled])
		}
		return body[1:], nil
	case kind == huffmanSection && len(body) >= 4 && uint64(le.Uint32(body)) <= uint64(len(body)-4):
		end := 4 + le.Uint32(body)
		return body[end:], c.readHuffman(data, body[4:end])
	}
	return nil, errDamaged
}

func (c *sectionCoder) readHuffman(data, coded []byte) error {
	table, codes, err := huff0.ReadTable(coded, &c.huffman)
	if err != nil {
		return errDamaged
	}
	// The capacity tells it how many bytes to make.
	decoded, err := table.Decoder().Decompress4X(data[:0:len(data)], codes)
	if err != nil || len(decoded) != len(data) {
		return errDamaged
	}
	return nil
}
