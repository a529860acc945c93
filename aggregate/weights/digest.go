package weights

import (
	"context"
	"slices"

	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// BlockSize is the number of bytes that each checksum of a Digest covers: 4 MiB.
const BlockSize = tensorfile.BlockSize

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
	size, blocks, err := tensorfile.Sum(context.Background(), path)
	if err != nil {
		return Digest{}, named(path, err)
	}
	return Digest{size, blocks}, nil
}
