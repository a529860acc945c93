package ferry

import (
	"context"
	"time"
)

// Both loops here run until serving ends, but tick under the context of the whole process. The
// tick that drops this job ends serving, and must still go on to replace the job.

// keepTicking renews the lease and watches over the run, so that a rental needs no waiter.
func (f *Ferry) keepTicking(serving, process context.Context) {
	for f.clock.Sleep(serving, f.tickInterval()) == nil {
		_ = f.Agent.Tick(process, false)
	}
}

// tickUntilJobIsGone ticks eagerly once the job is over. Under cron alone, destroying a rental
// and confirming that would take two periods.
func (f *Ferry) tickUntilJobIsGone(serving, process context.Context) {
	const limit = 5 * time.Minute
	start := f.clock.Now()
	for serving.Err() == nil && f.clock.Now().Sub(start) < limit {
		_ = f.Agent.Tick(process, true)
		_ = f.clock.Sleep(serving, min(f.tickInterval(), f.poll()))
	}
}
