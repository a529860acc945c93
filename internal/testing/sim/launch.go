package sim

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/local"
	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/agent"
	"github.com/fedsub/fedsub/internal/worker/executor"
	"github.com/fedsub/fedsub/internal/worker/launch"
)

const homeDir = "/home"

// patiently is app.Patiently on the virtual clock.
func (p *process) patiently(read func() error) error {
	for start := p.w.now; ; {
		err := read()
		if !sys.WorthRereading(err) || p.w.now-start > 75*time.Second || p.Sleep(p.ctx, time.Second) != nil {
			return err
		}
	}
}

// open puts fedsub together in a process. Only with remote may it reach hosts and rentals.
func (p *process) open(remote bool) *app.App {
	w := p.w
	var home *store.Home
	if p.patiently(func() (err error) { home, err = store.Open(p.system(), homeDir); return err }) != nil {
		p.kill()
		p.alive()
	}
	cluster := slurmClient{w.cluster, p}
	c := &control.Controller{
		Home: home, Config: w.config, Weights: scales{p}, User: "user", Log: w.logger(p), Cluster: cluster,
		Backends:  map[string]backend.Backend{spec.Slurm: w.sabotage.backend(cluster), spec.Local: localBackend{p: p}},
		LocalGPUs: func(*store.Run) ([]string, error) { return []string{"0", "1", "2", "3", "4", "5"}, nil },
	}
	if remote {
		market := vastClient{w.market, ferries{p}}
		c.Backends[spec.Vast], c.Market, c.Backends[spec.SSH] = w.sabotage.backend(market), market, hosts{ferries: ferries{p}}
	}
	return &app.App{Controller: c}
}

// openRun opens a run in the revision of its nth job.
func (p *process) openRun(id string, n int, remote bool) (a *app.App, r *store.Run, err error) {
	a = p.open(remote)
	err = p.patiently(func() (err error) { r, err = a.Home.Run(id); return err })
	if err == nil {
		_ = p.patiently(func() (err error) { r, err = r.AtJob(n); return err })
	}
	return a, r, err
}

// findJob returns a job's record, or nil if the job is over or cannot be read.
func (p *process) findJob(r *store.Run, n int) (job *record.Job) {
	_ = p.patiently(func() error {
		v, err := r.State().Read()
		if err != nil {
			return err
		}
		if v.Value.LastJob < n {
			return fs.ErrNotExist
		}
		job = v.Value.Job(n)
		return nil
	})
	return job
}

// supervise starts a task of a job, or with a negative task the whole of a local one. As in package
// launch, it starts a killed agent again, and each of the two takes the other's command with it.
func (w *world) supervise(h *host, run *run, n, task int) *process {
	return w.spawn(h, "supervisor", func(p *process) {
		_, r, err := p.openRun(run.ID, n, false)
		if err != nil {
			return
		}
		job := p.findJob(r, n)
		if job == nil {
			return
		}
		var waits []func()
		for _, assignment := range launch.Assignments(r, job, task) {
			waits = append(waits, p.Go(func() {
				for restarted := false; p.ctx.Err() == nil; restarted = true {
					child := w.work(p, run, n, assignment.ID, restarted)
					w.agents[p] = append(w.agents[p], child)
					p.atExit = append(p.atExit, child.kill)
					w.join(child.main)
					if !child.killed {
						return
					}
					p.pause(100 * time.Millisecond)
				}
			}))
		}
		for _, wait := range waits {
			wait()
		}
	})
}

// signalTask sends SIGTERM to a supervisor and all under it. Commands may feel it before their agents.
func (w *world) signalTask(supervisor *process) {
	if supervisor.dead {
		return
	}
	supervisor.terminate()
	for _, p := range w.agents[supervisor] {
		for _, c := range w.commands {
			if c.by == p {
				w.interrupt(c)
			}
		}
		w.after(w.between(0, 100*time.Millisecond), p.terminate)
		w.after(w.config.StopGrace.D()+10*time.Second, p.kill)
	}
}

// newAgent returns an agent that still lacks a machine. own is the job that its process is part of.
func newAgent(a *app.App, r *store.Run, n int, id record.WorkerID, own int) *agent.Agent {
	return &agent.Agent{
		Run: r, Config: r.Settings(a.Config), Job: n, ID: id, Weights: a.Weights, Log: a.Log,
		OpenStrategy: func(*record.Attempt) (executor.Executor, error) {
			p := a.Weights.(scales).p
			return program{p: p, run: p.w.runOf(r)}, nil
		},
		Tick: func(ctx context.Context, eager bool) error {
			err := a.Tick(context.WithValue(ctx, eagerKey{}, eager), control.Scope{Runs: []string{r.ID}, Eager: eager, Own: own})
			if err != nil {
				a.Log.Debug(err)
			}
			return err
		},
	}
}

func (w *world) work(supervisor *process, run *run, n int, id record.WorkerID, restarted bool) *process {
	return w.spawn(supervisor.host, fmt.Sprintf("agent %s/%s/job%d", run.Spec.Name, id, n), func(p *process) {
		a, r, err := p.openRun(run.ID, n, false)
		if err != nil {
			return
		}
		worker := newAgent(a, r, n, id, n)
		worker.Restarted, worker.Host, worker.FreePort = restarted, p.host.name, func() int { return 29500 }
		if r.Spec.Backend == spec.Local {
			worker.JobID = local.JobID(supervisor.self())
		}
		machine := &box{up: true}
		for _, n := range w.cluster.nodes {
			machine.unfit = machine.unfit || n.host == p.host && n.unfit
		}
		p.atExit = append(p.atExit, func() { w.powerOff(machine) })
		worker.Machine = workerMachine{p: p, run: run, agent: worker, box: machine}
		worker.Work(p.ctx)
	})
}

// workerMachine is the executor.Machine of an agent on its own host.
type workerMachine struct {
	executor.Attached
	p     *process
	run   *run
	agent *agent.Agent
	box   *box
}

func (m workerMachine) Open(attempt *record.Attempt) executor.Executor {
	return &runner{p: m.p, run: m.run, id: m.agent.ID, attempt: *attempt, box: m.box}
}

// localBackend is local.Backend with simulated processes.
type localBackend struct {
	local.Backend
	p *process
}

func (l localBackend) Submit(_ context.Context, r *store.Run, job *record.Job) (string, error) {
	w := l.p.w
	l.p.brink(40)
	w.requested(r.Home.JobName(r.ID, job.N))
	supervisor := w.supervise(l.p.host, w.runOf(r), job.N, -1)
	l.p.brink(40)
	return local.JobID(supervisor.self()), nil
}

func (l localBackend) Cancel(_ context.Context, r *store.Run, job *record.Job) error {
	l.p.brink(10)
	if !r.Home.Self.Near(job.By) {
		return errors.New("it can be ended only from " + job.By.Host)
	}
	for _, p := range l.p.w.living() {
		if local.JobID(p.self()) != job.ID {
			continue
		}
		l.p.w.signalTask(p)
		if !job.Cancelled.IsZero() {
			p.kill()
		}
	}
	return nil
}
