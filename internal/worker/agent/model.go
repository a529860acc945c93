package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/sys"
)

// linkModel gives a task hard links to a model's files, so that clean-up cannot remove them while the
// task reads them. Where hard links do not work, it returns the model's own path.
func (a *Agent) linkModel(model *record.Model, dir string) (string, error) {
	files, original := a.Run.Home.FS, a.Run.Models(model.File)
	link := filepath.Join(dir, "params"+filepath.Ext(model.File))
	for _, file := range model.Digest.Manifest() {
		path := filepath.Join(link, file.Name)
		if model.Digest.IsFolder() {
			if err := round.MakeFolders(files, dir, filepath.Dir(path)); err != nil {
				return "", err
			}
		}
		err := files.Link(filepath.Join(original, file.Name), path)
		switch {
		case err == nil || errors.Is(err, fs.ErrExist):
		case sys.MaybeStale(err):
			return "", err
		default:
			return original, nil
		}
	}
	return link, nil
}

// followsTraining reports that a group comes after the federated one, directly or through others.
func followsTraining(r *record.Run, group string) bool {
	seen := map[string]bool{}
	for earlier := r.Before(group); len(earlier) > 0; earlier = earlier[1:] {
		if !seen[earlier[0]] {
			seen[earlier[0]] = true
			earlier = slices.Concat(earlier, r.Before(earlier[0]))
		}
	}
	return r.Spec.Federate != nil && seen[r.Spec.Federate.Group]
}

// lendFinishedModel returns the path of the last model, for a worker that comes after the training.
func (a *Agent) lendFinishedModel() (path string, err error) {
	model := a.readState().Rounds.Newest()
	err = a.retry(a.untilHalted, "read the model", func() error {
		if a.finishedModel != model.File {
			digest, err := a.Weights.Sum(a.Run.Models(model.File))
			if err != nil {
				return err
			}
			if !model.Matches(digest) {
				return fmt.Errorf("%s: %w", a.Run.Models(model.File), aggregate.ErrDigest)
			}
			a.finishedModel = model.File
		}
		path, err = a.linkModel(model, a.scratch())
		return err
	})
	return path, err
}
