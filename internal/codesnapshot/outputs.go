package codesnapshot

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/fedsub/fedsub/internal/spec"
)

// An output that exists at submit is linked, so commands write it straight to the project. Any
// other is first written in the copy, as is one whose link a command replaces.

// LinkOutputs makes the outputs that have reached the project since submit appear in the copy, for
// the groups that read them. It does nothing for a run without a code snapshot.
func LinkOutputs(s *spec.Spec) error {
	if s.Snapshot == nil {
		return nil
	}
	done := map[string]bool{}
	for _, g := range s.Groups {
		for _, output := range g.Outputs {
			if done[output] {
				continue
			}
			done[output] = true
			if err := linkMissing(filepath.Join(s.Dir, output), filepath.Join(s.Snapshot.Dir, output)); err != nil {
				return fmt.Errorf("link %s into the code snapshot: %w", output, err)
			}
		}
	}
	return nil
}

func linkMissing(inProject, inCopy string) error {
	original, err := os.Stat(inProject)
	if err != nil {
		return ignoreMissing(err)
	}
	own, err := os.Lstat(inCopy)
	if errors.Is(err, fs.ErrNotExist) {
		return linkUnlessTaken(inProject, inCopy)
	}
	if err != nil {
		return err
	}
	twoFolders := own.IsDir() && original.IsDir() && !os.SameFile(own, original)
	if !twoFolders {
		return nil
	}
	entries, err := os.ReadDir(inProject)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if isDraft, _ := filepath.Match(draftPrefix+"*", entry.Name()); isDraft {
			continue
		}
		if err := linkMissing(filepath.Join(inProject, entry.Name()), filepath.Join(inCopy, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

func linkUnlessTaken(target, link string) error {
	if err := os.MkdirAll(filepath.Dir(link), 0o700); err != nil {
		return err
	}
	err := os.Symlink(target, link)
	if errors.Is(err, fs.ErrExist) {
		return nil // another worker was first
	}
	return err
}

// DeliverOutputs copies to the project those of a group's outputs that were written in the copy.
// It does not move them, because other workers may still be using them.
func DeliverOutputs(ctx context.Context, s *spec.Spec, g *spec.Group) error {
	if s.Snapshot == nil {
		return nil
	}
	for _, output := range g.Outputs {
		if err := deliver(ctx, filepath.Join(s.Snapshot.Dir, output), filepath.Join(s.Dir, output)); err != nil {
			return fmt.Errorf("copy %s from %s to the project: %w", output, s.Snapshot.Dir, err)
		}
	}
	return nil
}

func deliver(ctx context.Context, inCopy, inProject string) error {
	own, err := os.Lstat(inCopy)
	if err != nil {
		return ignoreMissing(err)
	}
	original, err := os.Stat(inProject)
	switch {
	case err == nil && os.SameFile(own, original): // it lies behind a link to the project
		return nil
	case own.Mode().IsRegular():
		return deliverFile(ctx, inCopy, inProject)
	case own.Mode()&fs.ModeSymlink != 0:
		return deliverLink(inCopy, inProject)
	case !own.IsDir():
		return nil
	}
	if err := os.MkdirAll(inProject, 0o777); err != nil {
		return err
	}
	entries, err := os.ReadDir(inCopy)
	if err != nil {
		return ignoreMissing(err)
	}
	for _, entry := range entries {
		if err := deliver(ctx, filepath.Join(inCopy, entry.Name()), filepath.Join(inProject, entry.Name())); err != nil {
			return err
		}
	}
	return nil
}

// deliverLink passes on a relative link, such as one from "latest" to a checkpoint. The links that
// fedsub makes to the project are absolute.
func deliverLink(inCopy, inProject string) error {
	target, err := os.Readlink(inCopy)
	if err != nil || filepath.IsAbs(target) {
		return ignoreMissing(err)
	}
	return replace(inProject, func(draft string) error { return os.Symlink(target, draft) })
}

// deliverFile copies a file, unless the project has that version or a later one. Another worker may
// finish and deliver the file meanwhile, and this copy would then replace that one with a part of
// it. So a file that has changed is copied again, a few times at most.
func deliverFile(ctx context.Context, inCopy, inProject string) error {
	if delivered(inCopy, inProject) {
		return nil
	}
	const tries = 3
	for range tries {
		source, err := os.Open(inCopy)
		if err != nil {
			return ignoreMissing(err)
		}
		var copied stamp
		err = replace(inProject, func(draft string) (err error) {
			copied, err = copyFile(ctx, source, draft)
			return err
		})
		if err := errors.Join(err, source.Close()); err != nil {
			return err
		}
		now, err := os.Stat(inCopy)
		if err != nil || stampOf(now) == copied {
			return ignoreMissing(err)
		}
	}
	return nil
}

func delivered(inCopy, inProject string) bool {
	own, ownErr := os.Stat(inCopy)
	original, err := os.Stat(inProject)
	if ownErr != nil || err != nil {
		return false
	}
	return sameVersion(own, original) || original.ModTime().After(own.ModTime())
}

// sameVersion compares a file and its copy, which may lie on a filesystem that keeps whole seconds.
func sameVersion(original, copied fs.FileInfo) bool {
	sameTime := copied.ModTime().Equal(original.ModTime()) || copied.ModTime().Equal(original.ModTime().Truncate(time.Second))
	return sameTime && original.Size() == copied.Size()
}

const draftPrefix = ".fedsub-draft-"

// replace puts what write makes in the place of path, whole or not at all.
func replace(path string, write func(draft string) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	draft := filepath.Join(filepath.Dir(path), draftPrefix+rand.Text())
	defer os.Remove(draft)
	if err := write(draft); err != nil {
		return err
	}
	return os.Rename(draft, path)
}

func ignoreMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
