package codec

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// Sum returns a short checksum of a file, or of all files in a folder with their names. Two ends
// that get the same have the same base. It is not cryptographic.
func Sum(ctx context.Context, model string) (string, error) {
	files, err := listFiles(model)
	if err != nil {
		return "", err
	}
	hash := xxh3.New()
	for _, file := range files.list {
		size, blocks, err := tensorfile.Sum(ctx, filepath.Join(model, file.name))
		if err != nil {
			return "", err
		}
		fmt.Fprintln(hash, file.name, size, blocks)
	}
	return fmt.Sprintf("%x", hash.Sum128().Bytes()), nil
}
