package round

import (
	"context"
	"os"
	"path/filepath"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/weights"
)

// Weights is all that rounds do with weight files. Package aggregate documents the methods.
type Weights interface {
	Run(context.Context, aggregate.Request) (aggregate.Result, error)
	Check(ctx context.Context, path, like string) (weights.Digest, error)
	Sum(path string) (weights.Digest, error)
}

// Files is the Weights of real files.
type Files struct{}

// Run implements Weights. The model is read-only, since commands are lent the file itself.
func (Files) Run(ctx context.Context, r aggregate.Request) (aggregate.Result, error) {
	result, err := aggregate.Run(ctx, r)
	if err != nil {
		return result, err
	}
	for _, file := range result.Digest.Manifest() {
		_ = os.Chmod(filepath.Join(r.Output, file.Name), 0o400) // where modes do not work, the checksums still tell
	}
	return result, nil
}

// Check implements Weights.
func (Files) Check(ctx context.Context, path, like string) (weights.Digest, error) {
	return aggregate.Check(ctx, path, like)
}

// Sum implements Weights.
func (Files) Sum(path string) (weights.Digest, error) { return weights.Sum(path) }
