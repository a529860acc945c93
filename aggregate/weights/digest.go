package weights

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// BlockSize is the number of bytes that each checksum of a Digest covers: 4 MiB.
const BlockSize = tensorfile.BlockSize

// Digest identifies a file's bytes: their number, and the 64-bit xxh3 of each block. It reveals a
// stale, cut or damaged copy. It is not cryptographic.
type Digest struct {
	Size   int64    `json:"size"`
	Blocks []uint64 `json:"blocks"`
	// Files is the manifest of a folder, in the order of the names. Size is then their sum, and there are no Blocks.
	Files []FileDigest `json:"files,omitempty" format:"2"`
}

// FileDigest identifies one file of a folder.
type FileDigest struct {
	// Name is its path from the folder, with slashes.
	Name   string   `json:"name"`
	Size   int64    `json:"size"`
	Blocks []uint64 `json:"blocks"`
}

// DigestOfFiles returns the digest of a folder with those files.
func DigestOfFiles(files []FileDigest) Digest {
	d := Digest{Files: slices.SortedFunc(slices.Values(files), func(a, b FileDigest) int { return strings.Compare(a.Name, b.Name) })}
	for _, file := range files {
		d.Size += file.Size
	}
	return d
}

// IsFolder reports whether the digest is a folder's.
func (d Digest) IsFolder() bool { return len(d.Files) > 0 }

// Manifest lists the files that a digest covers. A lone file has an empty name.
func (d Digest) Manifest() []FileDigest {
	if d.IsFolder() {
		return d.Files
	}
	return []FileDigest{{Size: d.Size, Blocks: d.Blocks}}
}

// Equal reports whether both digests describe the same bytes.
func (d Digest) Equal(other Digest) bool {
	return slices.EqualFunc(d.Manifest(), other.Manifest(), func(a, b FileDigest) bool {
		return a.Name == b.Name && a.Size == b.Size && slices.Equal(a.Blocks, b.Blocks)
	})
}

// Sum returns the digest of any file, or of a model's folder.
func Sum(path string) (Digest, error) {
	size, blocks, err := tensorfile.Sum(context.Background(), path)
	if errors.Is(err, tensorfile.ErrFolder) {
		return sumFolder(path)
	}
	if err != nil {
		return Digest{}, named(path, err)
	}
	return Digest{Size: size, Blocks: blocks}, nil
}

func sumFolder(dir string) (Digest, error) {
	names, err := tensorfile.ListFolder(dir)
	if err != nil {
		return Digest{}, named(dir, err)
	}
	var files []FileDigest
	for _, name := range names {
		path := filepath.Join(dir, name)
		size, blocks, err := tensorfile.Sum(context.Background(), path)
		if err != nil {
			return Digest{}, named(path, err)
		}
		files = append(files, FileDigest{Name: name, Size: size, Blocks: blocks})
	}
	return DigestOfFiles(files), nil
}
