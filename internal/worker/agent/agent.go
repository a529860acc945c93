// Package agent is what runs for each worker of a job. It claims the rank, keeps its heartbeat,
// runs the command task after task, closes rounds, and records how the attempt ended.
package agent

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// ErrSignalled is the cause with which to cancel an agent's context on SIGTERM.
var ErrSignalled = errors.New("it was sent SIGTERM")

// Agent serves one worker in one job.
type Agent struct {
	Run    *store.Run
	Config spec.Config
	Job    int
	ID     record.WorkerID
	// JobID, if set, is the id that this job must have. It is recorded if the submitter did not get to.
	JobID string
	// Host and GPUs say where the command runs.
	Host string
	GPUs []string
	// Restarted means that an agent for this worker and job was killed, and its command with it.
	Restarted bool

	Machine executor.Machine
	Weights round.Weights
	// Tick ticks for this run.
	Tick func(ctx context.Context, eager bool) error
	// FreePort finds the port for a gang's rendezvous.
	FreePort func() int
	Log      logrus.FieldLogger

	// stopped is cancelled, with a command.Stop, once the agent must leave.
	stopped context.Context
	cancel  context.CancelCauseFunc

	mu      sync.Mutex
	version store.Version[record.State]
	attempt *record.Attempt
	exec    executor.Executor
	halted  *ending
	warned  bool
	// closing means that the present attempt's tasks are over.
	closing bool

	ticking, tidying chore
}

// ending is how an attempt ends. With no cause it is not this agent's to end.
type ending struct {
	cause    record.Cause
	reason   string
	exitCode *int
	signal   syscall.Signal
	// detach leaves the command running for whoever takes up the attempt.
	detach bool
	// final means that running the command again would not help.
	final bool
}

// Work serves the worker until the job has no more to do for it.
func (a *Agent) Work(ctx context.Context) {
	a.stopped, a.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	defer a.cancel(nil)
	clock := a.Run.Home.Clock
	// Only this looks at ctx. The rest go by stopped, so that an ending can be recorded after a signal.
	listening, deaf := context.WithCancel(ctx)
	defer clock.Go(func() {
		for clock.Sleep(listening, time.Hour) == nil {
		}
		if cause := context.Cause(ctx); errors.Is(cause, ErrSignalled) {
			a.halt(ending{cause: record.Signalled, reason: cause.Error()})
		} else if cause != nil {
			a.halt(ending{detach: true})
		}
	})()
	defer deaf()
	if a.persist(a.stopped, "read the filesystem's clock", a.Run.Home.Sync) != nil {
		return
	}
	// A ferry that comes too late may still have an attempt to take up and end.
	if !a.join() && (!a.Machine.OutlivesAgent() || a.known() == nil || a.halting() == nil || a.halting().detach) {
		return
	}
	end := ending{}
	if a.claim() {
		beating, rest := context.WithCancel(context.WithoutCancel(ctx))
		wait := clock.Go(func() { a.beat(beating) })
		for again := true; again; again = a.finish(end) {
			// Nobody takes up the attempt of a job that is gone, and no tick may come to end it.
			end = a.serve()
			if end.detach && a.look().Job(a.Job) == nil {
				end = ending{cause: record.Lost, reason: "its job was taken for gone"}
			}
		}
		rest()
		wait()
	}
	a.tidying.wait()
	a.ticking.wait()
	if !end.detach {
		a.leave(end)
	}
}

// halt makes the agent leave. The first reason stands.
func (a *Agent) halt(end ending) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.halted != nil {
		return
	}
	a.halted = &end
	if end.detach {
		a.cancel(executor.ErrDetached)
	} else {
		a.cancel(command.Stop{Signal: end.signal})
	}
}

// halting returns why the agent must leave, or nil.
func (a *Agent) halting() *ending {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.halted
}

func (a *Agent) current() record.Attempt {
	a.mu.Lock()
	defer a.mu.Unlock()
	return *a.attempt
}

// pause sleeps, and reports whether the agent may go on.
func (a *Agent) pause(d time.Duration) bool { return a.Run.Home.Clock.Sleep(a.stopped, d) == nil }

// look returns the run's state, which must not be changed, and halts the agent if that says so.
// If it cannot be read, the last one known has to do; before any is, the result is nil.
func (a *Agent) look() *record.State {
	a.mu.Lock()
	last := a.version
	a.mu.Unlock()
	v, err := a.Run.State().Refresh(last)
	if err != nil {
		a.Log.WithError(err).Debug("cannot read the run's state")
		return last.Value
	}
	a.mu.Lock()
	if v.Newer(a.version) {
		a.version = v
	}
	s := a.version.Value
	a.mu.Unlock()
	if end := a.unwanted(s); end != nil {
		a.halt(*end)
	}
	return s
}

// known returns the state as look last saw it.
func (a *Agent) known() *record.State {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.version.Value
}

// unwanted says why the state has no more use for this agent, if that is so.
func (a *Agent) unwanted(s *record.State) *ending {
	job, g := s.Job(a.Job), s.Groups[a.ID.Group]
	switch {
	case a.Job > s.LastJob:
		return nil // a stale view
	case g.Outcome == record.Finished:
		return &ending{cause: record.Done, reason: g.Reason}
	case g.Outcome != "":
		return &ending{cause: record.Stopped, reason: g.Reason, signal: syscall.Signal(g.Signal)}
	case job == nil:
		return &ending{cause: record.Lost, reason: "its job was taken for gone"}
	case job.Stop != "" && job.Remote != nil && job.Remote.Faulty:
		return &ending{cause: record.Lost, reason: job.Stop}
	case job.Stop != "":
		return &ending{cause: record.Stopped, reason: job.Stop}
	case a.JobID != "" && job.ID != "" && job.ID != a.JobID:
		return &ending{}
	}
	return nil
}

// await polls the state until done says so, or until is reached. It reports whether the agent may go on.
func (a *Agent) await(since, until time.Time, done func(*record.State) bool) bool {
	home := a.Run.Home
	// A large group polls more slowly, so that together they leave the closer its share of the filesystem.
	least := max(500*time.Microsecond, time.Duration(a.Run.Spec.Group(a.ID.Group).Count)*125*time.Microsecond)
	for {
		s := a.look()
		if a.stopped.Err() != nil {
			return false
		}
		now := home.Now()
		if s != nil && done(s) || !until.IsZero() && !now.Before(until) {
			return true
		}
		pause := sys.Backoff(now.Sub(since), least)
		if !until.IsZero() {
			pause = min(pause, until.Sub(now))
		}
		a.pause(pause)
	}
}

// persist repeats a step for as long as the filesystem fails it in a way that may pass, such as
// by being full. It gives up when ctx ends.
func (a *Agent) persist(ctx context.Context, what string, step func() error) error {
	for pause := 20 * time.Millisecond; ; pause = min(2*pause, a.Config.Beat(), 5*time.Second) {
		err := step()
		if err == nil || !sys.Transient(err) {
			return err
		}
		if pause == 160*time.Millisecond {
			a.Log.WithError(err).Warnf("cannot %s, and will keep trying", what)
		}
		if a.Run.Home.Clock.Sleep(ctx, pause) != nil {
			return err
		}
	}
}

// chore is work beside the agent's own, of which one at a time is enough.
type chore struct {
	busy atomic.Bool
	done atomic.Pointer[func()]
}

func (c *chore) start(clock sys.Clock, f func()) {
	if c.busy.CompareAndSwap(false, true) {
		c.done.Store(new(clock.Go(func() {
			defer c.busy.Store(false)
			f()
		})))
	}
}

func (c *chore) wait() {
	if done := c.done.Load(); done != nil {
		(*done)()
	}
}
