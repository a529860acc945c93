package weights

import (
	"errors"
	"io"
	"os"
	"slices"

	"github.com/zeebo/xxh3"
)

// BlockSize is the number of bytes that each checksum of a Digest covers.
const BlockSize = 4 << 20

// Digest identifies a file's bytes: their number, and the 64-bit xxh3 of each block. It reveals a
// stale, cut or damaged copy. It is not cryptographic.
type Digest struct {
	Size   int64    `json:"size"`
	Blocks []uint64 `json:"blocks"`
}

// Equal reports whether both digests describe the same bytes.
func (d Digest) Equal(other Digest) bool {
	return d.Size == other.Size && slices.Equal(d.Blocks, other.Blocks)
}

// Sum returns the digest of any file.
func Sum(path string) (Digest, error) {
	f, err := os.Open(path)
	if err != nil {
		return Digest{}, err
	}
	defer f.Close()
	var d Digest
	for {
		h := xxh3.New()
		n, err := io.CopyN(h, f, BlockSize)
		if n > 0 {
			d.Size += n
			d.Blocks = append(d.Blocks, h.Sum64())
		}
		if errors.Is(err, io.EOF) {
			return d, nil
		} else if err != nil {
			return Digest{}, err
		}
	}
}
