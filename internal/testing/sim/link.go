package sim

import (
	"context"
	"errors"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/ferry"
	wire "github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/worker/executor"
	"github.com/fedsub/fedsub/internal/worker/gpu"
)

const (
	// modelBytes is what a model counts for as traffic, so that a small budget feels it.
	modelBytes = 2e9
	// pulseBytes is traffic that no ferry reserves. The rental's meter leaves it out.
	pulseBytes = 200
	// proofTime is how long a booted rental takes to prove that it can destroy itself.
	proofTime = 20 * time.Second
)

var errNoRoute = errors.New("no route to the machine")

// link is ferry.Link without SSH.
type link struct {
	p     *process
	ferry *ferry.Ferry
	run   *run
	job   int
	slot  int
	box   *box
	// rental is nil for the user's own host.
	rental *rental

	dialling bool
	heard    time.Time
	trouble  error
	moved    ferry.Traffic
}

func (p *process) newLink(f *ferry.Ferry, run *run, job *record.Job) *link {
	l := &link{p: p, ferry: f, run: run, job: job.N, slot: job.Remote.Slot, box: p.w.boxes[job.Remote.Host]}
	if job.Kind().Billed {
		l.rental = p.w.market.find(job.ID)
		l.box = l.rental.box
	}
	if l.box.holders == nil {
		l.box.holders, l.box.models = map[int]*link{}, map[int][]byte{}
	}
	return l
}

// connect makes one try at a connection. As over SSH, a new one ends all others to the slot, and
// only then does its ferry check that it still has the job.
func (l *link) connect(ctx context.Context) error {
	l.p.alive()
	for l.dialling {
		if err := l.p.Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
	if l.holdsSlot() {
		return nil
	}
	l.dialling = true
	l.trouble = l.dial(ctx)
	l.dialling = false
	if l.trouble != nil {
		l.Close()
		return l.trouble
	}
	l.heard = l.p.Now()
	return nil
}

func (l *link) holdsSlot() bool { return l.p.w.reach(l.box) && l.box.holders[l.slot] == l }

func (l *link) dial(ctx context.Context) error {
	if !l.p.w.reach(l.box) {
		return errNoRoute
	}
	l.box.holders[l.slot] = l
	if err := l.ferry.ConfirmJob(ctx); err != nil {
		return err
	}
	if !l.holdsSlot() {
		return errNoRoute
	}
	return nil
}

func (l *link) AwaitConnection(ctx context.Context) error {
	for l.connect(ctx) != nil {
		if err := l.p.Sleep(ctx, 5*time.Second); err != nil {
			return err
		}
	}
	return nil
}

func (l *link) Hello(ctx context.Context) (wire.Hello, error) {
	w := l.p.w
	if err := l.connect(ctx); err != nil {
		return wire.Hello{}, err
	}
	hello := wire.Hello{Cards: []gpu.Card{{Name: "RTX 4090"}, {Name: "RTX 4090"}}}
	switch {
	case l.rental == nil:
		hello.Cards[0].Busy = w.mishap(w.weather.badMachines)
	case w.now < l.rental.started+proofTime:
	case w.mishap(w.weather.badMachines / 4):
		w.logf("FAULT rental %s has no key of its own", l.rental.id)
		hello.Watchdog = "it has no key"
	default:
		hello.Watchdog = wire.WatchdogOK
	}
	return hello, nil
}

func (l *link) Pulse(ctx context.Context, lease time.Duration) error {
	if err := l.connect(ctx); err != nil {
		return err
	}
	l.heard = l.p.Now()
	l.moved.Sent += pulseBytes
	if l.rental != nil {
		l.rental.lease = max(l.rental.lease, l.rental.started+lease)
	}
	return nil
}

func (l *link) Contact() (time.Time, error) { return l.heard, l.trouble }
func (l *link) Traffic() ferry.Traffic      { return l.moved }
func (l *link) CopyLog(context.Context)     {}

func (l *link) Open(attempt *record.Attempt) executor.Executor {
	return farRunner{&runner{p: l.p, run: l.run, id: l.ferry.Agent.ID, attempt: *attempt, box: l.box, link: l, remote: true}, new(keptModel)}
}

func (l *link) EmptySlot(ctx context.Context) {
	if l.connect(ctx) == nil {
		l.p.w.stopJob(l.run, l.job)
	}
}

func (l *link) StopCommand(context.Context) {
	l.p.alive()
	if l.p.w.reach(l.box) {
		l.p.w.stopJob(l.run, l.job)
	}
}

func (l *link) Close() {
	if l.box.holders[l.slot] == l {
		delete(l.box.holders, l.slot)
	}
}

// farRunner is a runner whose models are paid for, and sent, before each task.
type farRunner struct {
	*runner
	kept *keptModel
}

func (r farRunner) Run(ctx context.Context, task executor.Task) executor.Outcome {
	l := r.link
	defer l.ferry.Report(ferry.Idle)
	if task.Params != "" {
		size, decode := r.encode(task)
		err := l.ferry.Reserve(ctx, ferry.Traffic{Sent: size})
		if err != nil && ctx.Err() != nil {
			return r.runner.Run(ctx, task) // It reports the stop.
		}
		if err != nil {
			return executor.Outcome{Err: err}
		}
		if l.AwaitConnection(ctx) == nil {
			decode()
		}
		l.moved.Sent += size
		if l.rental != nil {
			l.rental.traffic += l.rental.offer.Down * float64(size) / 1e9
		}
	}
	l.ferry.Report("running")
	return r.runner.Run(ctx, task)
}
