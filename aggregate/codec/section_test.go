package codec

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"
)

// Each case has every size around the edges of a stream, a group of codes and a stretch.
func TestSectionsComeBackAndAreAsSmallAsTheirKindAllows(t *testing.T) {
	chance := rand.New(rand.NewPCG(1, 1))
	oneIn := func(n int) func() byte {
		return func() byte { return byte(1+chance.IntN(255)) * byte(1/(1+chance.IntN(n))) }
	}
	for name, test := range map[string]struct {
		next     func() byte
		kind     byte
		mostBits float64
	}{
		"noise":        {func() byte { return byte(chance.Uint32()) }, storedSection, 8.01},
		"a wide bell":  {func() byte { return byte(127 + 30*chance.NormFloat64()) }, huffmanSection, 7.1},
		"a long tail":  {func() byte { return byte(math.Min(1/chance.Float64(), 255)) }, huffmanSection, 3.2},
		"two values":   {func() byte { return byte(255 * chance.IntN(2)) }, huffmanSection, 1.6},
		"mostly zeros": {oneIn(50), sparseSection, 0.36},
		"far apart":    {oneIn(5000), sparseSection, 0.02},
	} {
		var coder sectionCoder
		for _, around := range []int{8, leastHuffman, 4096, pieceValues - 6} {
			for size := around - 7; size < around+7; size++ {
				data := make([]byte, size)
				for i := range data {
					data[i] = test.next()
				}
				section := coder.append(nil, data)
				again := bytes.Repeat([]byte{1}, size)
				rest, err := coder.read(again, append(section, "rest"...))
				if err != nil || string(rest) != "rest" || !bytes.Equal(again, data) || len(section) > size+1 {
					t.Fatalf("%s, %d bytes in %d: %v", name, size, len(section), err)
				}
				if bits := 8 * float64(len(section)) / float64(size); size == pieceValues && (section[0] != test.kind || bits > test.mostBits) {
					t.Errorf("%s: kind %d, with %.2f bits a byte", name, section[0], bits)
				}
			}
		}
	}
}

func TestBytesThatTheSampleMissesComeBack(t *testing.T) {
	data := make([]byte, pieceValues)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for _, samples := range []int{1024, 4096} {
		for i := 0; i < len(data); i += sampleStep(data, samples) {
			data[i] = 7
		}
	}
	var coder sectionCoder
	section, again := coder.append(nil, data), make([]byte, len(data))
	if _, err := coder.read(again, section); err != nil || !bytes.Equal(again, data) || len(section) > len(data)+1 {
		t.Errorf("a section of %d bytes: %v", len(section), err)
	}
}
