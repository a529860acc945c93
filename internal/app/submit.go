package app

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/slurm"
)

// Refusal means that a spec is well formed but cannot run here. Nothing was submitted.
type Refusal struct{ error }

func (r Refusal) Unwrap() error { return r.error }

// Prepare turns the specs of one submission into runs that are not recorded yet, or refuses them.
func (a *App) Prepare(ctx context.Context, specs []spec.Spec) ([]*store.Run, error) {
	build, err := BuildName()
	if err != nil {
		return nil, err
	}
	var runs []*store.Run
	for _, s := range specs {
		if s.Backend == spec.Auto {
			s.Backend = spec.Local
			if hasSbatch() {
				s.Backend = spec.Slurm
			}
		}
		r := &store.Run{Home: a.Home, Run: record.Run{
			ID: a.Home.NewID(s.Name), Spec: s, Build: build, Config: a.Config, ConfigPath: spec.ConfigPath(os.Getenv),
			Market: a.MarketURL, Notify: !a.Config.Notify.Command.IsZero() || a.Config.Notify.Webhook != "",
		}}
		r.ConfigPath, _ = filepath.Abs(r.ConfigPath)
		runs = append(runs, r)
		r.Submission = runs[0].ID
	}
	// The runs of a sweep differ only in their variables.
	first := runs[0]
	if why := a.Absent[first.Spec.Backend]; why != "" {
		return nil, Refusal{fmt.Errorf("backend %s: %s", first.Spec.Backend, why)}
	}
	if err := a.Vet(ctx, first); err != nil {
		return nil, Refusal{err}
	}
	return runs, nil
}

func hasSbatch() bool {
	_, err := exec.LookPath("sbatch")
	return err == nil
}

// Submit records the runs, calling recorded for each, and ticks once for them.
func (a *App) Submit(ctx context.Context, runs []*store.Run, recorded func(*store.Run)) error {
	if _, err := a.Install(); err != nil {
		return fmt.Errorf("copy fedsub into %s: %w", a.Home.Dir, err)
	}
	env := withoutSecrets(slices.DeleteFunc(os.Environ(), isWorkerVariable))
	if runs[0].Spec.Backend == spec.Slurm {
		if err := a.rememberSite(); err != nil {
			return err
		}
		env = slurm.CleanEnv(env)
	}
	var ids []string
	for _, r := range runs {
		err := a.Add(ctx, r, env)
		for errors.Is(err, fs.ErrExist) && exists(r.Path("run.json")) {
			r.ID = a.Home.NewID(r.Spec.Name) // the id was taken
			err = a.Add(ctx, r, env)
		}
		if bad := (*aggregate.InputError)(nil); errors.As(err, &bad) && !sys.Transient(err) {
			return Refusal{err}
		} else if err != nil {
			return err
		}
		ids = append(ids, r.ID)
		recorded(r)
	}
	// The runs stand whatever this tick meets, and the next one takes up what is left.
	if err := a.Tick(ctx, control.Scope{Runs: ids}); err != nil {
		a.Log.Warn(err)
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
