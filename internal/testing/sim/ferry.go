package sim

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// ferries is backend.Ferries with simulated processes.
type ferries struct{ p *process }

func (f ferries) Start(_ context.Context, r *store.Run, job *record.Job) error {
	f.p.brink(10)
	if !job.Remote.Over && !r.Served(job.Remote) {
		run := f.p.w.runOf(r)
		f.p.w.spawn(f.p.host, fmt.Sprintf("ferry %s/job%d", run.Spec.Name, job.N), func(p *process) { p.ferry(run, job.N) })
	}
	return nil
}

// hosts is backend.Hosts with simulated ferries.
type hosts struct {
	backend.Hosts
	ferries ferries
}

func (h hosts) Start(ctx context.Context, r *store.Run, job *record.Job) error {
	return h.ferries.Start(ctx, r, job)
}

var errNotMine = errors.New("the job is gone, or another ferry serves it")

// ferry does without SSH what package ferry does: it holds the job, passes its lease on, ticks,
// and runs the real agent against the far machine.
func (p *process) ferry(run *run, n int) {
	w := p.w
	a, r, err := p.openRun(run.ID, true)
	if err != nil {
		return
	}
	_ = r.Home.Sync() // or at the next tick
	var job *record.Job
	hold := func(board, over bool) error {
		_, err := r.Change(func(s *record.State) error {
			j := s.Job(n)
			job = j
			if j == nil || j.Remote.Ferry != p.self() && (!board || j.Remote.Over || r.Served(j.Remote)) {
				return errNotMine
			}
			if !j.Remote.Over {
				j.Remote.Ferry, j.Remote.Beat, j.Remote.Over = p.self(), r.Home.Now(), over
			}
			return nil
		})
		return err
	}
	if hold(true, false) != nil {
		return
	}
	machine, rented := w.boxes[job.Remote.Host], w.market.find(job.ID)
	if machine == nil {
		machine = rented.box
	}
	id := job.Workers()[0]
	worker := newAgent(a, r, n, id, 0)
	worker.Host = job.Remote.Host
	worker.Machine = workerMachine{p: p, run: run, id: id, box: machine, remote: true}
	ctx, leave := context.WithCancelCause(p.ctx)
	defer p.Go(func() {
		for p.Sleep(ctx, w.config.Beat()) == nil {
			_ = worker.Tick(ctx, false)
		}
	})()
	defer p.Go(func() {
		for p.Sleep(ctx, w.config.Beat()) == nil {
			if errors.Is(hold(false, false), errNotMine) {
				if job == nil && w.reach(machine) {
					w.stopJob(run, n)
				}
				leave(executor.ErrDetached)
			} else if w.reach(machine) && rented != nil && job != nil {
				rented.lease = max(rented.lease, rented.started+job.Term(w.config))
			}
		}
	})()
	defer leave(nil)
	for job != nil && job.Started.IsZero() && !w.reach(machine) && job.Stop == "" && p.Sleep(ctx, 10*time.Second) == nil {
	}
	if ctx.Err() == nil {
		worker.Work(ctx)
	}
	if v, err := r.Worker(id).Read(); ctx.Err() != nil || err != nil || v.Value.In(n).Live() {
		return
	}
	if w.reach(machine) {
		w.stopJob(run, n)
	}
	for try := 0; try < 10 && hold(false, true) == nil && ctx.Err() == nil; try++ {
		_ = worker.Tick(ctx, true)
		p.pause(5 * time.Second)
	}
}
