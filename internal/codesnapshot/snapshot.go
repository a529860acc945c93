// Package codesnapshot copies a project at submit, so that its runs use the code as it was then.
// What is not code stays in the project, and the copy has a link to it.
//
// A code snapshot's folder holds:
//
//	tree/…/PROJECT/   the copy, below stand-ins for the folders above the project
//	manifest.json     the files that were copied, written once all of them are
//	runs/RUN          an empty file for each run that uses the copy
package codesnapshot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/fedsub/fedsub/internal/spec"
)

const (
	treeName     = "tree"
	manifestName = "manifest.json"
	runsName     = "runs"
)

// Folder is the folder with a home's code snapshots. Commands may write large files in them, so
// they go to the configured storage if there is one. Several homes may share that.
func Folder(home, installation, storage string) string {
	if storage == "" {
		return filepath.Join(home, "code")
	}
	return filepath.Join(storage, "code."+installation)
}

// Summary says what Take has done.
type Summary struct {
	// Dir is the copy of the spec's folder.
	Dir   string
	Files int
	Bytes int64
	// Large lists what was left in place for its size alone, relative to the project.
	Large []string
}

// Take copies the spec's folder into root, which must not exist. The private paths are neither
// copied nor linked. If it fails, or ctx ends, it leaves nothing at root.
func Take(ctx context.Context, s *spec.Spec, root string, private []string) (Summary, error) {
	for _, folder := range s.Snapshot.OutputFolders {
		if err := os.MkdirAll(filepath.Join(s.Dir, folder), 0o777); err != nil {
			return Summary{}, fmt.Errorf("make the folder for outputs: %w", err)
		}
	}
	if err := os.MkdirAll(filepath.Dir(root), 0o700); err != nil {
		return Summary{}, err
	}
	p, err := makePlan(ctx, s, append([]string{filepath.Dir(root)}, private...))
	if err != nil {
		return Summary{}, err
	}
	if err := os.Mkdir(root, 0o700); err != nil {
		return Summary{}, err
	}
	if err := carryOut(ctx, p, root); err != nil {
		return Summary{}, errors.Join(err, os.RemoveAll(root))
	}
	return Summary{Dir: filepath.Join(root, treeName, p.place), Files: p.files, Bytes: p.bytes, Large: p.large}, nil
}

func carryOut(ctx context.Context, p *plan, root string) error {
	copied := manifest{Project: p.project, Place: p.place, Files: map[string]stamp{}}
	for _, step := range p.steps {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		target := filepath.Join(root, treeName, step.name)
		var err error
		switch step.action {
		case makeFolder:
			err = os.MkdirAll(target, 0o700)
		case makeLink:
			err = os.Symlink(step.source, target)
		case makeCopy:
			err = copyOrLink(ctx, step, target, copied)
		}
		if err != nil {
			return err
		}
	}
	data, err := json.Marshal(copied)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(root, manifestName), data, 0o600)
}

// copyOrLink copies a file and notes it in the manifest. One that cannot be read, or has just been
// deleted, gets a link, so that the command meets what it would have met in the project.
func copyOrLink(ctx context.Context, step step, target string, copied manifest) error {
	source, err := os.Open(step.source)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, os.ErrPermission) {
		return os.Symlink(step.source, target)
	}
	if err != nil {
		return err
	}
	defer source.Close()
	if _, err := copyFile(ctx, source, target); err != nil {
		return err
	}
	info, err := os.Stat(target)
	if err != nil {
		return err
	}
	copied.Files[manifestKey(step.name)] = stampOf(info)
	return nil
}

// Use points a spec's groups into the copy dir of the code snapshot at root. The spec's own folder
// stays the project, since that is where outputs go.
func Use(s *spec.Spec, root, dir string) {
	s.Snapshot = &spec.CodeSnapshot{Root: root, Dir: dir, OutputFolders: s.Snapshot.OutputFolders}
	for i := range s.Groups {
		// A spec with a workdir outside its folder has been refused.
		relative, _ := filepath.Rel(s.Dir, s.Groups[i].Workdir)
		s.Groups[i].Workdir = filepath.Join(dir, relative)
	}
}

// AddUser notes that a run uses the code snapshot. It comes before the run is recorded, so that gc
// never sees a run's code as unused.
func AddUser(root, run string) error {
	err := os.Mkdir(filepath.Join(root, runsName), 0o700)
	if err != nil && !errors.Is(err, os.ErrExist) {
		return fmt.Errorf("use the code snapshot: %w", err)
	}
	return os.WriteFile(filepath.Join(root, runsName, run), nil, 0o600)
}

// Users lists the runs that were given the code snapshot. Some may have been removed since.
func Users(root string) ([]string, error) {
	entries, err := os.ReadDir(filepath.Join(root, runsName))
	if errors.Is(err, os.ErrNotExist) {
		return nil, nil
	}
	var runs []string
	for _, entry := range entries {
		runs = append(runs, entry.Name())
	}
	return runs, err
}

// Remove deletes a code snapshot, and nothing that its links lead to. The list of its runs goes
// first, so that what an interrupted call leaves counts as a copy that was never used.
func Remove(root string) error {
	if err := os.RemoveAll(filepath.Join(root, runsName)); err != nil {
		return err
	}
	return os.RemoveAll(root)
}

// Recognise reports whether a folder is a code snapshot, whole or not, and holds nothing beside it.
func Recognise(root string) bool {
	entries, err := os.ReadDir(root)
	isForeign := func(entry os.DirEntry) bool {
		return !slices.Contains([]string{treeName, manifestName, runsName}, entry.Name())
	}
	return err == nil && !slices.ContainsFunc(entries, isForeign)
}
