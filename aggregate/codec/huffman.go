package codec

import (
	"math/bits"
	"slices"

	"github.com/klauspost/compress/fse"
	"github.com/klauspost/compress/huff0"
)

// huffman writes and reads four streams of Huffman codes, as RFC 8878 lays them out. Package huff0 makes
// the table and decodes. Its encoder counts every byte first and takes several times as long as the
// whole rest of the codec, so the codes are written here, from the counts of a sample.
type huffman struct {
	library huff0.Scratch
	weights fse.Scratch
	// For each byte, these are its code, the code's bits, and two to the power of that.
	code, length, span [256]uint64
}

const (
	// leastHuffman is the fewest bytes that can gain from a table.
	leastHuffman = 256
	longestCode  = 11
	streams      = 4
)

// append appends a table and data's codes. It returns false if there is no table for them.
func (h *huffman) append(to, data []byte) ([]byte, bool) {
	start := len(to)
	if h.library.BuildCTable(estimateCounts(data)) != nil {
		return to, false
	}
	to, err := h.library.AppendTable(to)
	if err != nil || !h.learnCodes(to[start:]) {
		return to[:start], false
	}
	// The sizes of all streams but the last come first.
	sizesAt := len(to)
	to = append(to, make([]byte, 2*(streams-1))...)
	for i, part := range slices.Collect(slices.Chunk(data, (len(data)+streams-1)/streams)) {
		before := len(to)
		to = h.appendStream(to, part)
		if i < streams-1 {
			le.PutUint16(to[sizesAt+2*i:], uint16(len(to)-before))
		}
	}
	return to, true
}

// estimateCounts counts an even sample of data. Every byte counts at least once, and so gets a code.
func estimateCounts(data []byte) *[256]uint32 {
	const samples = 4096
	var counts [256]uint32
	step := sampleStep(data, samples)
	for i := 0; i < len(data); i += step {
		counts[data[i]]++
	}
	for i, count := range counts {
		counts[i] = 16*count + 1
	}
	return &counts
}

// learnCodes works out the codes that a reader will take from a table. That has the weight of each byte
// but the last. A code of weight w stands for 2^(w-1) entries of the reader's list, lightest first.
func (h *huffman) learnCodes(table []byte) bool {
	h.weights.DecompressLimit, h.weights.Out = 255, h.weights.Out[:0]
	weights, err := fse.Decompress(table[1:], &h.weights)
	if err != nil || len(weights) != 255 {
		return false
	}
	var entries int
	for _, weight := range weights {
		entries += 1 << weight >> 1
	}
	longest := bits.Len(uint(entries))
	weights = append(weights, byte(bits.Len(uint(1<<longest-entries))))

	var firstEntry [longestCode + 2]uint64
	for _, weight := range weights {
		firstEntry[weight+1] += 1 << (weight - 1)
	}
	for weight := 1; weight < len(firstEntry); weight++ {
		firstEntry[weight] += firstEntry[weight-1]
	}
	for value, weight := range weights {
		h.code[value] = firstEntry[weight] >> (weight - 1)
		h.length[value] = uint64(longest + 1 - int(weight))
		h.span[value] = 1 << h.length[value]
		firstEntry[weight] += 1 << (weight - 1)
	}
	return true
}

// appendStream appends the codes of data from its end to its start, and then a set bit.
func (h *huffman) appendStream(to, data []byte) []byte {
	// So many codes fit in a word beside the bits of an unfinished byte.
	const group = 5
	end := len(to)
	to = slices.Grow(to, len(data)*longestCode/8+16)
	to = to[:cap(to)]
	var pending, count uint64
	put := func(code, length uint64) {
		pending |= code << (count & 7)
		count += length
		le.PutUint64(to[end:end+8], pending)
		end += int(count / 8)
		pending >>= count & 56
		count &= 7
	}
	for ; len(data) >= group; data = data[:len(data)-group] {
		last := (*[group]byte)(data[len(data)-group:])
		a, b, c, d, e := last[0], last[1], last[2], last[3], last[4]
		// Multiplying is quicker than shifting by a variable.
		put((((h.code[a]*h.span[b]+h.code[b])*h.span[c]+h.code[c])*h.span[d]+h.code[d])*h.span[e]+h.code[e],
			h.length[a]+h.length[b]+h.length[c]+h.length[d]+h.length[e])
	}
	for _, value := range slices.Backward(data) {
		put(h.code[value], h.length[value])
	}
	put(1, 8)
	return to[:end]
}

// read fills data from a table and its codes.
func (h *huffman) read(data, coded []byte) error {
	table, codes, err := huff0.ReadTable(coded, &h.library)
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
