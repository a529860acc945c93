// Package ferry serves a worker on a machine that cannot see the shared filesystem. It runs the
// ordinary agent on this side, with an executor that works over SSH, so claims, heartbeats and
// rounds have no remote case. Nothing that comes from the far side is trusted.
package ferry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/agent"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// What a ferry says while its machine is paid for nothing.
const (
	doingNothing = "idle"
	awaitingRoom = "waiting for room on the login node's disk"
)

// errReplaced means that another ferry serves the job, or that there is no job any more.
var errReplaced = errors.New("the job is not this ferry's")

// Ferry serves one remote job.
type Ferry struct {
	// Agent has all but what belongs to a machine.
	Agent *agent.Agent
	// Conn is the connection of a machine that has joined. Others are dialled.
	Conn *transport.Conn
	// Shared means that the machine sees the project's files.
	Shared bool
	// Env is the machine's own variables.
	Env []string
	// Latest returns the configuration as it is now. Only a rental's ferry needs it.
	Latest func() spec.Config

	run    *store.Run
	config spec.Config
	link   *link
	// job is the job's record as last read, and doing what to write there.
	job   atomic.Pointer[record.Job]
	doing atomic.Pointer[string]
	// passage is the present attempt's executor.
	passage atomic.Pointer[passage]
	// moved is this ferry's traffic, and paid how much has been charged to the budget.
	moved, paid transport.Meter
}

// Serve works until the job is over or ctx ends. In the second case the far command goes on, for
// the next ferry to take up.
func (f *Ferry) Serve(outer context.Context) error {
	f.run, f.config, f.link = f.Agent.Run, f.Agent.Config, newLink(f.dial)
	ctx, leave := context.WithCancelCause(context.WithoutCancel(outer))
	defer context.AfterFunc(outer, func() { leave(executor.ErrDetached) })()
	_ = f.run.Home.Sync() // the tick reports what is wrong with the disk
	f.say("connecting")
	if err := f.board(); errors.Is(err, errReplaced) {
		return nil
	} else if err != nil {
		return err
	}
	var wg sync.WaitGroup
	wg.Go(func() { f.keepRecord(ctx, leave) })
	wg.Go(func() { f.keepTicking(ctx, outer) })
	pulsing, quiet := context.WithCancel(ctx)
	defer wg.Wait()
	defer leave(nil)
	defer quiet()
	if f.Conn == nil {
		defer f.link.close()
	}

	job := f.job.Load()
	refusal := ""
	if job.Started.IsZero() {
		refusal = f.admit(ctx)
	}
	if refusal == "" && ctx.Err() == nil {
		wg.Go(func() { f.keepPulse(pulsing) })
		f.equip(job)
		f.Agent.Work(ctx)
	}
	if ctx.Err() != nil || f.attemptLives() {
		return nil
	}
	if refusal == "" {
		f.vacate(ctx)
		f.passage.Store(nil)
	}
	quiet()
	if err := f.record(func(remote *record.Remote) { remote.Over, remote.Doing = true, refusal }); err != nil {
		return nil // the next tick starts a ferry that tries again
	}
	// Stay until the rental is confirmed gone, which under cron would otherwise take two periods.
	for start := time.Now(); time.Since(start) < 5*time.Minute && ctx.Err() == nil; {
		_ = f.Agent.Tick(outer, true)
		_ = f.run.Home.Clock.Sleep(ctx, min(f.tickEvery(), time.Second))
	}
	return nil
}

// board takes the job's lease. A desk always does: its connection is the machine's newest.
func (f *Ferry) board() error {
	home := f.run.Home
	s, err := f.run.Change(func(s *record.State) error {
		job := s.Job(f.Agent.Job)
		if job == nil || job.Remote.Over || f.Conn == nil && f.run.Served(job.Remote) {
			return errReplaced
		}
		job.Remote.Ferry, job.Remote.Beat = home.Self, home.Now()
		return nil
	})
	if err == nil {
		f.job.Store(s.Job(f.Agent.Job))
	}
	return err
}

// record changes the job's record, for as long as this is its ferry.
func (f *Ferry) record(change func(*record.Remote)) error {
	return f.recordJob(func(_ *record.State, job *record.Job) { change(job.Remote) })
}

func (f *Ferry) recordJob(change func(*record.State, *record.Job)) error {
	_, err := f.run.Change(func(s *record.State) error {
		job := s.Job(f.Agent.Job)
		if job == nil || job.Remote.Ferry != f.run.Home.Self {
			return errReplaced
		}
		change(s, job)
		return nil
	})
	return err
}

func (f *Ferry) say(format string, args ...any) { f.doing.Store(new(fmt.Sprintf(format, args...))) }

// pace is the time between two looks at the job's record, and between two pulses.
func (f *Ferry) pace() time.Duration {
	return min(f.config.Beat()/2, f.config.Vast.Lease.D()/20, time.Second)
}

// keepRecord follows the job's record, and keeps there the lease and what the ferry is at.
func (f *Ferry) keepRecord(ctx context.Context, leave context.CancelCauseFunc) {
	home := f.run.Home
	var v store.Version[record.State]
	for ; ctx.Err() == nil; _ = home.Clock.Sleep(ctx, f.pace()) {
		var err error
		v, err = f.run.State().Refresh(v)
		if err != nil {
			continue
		}
		job := v.Value.Job(f.Agent.Job)
		if job == nil || job.Remote.Ferry != home.Self {
			// A job that is gone has no attempt left to keep, so its command is stopped first.
			if job == nil && f.passage.Load() != nil {
				f.vacate(ctx)
			}
			leave(executor.ErrDetached)
			return
		}
		f.job.Store(job)
		f.settle()
		doing, trouble := *f.doing.Load(), ""
		if _, err := f.link.status(); err != nil && !job.Started.IsZero() {
			doing, trouble = "unreachable", fmt.Sprintf("%s cannot be reached over SSH: %s", job, tame(err.Error()))
		}
		if !job.Remote.Over && (doing != job.Remote.Doing || home.Now().Sub(job.Remote.Beat) >= f.config.Beat()) {
			_ = f.recordJob(func(s *record.State, job *record.Job) { // or at the next look
				job.Remote.Beat = home.Now()
				if !job.Remote.Over {
					if idle := doing == doingNothing || doing == awaitingRoom; !idle {
						job.Remote.Idle = time.Time{}
					} else if job.Remote.Idle.IsZero() {
						job.Remote.Idle = home.Now()
					}
					job.Remote.Doing = doing
					s.Trouble(home.Now(), job.String(), trouble)
				}
			})
		}
	}
}

func (f *Ferry) tickEvery() time.Duration {
	if f.job.Load().Backend == spec.Vast {
		return min(f.config.Beat(), f.config.Vast.PollInterval.D(), f.config.Vast.Lease.D()/20)
	}
	return f.config.Beat()
}

// keepTicking renews the lease and watches over the run, so that a rental needs no waiter. Only
// outer cuts a tick short: the one that ends this job, and with it ctx, goes on to replace it.
func (f *Ferry) keepTicking(ctx, outer context.Context) {
	for f.run.Home.Clock.Sleep(ctx, f.tickEvery()) == nil {
		_ = f.Agent.Tick(outer, false)
	}
}

// keepPulse shows each end that the other is there, passes the lease on, and brings the log home.
func (f *Ferry) keepPulse(ctx context.Context) {
	for ; ctx.Err() == nil; _ = f.run.Home.Clock.Sleep(ctx, f.pace()) {
		_ = f.link.do(ctx, func(conn *transport.Conn) error { return f.pulse(ctx, conn) })
		if p := f.passage.Load(); p != nil {
			p.glanceAtLog(ctx)
		}
	}
}

func (f *Ferry) pulse(ctx context.Context, conn *transport.Conn) error {
	pulse := runner.Pulse{Slot: f.slot()}
	if job := f.job.Load(); job.Backend == spec.Vast {
		pulse.Lease = job.Term(f.config)
	}
	timed, cancel := context.WithTimeout(ctx, max(f.config.HeartbeatTimeout.D()/3, 5*time.Second))
	defer cancel()
	err := conn.Call(timed, runner.MethodPulse, pulse, nil)
	if err == nil {
		f.link.hear()
	} else if timed.Err() != nil && ctx.Err() == nil {
		_ = conn.Close() // it hangs, and a new one may not
	}
	return err
}

func (f *Ferry) slot() string {
	place := f.job.Load().Remote
	return slotDir(f.run.Home, place.Host, place.Slot)
}

// slotDir has the host's name in it, since a lab's machines often share their home folders.
func slotDir(home *store.Home, host string, slot int) string {
	return path.Join("work", home.Installation, fmt.Sprintf("slot%d-%s", slot, cmp.Or(host, spec.Vast)))
}

func (f *Ferry) equip(job *record.Job) {
	a := f.Agent
	a.Host = job.Remote.Host
	if job.Backend == spec.Vast {
		a.Host, a.GPUs = "vast-"+job.ID, []string{job.Remote.Model}
	}
	for _, card := range job.Remote.Cards {
		a.GPUs = append(a.GPUs, fmt.Sprint(card))
	}
	a.Machine = farMachine{f}
}

// farMachine is the executor.Machine at the far end of a ferry.
type farMachine struct{ ferry *Ferry }

func (farMachine) OutlivesAgent() bool { return true }
func (farMachine) Remote() bool        { return true }

func (m farMachine) Reachable() bool {
	f := m.ferry
	heard, _ := f.link.status()
	return time.Since(heard) < max(2*f.config.Beat(), 3*f.pace())
}

func (m farMachine) Open(attempt *record.Attempt) executor.Executor {
	p := m.ferry.newPassage(attempt)
	m.ferry.passage.Store(p)
	return p
}

// attemptLives reports that the agent has left its attempt to another ferry.
func (f *Ferry) attemptLives() bool {
	w, err := f.run.Worker(f.Agent.ID).Read()
	return err != nil || w.Value.In(f.Agent.Job).Live()
}

// vacate frees the slot. It comes after the attempt's end is recorded: until then the far files
// are what keeps a new ferry from running the command again.
func (f *Ferry) vacate(ctx context.Context) {
	job := f.job.Load()
	if job.Backend == spec.Vast {
		return // the whole machine goes
	}
	ctx, cancel := context.WithTimeout(ctx, min(f.config.HeartbeatTimeout.D()/2, 15*time.Second))
	defer cancel()
	p := f.passage.Load()
	// Once the job is forgotten the slot may be another's, and only that one may empty it.
	if v, err := f.run.State().Read(); err == nil && v.Value.Job(job.N) != nil {
		if p != nil && p.fetched.Load() {
			_ = f.link.call(ctx, runner.MethodClear, p.clear(true), nil) // or the slot's next worker moves them aside
		}
		_ = f.link.call(ctx, runner.MethodEnter, runner.Attempt{Slot: f.slot()}, nil)
	} else if p != nil {
		visit := newLink(f.reach)
		_ = visit.call(ctx, runner.MethodDo, runner.Order{Attempt: p.far, Task: executor.Task{Key: runner.KeyClose}, Stop: true}, nil)
		if f.Conn == nil {
			visit.close()
		}
	}
	if w, err := f.run.Worker(f.Agent.ID).Read(); err == nil && w.Value.In(job.N) != nil && w.Value.In(job.N).Cause == record.Unfit {
		f.noteMachine(func(m *record.Machine) { m.Problem = w.Value.In(job.N).Reason })
	}
}
