package sshlink

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/shell"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// Check implements executor.Executor.
func (e *attemptExecutor) Check(ctx context.Context) error {
	e.shells = shell.Listen(shell.AddressOf(e.run, e.worker, e.attempt), e.forwardShell)
	defer e.ferry.Report(ferry.Idle)
	if err := e.prepare(ctx); err != nil {
		return cmp.Or(e.blameFullDisk(ctx, err, 0), err)
	}
	return nil
}

func (e *attemptExecutor) prepare(ctx context.Context) error {
	if err := e.ensureRunner(ctx); err != nil {
		return err
	}
	e.started.Store(true)
	if err := e.install(ctx); err != nil {
		return err
	}
	e.ferry.Report("checking its GPUs")
	return e.withinBootTimeout(ctx, e.checkGPUs)
}

// install has a rental run burst.install, unless it has done so.
func (e *attemptExecutor) install(ctx context.Context) error {
	burst := e.run.Burst()
	if burst.Install == "" || !e.isBilled() {
		return nil
	}
	e.ferry.Report("installing, for at most boot_timeout (%s)", burst.BootTimeout.D())
	timed, cancel := context.WithTimeout(ctx, burst.BootTimeout.D())
	defer cancel()
	reply, err := e.order(timed, executor.Task{Key: runner.KeyInstall})
	switch {
	case err == nil && reply.Outcome.Failure == "":
		return nil
	case timedOut(timed, ctx):
		err = fmt.Errorf("burst.install took longer than boot_timeout (%s)", burst.BootTimeout.D())
	case err != nil:
		return err
	default:
		err = errors.New("burst.install " + reply.Outcome.Failure + e.adviseSync(ctx, spec.Command{Shell: burst.Install}))
	}
	return &executor.Fault{Cause: record.Failed, Err: err}
}

// ensureRunner starts the attempt's runner, unless an earlier ferry has.
func (e *attemptExecutor) ensureRunner(ctx context.Context) error {
	// A ferry that comes after the stop still has a command to signal, and its log and outputs to fetch.
	entering, cancel := withGrace(ctx, e.graceAfterStop())
	defer cancel()
	var hasRunner bool
	err := e.withinBootTimeout(entering, func(ctx context.Context) error {
		return e.connection.call(ctx, runner.MethodEnter, e.far, &hasRunner)
	})
	if err != nil || hasRunner {
		return e.cannotStart(err)
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if err := e.syncProject(ctx); err != nil {
		return err
	}
	return e.cannotStart(e.withinBootTimeout(ctx, func(ctx context.Context) error {
		return e.connection.call(ctx, runner.MethodStart, e.startRequest(), nil)
	}))
}

// cannotStart keeps an error before the GPU check from being told as a failure of that.
func (e *attemptExecutor) cannotStart(err error) error {
	if err == nil {
		return nil
	}
	return e.unfit("cannot start a worker", err)
}

func (e *attemptExecutor) checkGPUs(ctx context.Context) error {
	reply, err := e.order(ctx, executor.Task{Key: runner.KeyCheck})
	if err == nil && reply.Outcome.Failure != "" {
		return errors.New(reply.Outcome.Failure + e.adviseSync(ctx, e.group.Precheck))
	}
	return err
}

// withinBootTimeout bounds a step of a rental's check. The far side has limits of its own, but a
// rental that answers its pulses and ignores those limits would bill until the budget is spent.
func (e *attemptExecutor) withinBootTimeout(ctx context.Context, step func(context.Context) error) error {
	if !e.isBilled() {
		return step(ctx)
	}
	timeout := e.run.Burst().BootTimeout.D()
	return runWithTimeout(ctx, timeout, fmt.Errorf("it took longer than boot_timeout (%s)", timeout), step)
}

// startRequest describes the attempt to its runner.
func (e *attemptExecutor) startRequest() runner.Start {
	job := e.ferry.Job()
	plan := executor.NewPlan(e.run, e.worker, e.attempt, e.config)
	plan.States = path.Join("work", e.run.Home.Installation, "state", e.run.ID)
	plan.Workdir = e.farWorkdir()
	for _, output := range e.group.Outputs {
		plan.Outputs = append(plan.Outputs, path.Join(e.farProject(), output))
	}
	if e.run.Spec.Snapshot != nil && e.options.SharesProject {
		// An output in the copy may be only a link to the project.
		for _, output := range e.group.Outputs {
			plan.Outputs = append(plan.Outputs, path.Join(e.run.Spec.Dir, output))
		}
	}
	patience := record.Patience * e.config.HeartbeatTimeout.D()
	if job.Kind().Billed {
		plan.Container = nil // A rental is a container already.
		plan.Install = e.run.Burst().Install
		plan.Setup.Setup = e.run.Burst().Setup
		plan.Cards = max(plan.Cards, 1) // It was rented for its GPU, so that is always checked.
		plan.Kernel = true
		patience = 0 // Its lease bounds how long it goes on alone.
	}
	return runner.Start{
		Attempt: e.far, Plan: plan, Code: e.codeDir, Paths: e.dataVariables(), Env: e.options.Env, Cards: job.Remote.Cards, Patience: patience,
	}
}

// farProject is where the machine has the project's files.
func (e *attemptExecutor) farProject() string {
	if e.options.SharesProject {
		return e.run.Spec.CodeDir()
	}
	return e.codeDir
}

// farWorkdir is where the command runs. A workdir outside the project exists only on a machine that shares it.
func (e *attemptExecutor) farWorkdir() string {
	relative, err := filepath.Rel(e.run.Spec.CodeDir(), e.group.Workdir)
	insideProject := err == nil && filepath.IsLocal(relative)
	switch {
	case insideProject:
		return path.Join(e.farProject(), relative)
	case e.options.SharesProject:
		return e.group.Workdir
	}
	return e.farProject()
}
