package ferry

import (
	"context"

	"github.com/fedsub/fedsub/internal/record"
)

// freeSlot makes a host's slot ready for its next job. It must come after the attempt's end is
// recorded, since until then the far files are what keeps a new ferry from running the command again.
func (f *Ferry) freeSlot(ctx context.Context) {
	defer f.occupiesSlot.Store(false)
	if !f.Job().Kind().NamedHosts {
		return // A rental is destroyed whole.
	}
	state, err := f.run.State().Read()
	if err == nil && state.Value.Job(f.Agent.Job) != nil {
		f.link.EmptySlot(ctx)
	} else {
		// Once the job is dropped the slot may be another job's, and only that job may empty it.
		f.link.StopCommand(ctx)
	}
	f.noteUnfitHost()
}

// noteUnfitHost keeps work away from a host that has failed the attempt's GPU check.
func (f *Ferry) noteUnfitHost() {
	worker, err := f.run.Worker(f.Agent.ID).Read()
	if err != nil {
		return
	}
	attempt := worker.Value.In(f.Agent.Job)
	if attempt != nil && attempt.Cause == record.Unfit {
		f.noteHost(func(m *record.Machine) { m.Problem = attempt.Reason })
	}
}
