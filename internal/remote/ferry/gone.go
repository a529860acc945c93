package ferry

import (
	"context"
	"errors"
)

var errRunGone = errors.New("the run has been deleted")

// awaitRunGone returns when the run has surely been deleted, or ctx ends.
func (f *Ferry) awaitRunGone(ctx context.Context) {
	if f.run.AwaitGone(ctx) {
		f.runGone.Store(true)
	}
}

// runGoneAfterWork reports that the run is missing, and had no more use for the job. Proof that a
// run is gone takes minutes, and `fedsub gc` may come straight after `fedsub wait`. Should a stale
// cache mislead the ferry here, no work is lost, and the next tick starts another.
func (f *Ferry) runGoneAfterWork() bool {
	return f.noWorkLeft.Load() && f.run.Missing()
}

// stopTicksOnceRunIsGone makes the agent's ticks fail in a way that it does not wait out.
func (f *Ferry) stopTicksOnceRunIsGone() {
	tick := f.Agent.Tick
	f.Agent.Tick = func(ctx context.Context, eager bool) error {
		if f.runGone.Load() {
			return errRunGone
		}
		return tick(ctx, eager)
	}
}
