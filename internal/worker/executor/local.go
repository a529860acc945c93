package executor

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/internal/worker/gpu"
	"github.com/fedsub/fedsub/internal/worker/usage"
)

// precheckTimeout bounds a precheck, so that a hung GPU fails it.
const precheckTimeout = 5 * time.Minute

// Local is the Executor of this machine.
type Local struct {
	plan   Plan
	watch  func(pgid int)
	runner *command.Runner
	// scorer runs the plan's Score, and is nil until a task needs it.
	scorer    *command.Runner
	hasBlanks bool
	// running is the runner that has a task, for Warn.
	running atomic.Pointer[command.Runner]
	shells  shells
	meter   *usage.Meter
}

// NewLocal starts nothing. watch is told of each process group, as by command.New.
func NewLocal(plan Plan, watch func(pgid int)) *Local {
	l := &Local{plan: plan, watch: watch, runner: command.New(plan.Setup, watch)}
	l.meter = usage.NewMeter(usage.Options{
		File: plan.UsageFile, Asked: plan.Asked, Env: plan.Env, GPUs: plan.GPUs || plan.Cards > 0,
		Mark: announceVariable + "=" + Getenv(plan.Env, announceVariable),
	})
	l.runner.Meter = l.meter
	return l
}

// runnerFor returns a runner for another command than the worker's own.
func (l *Local) runnerFor(c spec.Command, rounds bool) *command.Runner {
	setup := l.plan.Setup
	setup.Command, setup.Rounds = c, rounds
	return command.New(setup, l.watch)
}

// Check implements Executor.
func (l *Local) Check(ctx context.Context) error {
	l.shells.listen(l.plan)
	switch {
	case l.plan.Precheck.IsZero():
		return l.checkGPUs(ctx)
	case l.plan.Precheck.Shell == "true":
		return nil // this is how a spec turns the check off
	}
	ctx, cancel := context.WithTimeout(ctx, precheckTimeout)
	defer cancel()
	runner := l.runnerFor(l.plan.Precheck, false)
	defer runner.Close(ctx)
	if outcome := runner.Run(ctx, nil); outcome.Failure != "" {
		return errors.New("precheck " + outcome.Failure)
	}
	return nil
}

func (l *Local) checkGPUs(ctx context.Context) error {
	if l.plan.Cards == 0 {
		return nil
	}
	err := gpu.Check(ctx, l.plan.Env, l.plan.Cards)
	if errors.Is(err, gpu.ErrNoTool) && l.plan.Unchecked {
		return nil
	}
	if err == nil && l.plan.Kernel {
		return l.checkKernel(ctx)
	}
	return err
}

// Run implements Executor.
func (l *Local) Run(ctx context.Context, task Task) Outcome {
	if l.plan.Unstartable != "" {
		return Outcome{Outcome: command.Outcome{Failure: "could not start: " + l.plan.Unstartable}}
	}
	stateDir := filepath.Join(l.plan.States, task.State)
	var folders beside
	err := command.WaitOutDisk(ctx, func() (err error) {
		err = os.MkdirAll(stateDir, 0o700)
		if err == nil && l.plan.Rounds && task.Result != "" {
			folders, err = l.prepareBeside(task)
		}
		return err
	})
	if err != nil && ctx.Err() == nil {
		return Outcome{Outcome: command.Outcome{Failure: "could not start: " + err.Error()}}
	}
	runner := l.runner
	if task.Init && !l.plan.Init.IsZero() {
		runner = l.runnerFor(l.plan.Init, true)
		runner.Meter = l.meter
		defer runner.Close(ctx)
	}
	if task.Scores && !l.plan.Score.IsZero() {
		if l.scorer == nil {
			l.scorer = l.runnerFor(l.plan.Score, true)
		}
		runner = l.scorer
	}
	hasSaved := l.watchSavedFiles(stateDir)
	env := taskVariables(task, stateDir, folders)
	l.shells.task.Store(&env)
	task.ConfirmOwner()
	outcome := l.runTimed(ctx, runner, env, task.Timeout)
	if !l.plan.Rounds {
		l.meter.Finish() // A runner's order to close may be long in coming.
	}
	outcome.Saved = hasSaved()
	if outcome.Failure == "" {
		outcome.Failure = collectFiles(task)
	}
	folders.collect(task, &outcome)
	outcome.Failure = l.plan.Masker().Text(outcome.Failure)
	return outcome
}

// runTimed runs one task, and stops it after a timeout that is not zero.
func (l *Local) runTimed(ctx context.Context, runner *command.Runner, env map[string]string, timeout time.Duration) Outcome {
	timed := ctx
	if timeout > 0 {
		var cancel context.CancelFunc
		timed, cancel = context.WithTimeout(ctx, timeout)
		defer cancel()
	}
	l.running.Store(runner)
	defer l.running.Store(nil)
	outcome := runner.Run(timed, env)
	return Outcome{Outcome: outcome, TimedOut: outcome.Stopped && ctx.Err() == nil}
}

// watchSavedFiles returns a function that reports whether a batch command's state or outputs have changed since.
func (l *Local) watchSavedFiles(stateDir string) (changed func() bool) {
	if l.plan.Rounds {
		return func() bool { return false }
	}
	paths := append([]string{stateDir}, l.plan.Outputs...)
	before := fingerprint(paths)
	return func() bool { return fingerprint(paths) != before }
}

func taskVariables(task Task, stateDir string, folders beside) map[string]string {
	env := folders.variables()
	env["FEDSUB_STATE"], env["FEDSUB_OUTPUT"], env["FEDSUB_RESULT"] = stateDir, task.Output, task.Result
	if task.Finished {
		env["FEDSUB_MODEL"] = task.Params
	} else {
		env["FEDSUB_PARAMS"] = task.Params
	}
	if task.Pace > 0 {
		env["FEDSUB_PACE"] = strconv.FormatFloat(task.Pace.Seconds(), 'f', 3, 64)
	}
	maps.DeleteFunc(env, func(_, value string) bool { return value == "" })
	maps.Copy(env, task.Env)
	return env
}

// Warn implements Executor.
func (l *Local) Warn() {
	if runner := l.running.Load(); runner != nil {
		runner.Warn()
	}
}

// Close implements Executor.
func (l *Local) Close(ctx context.Context) error {
	l.runner.Close(ctx)
	if l.scorer != nil {
		l.scorer.Close(ctx)
	}
	l.meter.Finish()
	l.shells.close()
	return nil
}
