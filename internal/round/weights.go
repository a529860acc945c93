package round

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/weights"
)

// Weights is all that rounds do with weight files. Package aggregate documents the methods.
type Weights interface {
	Run(context.Context, aggregate.Request) (aggregate.Result, error)
	Check(ctx context.Context, path, like string) (weights.Digest, error)
	Sum(path string) (weights.Digest, error)

	// PrepareParts also returns aggregate.ErrNotShareable for a request that is too small to be worth it.
	PrepareParts(ctx context.Context, r aggregate.Request, most int) (parts int, err error)
	MeasurePart(context.Context, aggregate.Request, aggregate.Part) (aggregate.PartResult, error)
	RunPart(ctx context.Context, r aggregate.Request, part aggregate.Part, measured []aggregate.PartResult) (aggregate.PartResult, error)
	FinishParts(ctx context.Context, r aggregate.Request, measured, done []aggregate.PartResult) (aggregate.Result, error)

	// Seal makes all the files under a folder durable, and returns their digest. That of a folder which
	// is missing, or has no file, is zero.
	Seal(dir string) (weights.Digest, error)
	// Copy copies any file. It replaces the target.
	Copy(from, to string) error
}

// Files is the Weights of real files.
type Files struct{}

// Run implements Weights. The model is read-only, since commands are lent the file itself.
func (Files) Run(ctx context.Context, r aggregate.Request) (aggregate.Result, error) {
	result, err := aggregate.Run(ctx, r)
	if err == nil {
		makeReadOnly(r.Output, result.Digest)
	}
	return result, err
}

func makeReadOnly(path string, digest weights.Digest) {
	for _, file := range digest.Manifest() {
		_ = os.Chmod(filepath.Join(path, file.Name), 0o400) // where modes do not work, the checksums still tell
	}
}

// Check implements Weights.
func (Files) Check(ctx context.Context, path, like string) (weights.Digest, error) {
	return aggregate.Check(ctx, path, like)
}

// Sum implements Weights.
func (Files) Sum(path string) (weights.Digest, error) { return weights.Sum(path) }

// PrepareParts implements Weights.
func (Files) PrepareParts(ctx context.Context, r aggregate.Request, most int) (int, error) {
	if !worthSharing(r.BaseDigest.Size, len(r.Inputs)) {
		return 0, aggregate.ErrNotShareable
	}
	return aggregate.PrepareParts(ctx, r, most)
}

// MeasurePart implements Weights.
func (Files) MeasurePart(ctx context.Context, r aggregate.Request, part aggregate.Part) (aggregate.PartResult, error) {
	return aggregate.MeasurePart(ctx, r, part)
}

// RunPart implements Weights.
func (Files) RunPart(ctx context.Context, r aggregate.Request, part aggregate.Part, measured []aggregate.PartResult) (aggregate.PartResult, error) {
	return aggregate.RunPart(ctx, r, part, measured)
}

// FinishParts implements Weights.
func (Files) FinishParts(ctx context.Context, r aggregate.Request, measured, done []aggregate.PartResult) (aggregate.Result, error) {
	result, err := aggregate.FinishParts(ctx, r, measured, done)
	if err == nil {
		makeReadOnly(r.Output, result.Digest)
	}
	return result, err
}

// Seal implements Weights.
func (Files) Seal(dir string) (weights.Digest, error) {
	var files []weights.FileDigest
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if name == "." && errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err != nil || entry.IsDir() {
			return err
		}
		path := filepath.Join(dir, name)
		digest, err := weights.Sum(path)
		if err != nil {
			return err
		}
		files = append(files, weights.FileDigest{Name: name, Size: digest.Size, Blocks: digest.Blocks})
		return errors.Join(syncPath(path), syncPath(filepath.Dir(path)))
	})
	return weights.DigestOfFiles(files), err
}

func syncPath(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := file.Sync(); !errors.Is(err, syscall.EINVAL) { // some filesystems cannot sync a folder
		return err
	}
	return nil
}

// Copy implements Weights.
func (Files) Copy(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	// A command that an earlier agent started may have the target open, so it is not written in place.
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(target, source)
	return errors.Join(err, target.Close())
}

// SealOut checks what a command has handed in beside its model, makes it durable, and returns its digest.
func SealOut(ctx context.Context, files Weights, out string) (weights.Digest, error) {
	digest, err := files.Seal(out)
	if err != nil || !hasFile(digest, ExtrasFile) {
		return digest, err
	}
	if _, err := files.Check(ctx, filepath.Join(out, ExtrasFile), ""); err != nil {
		return digest, fmt.Errorf("a bad $FEDSUB_EXTRAS: %w", err)
	}
	return digest, nil
}
