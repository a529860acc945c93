package sim

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/agent"
)

// host is a machine that mounts the shared filesystem.
type host struct {
	name string
	skew time.Duration
	// missing and listed are its caches of names that were not there, and of folders.
	missing map[string]time.Duration
	listed  map[string]cachedList
}

// process is one fedsub process. It is its own sys.Clock, and its files are a mount.
type process struct {
	w    *world
	host *host
	pid  int
	role string

	ctx    context.Context
	cancel context.CancelCauseFunc
	main   *task
	tasks  []*task
	atExit []func()

	dead, killed, signalled bool
	// thaw is when it runs again, and frozen how long it has been stopped for in all.
	thaw, frozen time.Duration
	// troubled means that the filesystem has failed one of its calls.
	troubled bool
}

func (p *process) String() string { return fmt.Sprintf("%s[%d]@%s", p.role, p.pid, p.host.name) }

func (w *world) newHost(name string) *host {
	h := &host{name: name, missing: map[string]time.Duration{}, listed: map[string]cachedList{}}
	h.skew = w.between(-w.weather.skew, w.weather.skew)
	return h
}

func (w *world) newProcess(h *host, role string) *process {
	p := &process{w: w, host: h, pid: len(w.processes) + 2, role: role}
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	w.processes = append(w.processes, p)
	return p
}

// spawn starts a process, which exits when main returns.
func (w *world) spawn(h *host, role string, main func(*process)) *process {
	p := w.newProcess(h, role)
	w.logf("%s starts", p)
	p.main = w.start(p, func() {
		main(p)
		p.exit()
	})
	return p
}

func (p *process) exit() {
	if p.dead {
		return
	}
	p.dead = true
	p.w.logf("%s is gone", p)
	for _, t := range p.tasks {
		p.w.wake(t, p.w.now)
	}
	for _, f := range p.atExit {
		f()
	}
}

func (p *process) kill() {
	p.killed = p.killed || !p.dead
	p.exit()
}

func (p *process) terminate() {
	if !p.dead {
		p.w.logf("%s gets SIGTERM", p)
		p.signalled = true
		p.cancel(agent.ErrSignalled)
		p.rouse()
	}
}

func (p *process) freeze(d time.Duration) {
	p.w.logf("FAULT %s freezes for %s", p, d)
	p.thaw, p.frozen = max(p.thaw, p.w.now+d), p.frozen+d
}

// rouse wakes the tasks whose sleep has been cut short.
func (p *process) rouse() {
	for _, t := range p.tasks {
		if t.ctx != nil && t.ctx.Err() != nil {
			p.w.wake(t, p.w.now)
		}
	}
}

func (p *process) alive() {
	if p.dead {
		panic(death{})
	}
}

// pause lets time pass, whatever signals come.
func (p *process) pause(d time.Duration) {
	p.alive()
	p.w.block(context.Background(), d)
}

// brink comes before every effect. Here the process may be killed or frozen; risk scales the odds.
func (p *process) brink(risk float64) {
	p.alive()
	w := p.w
	if w.current != nil && w.weather.accidents > 0 && w.chance(risk*w.weather.risk) {
		w.accident(p)
	}
	p.pause(w.between(0, w.weather.latency))
}

func (p *process) self() sys.Process { return sys.Process{Host: p.host.name, PID: p.pid, Birth: "1"} }

func (p *process) system() sys.System {
	return sys.System{FS: p.w.sabotage.fs(mount{p}), Clock: p, Nonce: p.w.nonce, Self: p.self(), Gone: func(other sys.Process) bool {
		return other.Host == p.host.name && (other.PID < 2 || p.w.processes[other.PID-2].dead)
	}}
}

func (w *world) nonce() string {
	const least = 36 * 36 * 36 * 36 * 36 * 36 * 36 * 36 * 36
	return strconv.FormatInt(least+w.rng.Int64N(35*least), 36)
}

// Now implements sys.Clock.
func (p *process) Now() time.Time { return epoch.Add(p.w.now + p.host.skew) }

// Sleep implements sys.Clock. It oversleeps as a busy machine does, which also saves steps.
func (p *process) Sleep(ctx context.Context, d time.Duration) error {
	p.alive()
	if ctx.Err() == nil {
		p.w.block(ctx, max(d, 0)+p.w.between(0, p.w.weather.oversleep))
	}
	return context.Cause(ctx)
}

// Go implements sys.Clock.
func (p *process) Go(f func()) func() {
	p.alive()
	t := p.w.start(p, f)
	return func() {
		p.alive()
		p.w.join(t)
	}
}

// living lists the processes that have not ended.
func (w *world) living() []*process {
	return slices.DeleteFunc(slices.Clone(w.processes), func(p *process) bool { return p.dead || p.main == nil })
}

// shutDown unwinds whatever still runs.
func (w *world) shutDown() {
	w.check = func() {}
	for _, p := range w.processes {
		p.dead = true
		for _, t := range slices.Clone(p.tasks) {
			t.stop()
		}
	}
}
