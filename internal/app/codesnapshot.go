package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/fedsub/fedsub/internal/codesnapshot"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// takeCodeSnapshot gives the runs of a submission one copy of their project, if their spec asks for
// it. discard removes that copy, for a submit that then records no run.
func (a *App) takeCodeSnapshot(ctx context.Context, runs []*store.Run) (discard func(), err error) {
	first := runs[0]
	// A run that recover makes goes on with the damaged run's copy.
	if first.Spec.Snapshot == nil || first.Spec.Snapshot.Root != "" {
		return func() {}, nil
	}
	folder := codesnapshot.Folder(a.Home.Dir, a.Home.Installation, first.Config.Storage)
	root := filepath.Join(folder, a.Home.NewID(first.Spec.Name))
	summary, err := codesnapshot.Take(ctx, &first.Spec, root, codesnapshot.PrivatePaths(a.Home.Dir))
	if err != nil {
		err = fmt.Errorf("snapshot of %s: %w", first.Spec.Dir, err)
		if _, tooLarge := errors.AsType[*codesnapshot.TooLargeError](err); tooLarge {
			return nil, Refusal{err}
		}
		return nil, err
	}
	for _, r := range runs {
		codesnapshot.Use(&r.Spec, root, summary.Dir)
	}
	a.describeCodeSnapshot(&first.Spec, summary)
	return func() { _ = os.RemoveAll(root) }, nil // or gc does
}

// addWithCode records a run, after noting in its code snapshot that it is needed.
func (a *App) addWithCode(ctx context.Context, r *store.Run, env []string) error {
	if snapshot := r.Spec.Snapshot; snapshot != nil {
		if err := codesnapshot.AddUser(snapshot.Root, r.ID); err != nil {
			return err
		}
	}
	return a.Add(ctx, r, env)
}

func (a *App) describeCodeSnapshot(s *spec.Spec, summary codesnapshot.Summary) {
	a.Log.Infof("the code runs from a snapshot of %s (%s) in %s", english.Plural(summary.Files, "file", ""), humanize.IBytes(uint64(summary.Bytes)), summary.Dir)
	if len(summary.Large) > 0 {
		a.Log.Infof("large, so linked and not copied: %s", firstFew(summary.Large))
	}
	var outputs []string
	for _, g := range s.Groups {
		outputs = append(outputs, g.Outputs...)
	}
	slices.Sort(outputs)
	if len(outputs) == 0 {
		a.Log.Info("new files stay in the snapshot; name them under `outputs` to have them in the project")
		return
	}
	a.Log.Infof("outputs (%s) go to %s; other new files stay in the snapshot", firstFew(slices.Compact(outputs)), s.Dir)
}

func firstFew(names []string) string {
	const most = 5
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}
