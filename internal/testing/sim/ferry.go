package sim

import (
	"context"
	"fmt"
	"time"

	hostbackend "github.com/fedsub/fedsub/internal/backend/host"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/store"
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

// hosts is hostbackend.Backend with simulated ferries.
type hosts struct {
	hostbackend.Backend
	ferries ferries
}

func (h hosts) Start(ctx context.Context, r *store.Run, job *record.Job) error {
	return h.ferries.Start(ctx, r, job)
}

// ferry runs the real ferry of a job, over a simulated link.
func (p *process) ferry(run *run, n int) {
	a, r, err := p.openRun(run.ID, n, true)
	if err != nil {
		return
	}
	job := p.findJob(r, n)
	if job == nil {
		return
	}
	// A real ferry looks every second. Mostly these look less often, which saves most of their steps.
	poll := 15 * time.Second
	if p.w.chance(0.05) {
		poll = time.Second
	}
	f := &ferry.Ferry{Agent: newAgent(a, r, n, job.Workers()[0], 0), Latest: a.Latest, Poll: poll}
	_ = f.Serve(p.ctx, p.newLink(f, run, job)) // The next tick starts another.
}
