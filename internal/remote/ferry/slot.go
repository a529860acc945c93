package ferry

import (
	"context"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys"
)

// freeSlot makes a host's slot ready for its next job. It must come after the attempt's end is
// recorded, since until then the far files are what keeps a new ferry from running the command again.
func (f *Ferry) freeSlot(ctx context.Context) {
	if !f.Job().Kind().NamedHosts {
		f.occupiesSlot.Store(false) // A rental is destroyed whole.
		return
	}
	var jobExists bool
	err := f.retry(ctx, "read the run's state", sys.Transient, func() error {
		state, err := f.run.State().Read()
		jobExists = err == nil && state.Value.Job(f.Agent.Job) != nil
		return err
	})
	if err != nil {
		return
	}
	if jobExists {
		f.link.EmptySlot(ctx)
	} else {
		// Once the job is dropped the slot may be another job's, and only that job may empty it.
		f.link.StopCommand(ctx)
	}
	f.occupiesSlot.Store(false)
	f.noteUnfitHost(ctx)
}

// noteUnfitHost keeps work away from a host that the attempt has found unfit.
func (f *Ferry) noteUnfitHost(ctx context.Context) {
	attempt, err := f.LastAttempt(ctx)
	if err == nil && attempt != nil && attempt.Cause == record.Unfit {
		f.noteHost(func(m *record.Machine) { m.Problem = attempt.Reason })
	}
}
