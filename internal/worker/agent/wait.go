package agent

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/fedsub/fedsub/internal/sys"
)

// sleep returns false, at once, if the agent is halted.
func (a *Agent) sleep(d time.Duration) bool { return a.Run.Home.Clock.Sleep(a.untilHalted, d) == nil }

// retry repeats a step for as long as the filesystem fails it in a way that may pass, such as
// by being full. It gives up when ctx ends.
func (a *Agent) retry(ctx context.Context, what string, step func() error) error {
	const (
		firstPause = 20 * time.Millisecond
		// A fault that passes within three tries is not worth a line in the log.
		warnAtPause = 8 * firstPause
	)
	for pause := firstPause; ; pause = min(2*pause, a.Config.Beat(), 5*time.Second) {
		err := step()
		if err == nil || !sys.Transient(err) {
			return err
		}
		if pause == warnAtPause {
			a.Log.WithError(err).Warnf("cannot %s, and will keep trying", what)
		}
		if a.Run.Home.Clock.Sleep(ctx, pause) != nil {
			return err
		}
	}
}

// inBackground runs work beside the caller. stop cancels its context, and waits for it to return.
func (a *Agent) inBackground(parent context.Context, work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(parent)
	wait := a.Run.Home.Clock.Go(func() { work(ctx) })
	return func() {
		cancel()
		wait()
	}
}

// backgroundWork is a kind of work of which one at a time is enough.
type backgroundWork struct {
	busy        atomic.Bool
	waitForLast atomic.Pointer[func()]
}

func (b *backgroundWork) startUnlessBusy(clock sys.Clock, work func()) {
	if !b.busy.CompareAndSwap(false, true) {
		return
	}
	wait := clock.Go(func() {
		defer b.busy.Store(false)
		work()
	})
	b.waitForLast.Store(&wait)
}

func (b *backgroundWork) wait() {
	if wait := b.waitForLast.Load(); wait != nil {
		(*wait)()
	}
}
