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
	"syscall"
	"time"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/internal/backend/ray"
	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/provenance"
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
	config, err := a.configFor(ctx, &specs[0])
	if err != nil {
		return nil, Refusal{err}
	}
	var runs []*store.Run
	for _, s := range specs {
		if s.Backend == spec.Auto {
			s.Backend = spec.Local
			if hasSbatch() {
				s.Backend = spec.Slurm
			}
		}
		if err := s.CheckBackend(); err != nil {
			return nil, Refusal{err}
		}
		if s.Backend == spec.Slurm {
			if err := applySbatchVariables(&s, os.Getenv); err != nil {
				return nil, Refusal{err}
			}
		}
		s.ChooseSlots(config.Slurm.MaxJobs)
		r := &store.Run{Home: a.Home, Run: record.Run{
			ID: a.Home.NewID(s.Name), Host: a.Home.Self.Host, Spec: s, Build: build, Config: config, ConfigPath: spec.ConfigPath(os.Getenv),
			Market: a.MarketURL, Notify: !a.Config.Notify.Command.IsZero() || a.Config.Notify.Webhook != "",
		}}
		r.ConfigPath, _ = filepath.Abs(r.ConfigPath)
		if err := checkSecrets(r); err != nil {
			return nil, Refusal{err}
		}
		runs = append(runs, r)
		r.Submission = runs[0].ID
	}
	// The runs of a sweep share their backend.
	first := runs[0]
	if why := a.Absent[first.Spec.Backend]; why != "" {
		return nil, Refusal{fmt.Errorf("backend %s: %s", first.Spec.Backend, why)}
	}
	if err := a.checkSSH(ctx, first); err != nil {
		return nil, Refusal{err}
	}
	a.raiseCPUsForMemory(ctx, runs)
	if err := errors.Join(a.Vet(ctx, distinctRuns(runs)...), settleOutputs(runs), a.measureSyncs(runs)); err != nil {
		return nil, Refusal{err}
	}
	a.warnOfOutputs(first)
	return runs, nil
}

// distinctRuns keeps one of the runs that differ only in their variables.
func distinctRuns(runs []*store.Run) (distinct []*store.Run) {
	seen := map[string]bool{}
	for _, r := range runs {
		if keys := r.Spec.SweptKeys(); !seen[keys] {
			distinct, seen[keys] = append(distinct, r), true
		}
	}
	return distinct
}

func hasSbatch() bool {
	_, err := exec.LookPath("sbatch")
	return err == nil
}

// Submit records the runs and ticks once for them.
func (a *App) Submit(ctx context.Context, runs []*store.Run) error {
	if err := a.Record(ctx, runs, func(*store.Run) error { return nil }); err != nil {
		return err
	}
	a.FirstTick(ctx, runs)
	return nil
}

// CutShort is the error of a submit that recorded runs and then had to stop.
type CutShort struct {
	Cause error
	// Outcome says what became of those runs.
	Outcome string
}

func (e *CutShort) Error() string { return e.Cause.Error() + "; " + e.Outcome }
func (e *CutShort) Unwrap() error { return e.Cause }

// Record records the runs, and calls recorded for each. If ctx ends or anything fails, it cancels
// those that it has recorded, since part of a sweep is not what was asked for. The error is then a
// *CutShort, unless there were none.
func (a *App) Record(ctx context.Context, runs []*store.Run, recorded func(*store.Run) error) error {
	a.mendHints()
	if _, err := a.Install(); err != nil {
		return fmt.Errorf("copy fedsub into %s: %w", a.Home.Dir, err)
	}
	env, err := a.environmentFor(runs[0])
	if err != nil {
		return err
	}
	discardCodeSnapshot, err := a.takeCodeSnapshot(ctx, runs)
	if err != nil {
		return err
	}
	submission, isSweep := runs[0].Submission, len(runs) > 1
	if isSweep {
		if err := a.markSweep(submission, len(runs)); err != nil {
			discardCodeSnapshot()
			return err
		}
	}
	done, err := a.addAll(ctx, runs, withRunSecrets(env, runs[0]), recorded)
	// A run whose record was published may stand although adding it failed.
	if len(done) == 0 && absent(runs[0].Path("run.json")) {
		discardCodeSnapshot()
	}
	partial := len(done) > 0 && len(done) < len(runs)
	if isSweep && !partial {
		a.unmarkSweep(submission)
	}
	if err == nil || len(done) == 0 {
		return err
	}
	return &CutShort{Cause: err, Outcome: a.withdraw(ctx, done, len(runs))}
}

// environmentFor returns the environment to freeze for a run.
func (a *App) environmentFor(r *store.Run) ([]string, error) {
	if r.Fork != nil {
		return a.environmentOfParent(r)
	}
	env := withoutSecrets(slices.DeleteFunc(os.Environ(), isWorkerVariable))
	if r.Spec.Backend == spec.Slurm { // only sbatch has a site to remember, and variables to drop
		if err := a.rememberSite(); err != nil {
			return nil, err
		}
		env = slurm.CleanEnv(env)
	}
	if r.Spec.Backend == spec.Ray {
		env = ray.WithoutToken(env)
	}
	return env, nil
}

// addAll records runs until one fails, and returns those that it has recorded.
func (a *App) addAll(ctx context.Context, runs []*store.Run, env []string, recorded func(*store.Run) error) ([]*store.Run, error) {
	origin := provenance.Observe(ctx, &runs[0].Spec, a.Home.Dir)
	for i, r := range runs {
		if err := a.add(ctx, r, env); err != nil {
			return runs[:i], err
		}
		if err := origin.Record(r); err != nil {
			a.Log.Warnf("which code %s was submitted with could not be recorded: %v", r.ID, err)
		}
		if err := recorded(r); err != nil {
			return runs[:i+1], err
		}
	}
	return runs, nil
}

// add records one run, under another id if its own is taken.
func (a *App) add(ctx context.Context, r *store.Run, env []string) error {
	err := a.addWithCode(ctx, r, env)
	for errors.Is(err, fs.ErrExist) && !absent(r.Path("run.json")) {
		r.ID = a.Home.NewID(r.Spec.Name)
		err = a.addWithCode(ctx, r, env)
	}
	_, badModel := errors.AsType[*aggregate.InputError](err)
	switch {
	case err != nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case badModel && !sys.Transient(err):
		return Refusal{err}
	}
	return err
}

// withdraw cancels the runs of a submit that was cut short, and says how that went. It does not
// remove them, because another process's tick may have given them jobs already.
func (a *App) withdraw(ctx context.Context, runs []*store.Run, total int) string {
	ctx = context.WithoutCancel(ctx)
	count := fmt.Sprintf("%d of %d runs had been recorded", len(runs), total)
	for _, r := range runs {
		if err := a.Cancel(ctx, r, "", int(syscall.SIGTERM)); err != nil {
			return fmt.Sprintf("%s, and could not be cancelled (%v); run `fedsub cancel %s --sweep`", count, err, r.ID)
		}
	}
	// The user is waiting, so what takes longer than this is left to the next tick.
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	a.Confirm(ctx, runs)
	return count + ", and are now cancelled"
}

// FirstTick ticks once for runs that have just been recorded. They stand whatever it meets, and the
// next tick takes up what is left.
func (a *App) FirstTick(ctx context.Context, runs []*store.Run) {
	var ids []string
	for _, r := range runs {
		ids = append(ids, r.ID)
	}
	if err := a.Tick(ctx, control.Scope{Runs: ids}); err != nil && ctx.Err() == nil {
		a.Log.Warn(err)
	}
}

// absent reports that the filesystem answers, and has no such file. A failed look is not that.
func absent(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
