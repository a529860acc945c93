package app

import (
	"context"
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
func findJob(ctx context.Context, r *store.Run, n int) (job *record.Job, err error) {
	err = Patiently(ctx, func() error {
		v, err := r.State().Read()
		if err != nil {
			return err
		}
		stale := v.Value.LastJob < n
		if stale {
			return fmt.Errorf("job %d: %w", n, os.ErrNotExist)
		}
		job = v.Value.Job(n)
		return nil
	})
	return job, err
}

// Supervise is a task of a job, or with a negative task the whole of a local one.
func (a *App) Supervise(ctx context.Context, r *store.Run, n, task int) error {
	job, err := findJob(ctx, r, n)
	if job == nil {
		return err
	}
	if task <= 0 {
		go a.keepFreshWhile(ctx, r)
	}
	argv := []string{r.Agent(), "worker", r.Home.Dir, r.ID, strconv.Itoa(n)}
	// An agent that dies after its run was deleted would be started again, and fail to open the run, for ever.
	ctx, stopAgents := context.WithCancel(ctx)
	defer stopAgents()
	go func() {
		if r.AwaitGone(ctx) {
			stopAgents()
		}
	}()
	slots := launch.Slots(r, job, task)
	err = launch.Supervise(ctx, argv, slots, r.Config.StopGrace.D()+10*time.Second, a.Log)
	if err != nil || job.Kind().Placement != kind.OnNodes {
		return err
	}
	return launch.FailedWork(r, n, slots)
}

// newAgent returns an agent that still lacks a machine to run on. own is the job that its process is part of.
func (a *App) newAgent(r *store.Run, job int, id record.WorkerID, own int) *agent.Agent {
	log := a.Log.WithField("worker", id.String())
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

// Work is the agent of a worker on this machine, under a supervisor.
func (a *App) Work(ctx context.Context, r *store.Run, job int, id record.WorkerID, restarted bool, watch func(pgid int)) error {
	var frozen []string
	err := Patiently(ctx, func() (err error) {
		frozen, err = r.Env()
		return err
	})
	if err != nil {
		return err
	}
	worker := a.newAgent(r, job, id, job)
	worker.Restarted = restarted
	launch.Equip(worker, frozen, watch)
	worker.Work(ctx)
	return nil
}
