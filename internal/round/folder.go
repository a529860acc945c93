package round

import (
	"encoding/json"
	"fmt"

	"github.com/fedsub/fedsub/internal/store"
)

// folder is one under a run's models, whose files are created exclusively and never changed.
type folder struct {
	run  *store.Run
	Name string
	// lastLock is the highest N of the closer.N files that a listing has shown.
	lastLock int
}

func (f *folder) path(name string) string { return f.run.Models(f.Name, name) }

func (f *folder) list() ([]string, error) { return f.run.Home.FS.List(f.run.Models(f.Name)) }

func (f *folder) publish(name string, value any) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return store.Publish(f.run.Home.System, f.path(name), data)
}

func (f *folder) read(name string, value any) error { return readJSON(f.run, f.path(name), value) }

func readJSON(r *store.Run, path string, value any) error {
	data, err := r.Home.FS.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("%s is %w: %w", path, store.ErrDamaged, err)
	}
	return nil
}
