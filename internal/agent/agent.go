// Package agent is what runs for each worker of a job. It claims the rank, keeps its heartbeat,
// runs the command task after task, closes rounds, and records how the attempt ended.
package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/command"
	"github.com/fedsub/fedsub/internal/executor"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// ErrSignalled is the cause with which to cancel an agent's context on SIGTERM.
var ErrSignalled = errors.New("it was sent SIGTERM")

// Agent serves one worker in one job.
type Agent struct {
	Run    *store.Run
	Config spec.Config
	Job    int
	ID     store.WorkerID
	// JobID, if set, is the id that this job must have. It is recorded if the submitter did not get to.
	JobID string
	// Host and GPUs say where the command runs.
	Host string
	GPUs []string
	// Restarted means that an agent for this worker and job was killed, and its command with it.
	Restarted bool
	// Reachable is set by a ferry. There are no heartbeats while it says false, and a live attempt
	// of this job is taken up where it was left.
	Reachable func() bool

	Open    func(*store.Attempt) executor.Executor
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
	version store.Version[store.State]
	attempt *store.Attempt
	exec    executor.Executor
	halted  *ending
	warned  bool
	// closing means that the present attempt's tasks are over.
	closing bool

	ticking, tidying chore
}

// ending is how an attempt ends. With no cause it is not this agent's to end.
type ending struct {
	cause    store.Cause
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
			a.halt(ending{cause: store.Signalled, reason: cause.Error()})
		} else if cause != nil {
			a.halt(ending{detach: true})
		}
	})()
	defer deaf()
	if a.persist(a.stopped, "read the filesystem's clock", a.Run.Home.Sync) != nil {
		return
	}
	// A ferry that comes too late may still have an attempt to take up and end.
	if !a.join() && (a.Reachable == nil || a.known() == nil || a.halting() == nil || a.halting().detach) {
		return
	}
	end := ending{}
	if a.claim() {
		beating, rest := context.WithCancel(context.WithoutCancel(ctx))
		wait := clock.Go(func() { a.beat(beating) })
		for again := true; again; again = a.finish(end) {
			// Nobody takes up the attempt of a job that is gone, and no tick may come to end it.
			if end = a.serve(); end.detach && a.look().Job(a.Job) == nil {
				end = ending{cause: store.Lost, reason: "its job was taken for gone"}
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
	if a.halted = &end; end.detach {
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

func (a *Agent) current() store.Attempt {
	a.mu.Lock()
	defer a.mu.Unlock()
	return *a.attempt
}

// pause sleeps, and reports whether the agent may go on.
func (a *Agent) pause(d time.Duration) bool { return a.Run.Home.Clock.Sleep(a.stopped, d) == nil }

// look returns the run's state, which must not be changed, and halts the agent if that says so.
// If it cannot be read, the last one known has to do; before any is, the result is nil.
func (a *Agent) look() *store.State {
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
func (a *Agent) known() *store.State {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.version.Value
}

// unwanted says why the state has no more use for this agent, if that is so.
func (a *Agent) unwanted(s *store.State) *ending {
	job, g := s.Job(a.Job), s.Groups[a.ID.Group]
	switch {
	case a.Job > s.LastJob:
		return nil // a stale view
	case g.Outcome == store.Finished:
		return &ending{cause: store.Done, reason: g.Reason}
	case g.Outcome != "":
		return &ending{cause: store.Stopped, reason: g.Reason, signal: syscall.Signal(g.Signal)}
	case job == nil:
		return &ending{cause: store.Lost, reason: "its job was taken for gone"}
	case job.Stop != "" && job.Remote != nil && job.Remote.Faulty:
		return &ending{cause: store.Lost, reason: job.Stop}
	case job.Stop != "":
		return &ending{cause: store.Stopped, reason: job.Stop}
	case a.JobID != "" && job.ID != "" && job.ID != a.JobID:
		return &ending{}
	}
	return nil
}

// await polls the state until done says so, or until is reached. It reports whether the agent may go on.
func (a *Agent) await(since, until time.Time, done func(*store.State) bool) bool {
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
		if err == nil || !sys.Passing(err) {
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

// join marks the job as started, and waits until it may work.
func (a *Agent) join() bool {
	home := a.Run.Home
	start := home.Now()
	known := func(s *store.State) bool {
		job := s.Job(a.Job)
		return job != nil && (job.ID != "" || a.JobID != "")
	}
	if !a.await(start, start.Add(2*a.Config.HeartbeatTimeout.D()+time.Minute), known) || a.look() == nil || !known(a.look()) {
		return false
	}
	err := a.persist(a.stopped, "record the job's start", func() error {
		_, err := a.Run.Change(func(s *store.State) error {
			job, now := s.Job(a.Job), home.Now()
			if job == nil || a.unwanted(s) != nil || !job.Started.IsZero() {
				return nil
			}
			if job.ID == "" {
				job.ID, job.Recorded = a.JobID, now
			}
			job.Started, job.Released, job.Wait = now, true, ""
			if s.Started.IsZero() {
				s.Started = now
				if s.Rounds != nil {
					s.Rounds.Opened = now // the time in the queue is not the round's
				}
			}
			if s.Phase == store.Scheduling || s.Phase == store.Initializing {
				s.Enter(now, store.Running, "")
			}
			s.Log(now, "job", "%s started", job)
			return nil
		})
		return err
	})
	if err != nil {
		a.Log.WithError(err).Error("cannot record the job's start")
		return false
	}
	// Slurm starts a successor after a user's scancel too. Only a tick can tell, and it aborts the run.
	settled := func(s *store.State) bool { return s.Job(a.Job) != nil && s.Job(s.Job(a.Job).After) == nil }
	for pause := 400 * time.Millisecond; a.await(start, home.Now(), settled) && !settled(a.look()); pause = min(2*pause, a.Config.Beat()) {
		if job := a.look().Job(a.Job); job != nil && (job.Workers()[0] == a.ID || pause > 4*time.Second) {
			_ = a.Tick(a.stopped, true)
		}
		a.await(start, home.Now().Add(pause), settled)
	}
	return a.stopped.Err() == nil
}

// leave ticks if this agent's going gives the run something to do that nobody else would see to.
func (a *Agent) leave(end ending) {
	ctx := context.WithoutCancel(a.stopped)
	s := a.look()
	news := end.cause == store.Failed || end.cause == store.Unfit || end.cause == store.Lost || a.Run.Spec.Group(a.ID.Group).Leader
	if s == nil || !news && !a.last(s) {
		return
	}
	// No other tick may ever come, so one that the filesystem fails is repeated for a while.
	for start, pause := a.Run.Home.Now(), 100*time.Millisecond; sys.Passing(a.Tick(ctx, false)); pause = min(2*pause, 5*time.Second) {
		if a.Run.Home.Now().Sub(start) > a.Config.HeartbeatTimeout.D() {
			break
		}
		_ = a.Run.Home.Clock.Sleep(ctx, pause)
	}
	// Slurm forgets an ended job within minutes, so find out now whether it was preempted.
	for try := 0; end.cause == store.Signalled && a.last(s) && try < 2 && a.Run.Spec.Backend == spec.Slurm; try++ {
		_ = a.Run.Home.Clock.Sleep(ctx, 550*time.Millisecond)
		_ = a.Tick(ctx, true)
		if w, err := a.Run.Worker(a.ID).Read(); err != nil || w.Value.In(a.Job).Cause != store.Signalled {
			break
		}
	}
}

// last reports that no other worker of the job is live. Each records its own end before it looks,
// so at least one finds that. Looking at its neighbours first, each seldom reads more than a few.
func (a *Agent) last(s *store.State) bool {
	job := s.Job(a.Job)
	if job == nil {
		return true
	}
	ids := job.Workers()
	own := slices.Index(ids, a.ID)
	for _, id := range slices.Concat(ids[own+1:], ids[:own]) {
		if w, err := a.Run.Worker(id).Read(); err == nil && w.Value.In(a.Job).Live() {
			return false
		}
	}
	return true
}

// serve runs one attempt.
func (a *Agent) serve() (end ending) {
	a.look() // the claim may have been decided long ago
	attempt := a.current()
	scratch := a.Run.Scratch(a.ID, attempt.N)
	err := a.persist(a.stopped, "make a scratch folder", func() error { return store.MkdirAll(a.Run.Home.FS, scratch) })
	if err != nil {
		return a.or(ending{cause: store.Lost, reason: err.Error()})
	}
	exec := a.Open(&attempt)
	a.mu.Lock()
	a.exec, a.closing = exec, false
	a.mu.Unlock()
	switch err := a.watched(nil, exec.Check); {
	case err != nil:
		end = a.or(mishap(err, store.Unfit, fmt.Sprintf("%s failed the GPU check: ", a.Host)))
	case a.Run.Trains(a.ID.Group):
		end = a.train(exec)
	case a.Run.Evaluates(a.ID.Group):
		end = a.evaluate(exec)
	default:
		end = a.batch(exec)
	}
	a.mu.Lock()
	a.closing = true
	a.mu.Unlock()
	// A resident program gets time to end by itself only if it has done all its tasks.
	closing, hurry := context.WithCancelCause(a.stopped)
	if end.cause != store.Done && end.cause != store.Moved && !end.detach {
		hurry(command.Stop{Signal: end.signal})
	}
	if err := exec.Close(closing); err != nil && end.cause == store.Done {
		end = a.or(mishap(err, store.Failed, "its outputs could not be fetched: "))
		end.final = end.cause == store.Failed && a.Run.Batch(a.ID.Group)
	}
	hurry(nil)
	if !end.detach {
		_ = a.Run.Home.FS.Remove(scratch)
	}
	return end
}

// or returns why the agent was halted, or else end.
func (a *Agent) or(end ending) ending {
	if halted := a.halting(); halted != nil {
		return ending{halted.cause, halted.reason, end.exitCode, halted.signal, halted.detach, false}
	}
	return end
}

// mishap explains an executor's error.
func mishap(err error, otherwise store.Cause, prefix string) ending {
	switch {
	case errors.Is(err, executor.ErrLost):
		return ending{cause: store.Lost, reason: err.Error()}
	case errors.Is(err, executor.ErrStopped):
		return ending{cause: store.Stopped, reason: err.Error()}
	case errors.Is(err, executor.ErrSync):
		return ending{cause: store.Failed, reason: err.Error()}
	}
	return ending{cause: otherwise, reason: prefix + err.Error()}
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
