package round

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// ErrOccupied means that an export would overwrite something, and was not told that it may.
var ErrOccupied = errors.New("exists already")

// Occupied reports whether an export to path would overwrite anything. An empty folder is free.
func Occupied(path string) bool {
	if _, err := os.Lstat(path); err != nil {
		return false
	}
	entries, err := os.ReadDir(path)
	return err != nil || len(entries) > 0
}

// Export writes a kept model as an ordinary file, in the format that path's extension names, or as a
// folder if it names none. Nothing is in place before all of it is written and verified.
func Export(ctx context.Context, r *store.Run, model *record.Model, path string, overwrite bool) error {
	if !overwrite && Occupied(path) {
		return fmt.Errorf("%s %w", path, ErrOccupied)
	}
	format, err := weights.FormatOf(path)
	if err != nil {
		format = weights.Folder
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	existing, err := os.Stat(path)
	exists := err == nil
	intoFolder := exists && existing.IsDir()
	overFile := exists && existing.Mode().IsRegular()
	kindMatches := overFile
	if format == weights.Folder {
		kindMatches = intoFolder
	}
	if exists && !kindMatches {
		return fmt.Errorf("%s is not the kind of thing that its name asks for; end a file in .safetensors, .pt or .npz, and a folder in none of these", path)
	}
	beside := filepath.Dir(path)
	if intoFolder {
		beside = path
	}
	if err := os.MkdirAll(beside, 0o777); err != nil {
		return err
	}
	staged := filepath.Join(beside, ".fedsub-export."+r.Home.Nonce()+".tmp")
	defer os.RemoveAll(staged)
	if err := copyModel(ctx, r, model, staged, format); err != nil {
		return err
	}
	if intoFolder {
		return moveInto(path, staged)
	}
	if !overwrite && Occupied(path) {
		return fmt.Errorf("%s %w", path, ErrOccupied)
	}
	return errors.Join(os.Rename(staged, path), r.Home.FS.SyncDir(beside))
}

func copyModel(ctx context.Context, r *store.Run, model *record.Model, path string, format weights.Format) error {
	source, digest := r.Models(model.File), model.Digest
	if model.Fingerprint != 0 {
		var err error
		digest, err = weights.Sum(source)
		if err != nil {
			return err
		}
		if !model.Matches(digest) {
			return fmt.Errorf("%s: %w", source, aggregate.ErrDigest)
		}
	}
	inputs := []aggregate.Input{{Path: source, Weight: 1, Digest: &digest}}
	_, err := aggregate.Run(ctx, aggregate.Request{Inputs: inputs, Output: path, Format: format, Sync: true})
	return err
}

// moveInto puts a model into a folder that exists. The weights of a model that was there go, since a
// loader might prefer them. Whatever else the folder holds stays.
func moveInto(folder, staged string) error {
	var outdated []string
	if old, err := weights.Open(folder); err == nil {
		outdated, _ = old.Parts()
		_ = old.Close()
	}
	var moved []string
	err := fs.WalkDir(os.DirFS(staged), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if entry.IsDir() {
			return os.MkdirAll(filepath.Join(folder, name), 0o777)
		}
		moved = append(moved, name)
		return os.Rename(filepath.Join(staged, name), filepath.Join(folder, name))
	})
	if err != nil {
		return err
	}
	for _, name := range outdated {
		besideNew := slices.ContainsFunc(moved, func(own string) bool { return rivals(name, own) })
		if besideNew && !slices.Contains(moved, name) {
			err = errors.Join(err, os.Remove(filepath.Join(folder, name)))
		}
	}
	return err
}

// rivals reports that two files are the weights, a shard or the index of a model of the same name.
func rivals(a, b string) bool {
	stem := func(name string) string {
		return filepath.Join(filepath.Dir(name), modelStem.FindString(strings.TrimPrefix(filepath.Base(name), "pytorch_")))
	}
	return stem(a) == stem(b)
}

var modelStem = regexp.MustCompile(`^[^.-]*`)
