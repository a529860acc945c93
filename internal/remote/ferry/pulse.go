package ferry

import (
	"context"
	"time"
)

// startPulses keeps up the pulses until the function that it returns is called.
func (f *Ferry) startPulses(ctx context.Context) (stop func()) {
	pulsing, cancel := context.WithCancel(ctx)
	wait := f.clock.Go(func() { f.keepPulsing(pulsing) })
	return func() {
		cancel()
		wait()
	}
}

// keepPulsing shows each end that the other is there, passes the lease on, and brings the log home.
func (f *Ferry) keepPulsing(ctx context.Context) {
	for ctx.Err() == nil && f.link.AwaitConnection(ctx) == nil {
		f.pulse(ctx)
		f.chargeCountedTraffic(ctx)
		f.link.CopyLog(ctx)
		_ = f.clock.Sleep(ctx, f.Pace())
	}
}

// pulse sends one pulse. If it is lost, the next one makes up for it.
func (f *Ferry) pulse(ctx context.Context) {
	var lease time.Duration
	job := f.Job()
	if job.Kind().Billed {
		lease = job.Term(f.config)
	}
	_ = f.link.Pulse(ctx, lease)
}
