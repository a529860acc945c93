package app

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/agent"
	"github.com/fedsub/fedsub/internal/worker/launch"
)

// findJob returns a job's record, or nil if the job is over.
func findJob(ctx context.Context, r *store.Run, n int) (*record.Job, error) {
	return findElement(ctx, r, n, NoElement)
}

// NoElement stands for the index of a job that is not part of an array.
const NoElement = -1

// findElement is findJob for one index of the array that was requested as job n.
func findElement(ctx context.Context, r *store.Run, n, element int) (job *record.Job, err error) {
	err = Patiently(ctx, func() error {
		v, err := r.State().Read()
		if err != nil {
			return err
		}
		stale := v.Value.LastJob < n
		if stale {
			return fmt.Errorf("job %d: %w", n, os.ErrNotExist)
		}
		if element == NoElement {
			job = v.Value.Job(n)
			return nil
		}
		for _, member := range v.Value.Requested(n) {
			if member.Element == element {
				job = member
			}
		}
		return nil
	})
	return job, err
}

// Supervise is a task of a job, or with a negative task the whole of one. It returns the code to exit with.
func (a *App) Supervise(ctx context.Context, r *store.Run, n, element, task int) (exitCode int, err error) {
	job, err := findElement(ctx, r, n, element)
	if job == nil {
		return 0, err
	}
	supervisor := launch.Supervisor{
		Argv:  []string{r.Agent(), "worker", r.Home.Dir, r.ID, strconv.Itoa(job.N)},
		Grace: r.Config.StopGrace.D() + 10*time.Second, Log: a.Log,
	}
	runsScript := r.Spec.Group(job.Group()).Script != nil
	scriptKilled := false
	if runsScript {
		supervisor.Signals = launch.CatchSignals()
		supervisor.ScriptKilled = func() { scriptKilled = true }
		if ctx.Err() != nil {
			return 0, context.Cause(ctx)
		}
		ctx = context.WithoutCancel(ctx)
	}
	if task <= 0 {
		go a.keepFreshWhile(ctx, r)
	}
	// An agent that dies after its run was deleted would be started again, and fail to open the run, for ever.
	ctx, stopAgents := context.WithCancel(ctx)
	defer stopAgents()
	go func() {
		if r.AwaitGone(ctx) {
			stopAgents()
		}
	}()
	err = supervisor.Run(ctx, launch.Assignments(r, job, task))
	workFailed := errors.Is(err, launch.ErrWorkFailed)
	switch {
	case runsScript && (err == nil || workFailed):
		return launch.ScriptExit(r, job, scriptKilled), nil
	case workFailed && job.Kind().Placement != kind.OnNodes:
		return 0, nil // only Slurm keeps a record in which users look for failures
	}
	return 0, err
}

// newAgent returns an agent that still lacks a machine to run on. own is the job that its process is part of.
func (a *App) newAgent(r *store.Run, job int, id record.WorkerID, own int) *agent.Agent {
	log := a.Log.WithField("worker", id.String())
	if r.Spec.Group(id.Group).Slots {
		log = a.Log.WithField("job", job) // its agent goes from rank to rank
	}
	return &agent.Agent{
		Run: r, Config: r.Settings(a.Config), Job: job, ID: id, Weights: a.Weights, Log: log,
		Tick: func(ctx context.Context, eager bool) error {
			err := a.Tick(ctx, control.Scope{Runs: []string{r.ID}, Eager: eager, Own: own})
			if err != nil && ctx.Err() == nil {
				log.Warn(err)
			}
			return err
		},
	}
}

// Work is the agent of a worker on this machine, under a supervisor. failure is as for Agent.Failure.
func (a *App) Work(ctx context.Context, r *store.Run, n int, id record.WorkerID, restarted bool, guard *launch.Guard) (failure string, err error) {
	worker := a.newAgent(r, n, id, n)
	worker.Restarted = restarted
	awaitSecrets(ctx, r)
	if r.Spec.Group(id.Group).Script != nil {
		job, err := findJob(ctx, r, n)
		if job == nil {
			return "", err
		}
		ctx = launch.EquipForScript(ctx, worker, job, guard)
	} else {
		var frozen []string
		err := Patiently(ctx, func() (err error) {
			frozen, err = r.Env()
			return err
		})
		if err != nil {
			return "", err
		}
		launch.Equip(worker, frozen, guard.Watch)
	}
	worker.Work(ctx)
	return worker.Failure(), nil
}
