package executor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/internal/worker/gpu"
)

// precheckTimeout bounds a precheck, so that a hung GPU fails it.
const precheckTimeout = 5 * time.Minute

// Plan is all that stays the same through an attempt.
type Plan struct {
	command.Setup
	Init     spec.Command `json:"init,omitzero"`
	Precheck spec.Command `json:"precheck,omitzero"`
	// Cards is how many GPUs the worker must have. If Unchecked, a machine without the vendor's
	// tools passes: Slurm has vouched for its GPUs.
	Cards     int  `json:"cards,omitempty"`
	Unchecked bool `json:"unchecked,omitempty"`
	// States holds the FEDSUB_STATE folders, and Outputs are the absolute paths of the spec's outputs.
	States  string   `json:"states"`
	Outputs []string `json:"outputs,omitempty"`
}

// NewPlan describes an attempt, but for what depends on the machine: paths, and the environment
// under the worker's own variables.
func NewPlan(r *store.Run, id record.WorkerID, a *record.Attempt, config spec.Config) Plan {
	g := r.Spec.Group(id.Group)
	plan := Plan{Precheck: g.Precheck, Cards: g.Resources.WholeGPUs(), Setup: command.Setup{
		Command: g.Command, Setup: g.Setup, Container: g.Container, GPUs: g.Resources.GPUs > 0,
		Forward: slices.Sorted(maps.Keys(g.Env)), Grace: config.StopGrace.D(), Rounds: !r.Batch(id.Group),
	}}
	if r.Trains(id.Group) {
		plan.Init = r.Spec.Federate.Init.Command
	}
	for _, name := range plan.Forward {
		plan.Env = append(plan.Env, name+"="+g.Env[name])
	}
	plan.Env = append(plan.Env, "FEDSUB_RUN="+r.ID, "FEDSUB_GROUP="+id.Group, fmt.Sprint("FEDSUB_RANK=", id.Rank),
		fmt.Sprint("FEDSUB_WORLD_SIZE=", g.Count), fmt.Sprint("FEDSUB_ATTEMPT=", a.N), "FEDSUB_BACKEND="+a.Backend)
	return plan
}

// Settle puts a plan on a machine: base is its environment, python the folder with fedsub.py, and
// scratch the attempt's own.
func (p *Plan) Settle(base []string, python, scratch string) {
	p.Env = slices.Concat(base, p.Env)
	path := python
	if old := Getenv(p.Env, "PYTHONPATH"); old != "" {
		path = old + ":" + python
	}
	p.Env = append(p.Env, "PYTHONPATH="+path, "PWD="+p.Workdir, Announce(scratch))
	p.Forward = append(p.Forward, "PYTHONPATH")
}

// Announce is the FEDSUB_ANNOUNCE entry of the attempt with that scratch folder, and of no other.
func Announce(scratch string) string { return "FEDSUB_ANNOUNCE=" + filepath.Join(scratch, "announce") }

// Getenv returns the last value of a variable in env.
func Getenv(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(entry, name+"="); ok {
			return value
		}
	}
	return ""
}

// Local is the Executor of this machine.
type Local struct {
	plan   Plan
	watch  func(pgid int)
	runner *command.Runner
	// running is the runner that has a task, for Warn.
	running atomic.Pointer[command.Runner]
}

// NewLocal starts nothing. watch is told of each process group, as by command.New.
func NewLocal(plan Plan, watch func(pgid int)) *Local {
	return &Local{plan: plan, watch: watch, runner: command.New(plan.Setup, watch)}
}

// once returns a runner for another command than the worker's own.
func (l *Local) once(c spec.Command, rounds bool) *command.Runner {
	setup := l.plan.Setup
	setup.Command, setup.Rounds = c, rounds
	return command.New(setup, l.watch)
}

// Check implements Executor.
func (l *Local) Check(ctx context.Context) error {
	if l.plan.Precheck.IsZero() {
		if l.plan.Cards == 0 {
			return nil
		}
		err := gpu.Check(ctx, l.plan.Env, l.plan.Cards)
		if errors.Is(err, gpu.ErrNoTool) && l.plan.Unchecked {
			return nil
		}
		return err
	}
	if l.plan.Precheck.Shell == "true" {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, precheckTimeout)
	defer cancel()
	runner := l.once(l.plan.Precheck, false)
	defer runner.Close(ctx)
	if outcome := runner.Run(ctx, nil); outcome.Failure != "" {
		return errors.New("precheck " + outcome.Failure)
	}
	return nil
}

// Run implements Executor.
func (l *Local) Run(ctx context.Context, task Task) Outcome {
	state := filepath.Join(l.plan.States, task.State)
	err := os.MkdirAll(state, 0o700)
	for command.Hindered(ctx, err) && ctx.Err() == nil {
		err = os.MkdirAll(state, 0o700)
	}
	if err != nil && ctx.Err() == nil {
		return Outcome{Outcome: command.Outcome{Failure: "could not start: " + err.Error()}}
	}
	env := map[string]string{"FEDSUB_STATE": state}
	maps.Copy(env, task.Env)
	for name, path := range map[string]string{"FEDSUB_PARAMS": task.Params, "FEDSUB_OUTPUT": task.Output, "FEDSUB_RESULT": task.Result} {
		if path != "" {
			env[name] = path
		}
	}
	runner := l.runner
	if task.Init && !l.plan.Init.IsZero() {
		runner = l.once(l.plan.Init, true)
		defer runner.Close(ctx)
	}
	timed := ctx
	if task.Timeout > 0 {
		var cancel context.CancelFunc
		timed, cancel = context.WithTimeout(ctx, task.Timeout)
		defer cancel()
	}
	watched := append([]string{state}, l.plan.Outputs...)
	var before string
	if !l.plan.Rounds {
		before = fingerprint(watched)
	}
	task.ConfirmOwner()
	l.running.Store(runner)
	outcome := Outcome{Outcome: runner.Run(timed, env)}
	l.running.Store(nil)
	outcome.TimedOut = outcome.Stopped && ctx.Err() == nil
	outcome.Saved = !l.plan.Rounds && fingerprint(watched) != before
	if outcome.Failure == "" {
		outcome.Failure = collectFiles(task)
	}
	return outcome
}

// fingerprint changes when a file under the paths does, as far as a bounded look can tell.
func fingerprint(paths []string) string {
	var files, size int64
	var newest time.Time
	for _, path := range paths {
		_ = filepath.WalkDir(path, func(_ string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return nil
			}
			if info, err := entry.Info(); err == nil {
				size += info.Size()
				if info.ModTime().After(newest) {
					newest = info.ModTime()
				}
			}
			files++
			if files >= 10000 {
				return fs.SkipAll
			}
			return nil
		})
	}
	return fmt.Sprint(files, size, newest.UnixNano())
}

// Warn implements Executor.
func (l *Local) Warn() {
	if runner := l.running.Load(); runner != nil {
		runner.Signal(syscall.SIGUSR1)
	}
}

// Close implements Executor.
func (l *Local) Close(ctx context.Context) error {
	l.runner.Close(ctx)
	return nil
}
