package ferry

import (
	"context"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys"
)

// retry repeats a step for as long as it fails with an error that mayPass. It also gives up,
// with the cause, when ctx ends or the run is gone.
func (f *Ferry) retry(ctx context.Context, what string, mayPass func(error) bool, step func() error) error {
	const warnAtTry = 4
	start := f.clock.Now()
	for try := 1; ; try++ {
		err := step()
		if err == nil || !mayPass(err) {
			return err
		}
		if f.runGone.Load() {
			return errRunGone
		}
		if try == warnAtTry {
			f.Agent.Log.WithError(err).Warnf("cannot %s, and will keep trying", what)
		}
		pause := sys.Backoff(f.clock.Now().Sub(start), f.Pace()/10)
		if err := f.clock.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// LastAttempt returns the worker's newest attempt in this job, or nil if it has had none. It waits
// out faults of the filesystem.
func (f *Ferry) LastAttempt(ctx context.Context) (*record.Attempt, error) {
	var attempt *record.Attempt
	err := f.retry(ctx, "read the worker's record", sys.Transient, func() error {
		worker, err := f.run.Worker(f.Agent.ID).Read()
		if err == nil {
			attempt = worker.Value.In(f.Agent.Job)
		}
		return err
	})
	return attempt, err
}
