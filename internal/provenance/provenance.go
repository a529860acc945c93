// Package provenance records which code a run was submitted with: its git commit, and whether the
// files under sync have changed since. The records are files of their own in the run's folder,
// which older builds pass over, so they do not raise the run's format.
package provenance

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// The files in a run's folder. Each is written once.
const (
	gitFile     = "git.json"
	stampsFile  = "sync.json"
	changedFile = "sync-changed.json"
)

// Recorder gives the runs of one submission the same records.
type Recorder struct {
	contents map[string]any
	// first holds the path where each file was first written. The other runs get a hard link.
	first map[string]string
}

// Observe looks at a spec's project as it is now. home is the state folder.
func Observe(ctx context.Context, s *spec.Spec, home string) *Recorder {
	rec := &Recorder{contents: map[string]any{}, first: map[string]string{}}
	if git := askGit(ctx, s.Dir); git != nil {
		rec.contents[gitFile] = git
	}
	if stamps := stampSynced(ctx, s, home); len(stamps) > 0 {
		rec.contents[stampsFile] = stamps
	}
	return rec
}

// Record writes what was observed in a run's folder.
func (rec *Recorder) Record(r *store.Run) error {
	var problems []error
	for name, content := range rec.contents {
		if first := rec.first[name]; first != "" && r.Home.FS.Link(first, r.Path(name)) == nil {
			continue
		}
		rec.first[name] = r.Path(name)
		problems = append(problems, write(r, name, content))
	}
	return errors.Join(problems...)
}

func write(r *store.Run, name string, content any) error {
	data, err := json.Marshal(content)
	if err != nil {
		return err
	}
	return store.Publish(r.Home.System, r.Path(name), data)
}

// read returns nil if the run has no such record that can be read. Nothing depends on one.
func read[T any](r *store.Run, name string) *T {
	data, err := r.Home.FS.ReadFile(r.Path(name))
	content := new(T)
	if err != nil || json.Unmarshal(data, content) != nil {
		return nil
	}
	return content
}
