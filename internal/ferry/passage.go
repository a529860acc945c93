package ferry

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/internal/command"
	"github.com/fedsub/fedsub/internal/executor"
	"github.com/fedsub/fedsub/internal/far"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// passage is the executor.Executor of one attempt on the far machine.
type passage struct {
	*Ferry
	attempt *store.Attempt
	group   *spec.Group
	far     far.Attempt
	// code is the far folder that stands for the spec's own.
	code string

	// stale means that the attempt before, in this job, has had its outputs fetched.
	stale bool

	started atomic.Bool
	fetched atomic.Bool
	warned  atomic.Bool
	// nudge ends the present wait for an order, so that a warning is passed on at once.
	nudge atomic.Pointer[context.CancelFunc]
	// pushed is the model that the machine has.
	pushed fs.FileInfo

	logging sync.Mutex
	logPaid int64
}

func (f *Ferry) newPassage(attempt *store.Attempt) *passage {
	before := f.passage.Load()
	return &passage{
		stale: before != nil && before.fetched.Load(),
		Ferry: f, attempt: attempt, group: f.run.Spec.Group(f.Agent.ID.Group),
		far:  far.Attempt{Slot: f.slot(), Name: fmt.Sprint(f.run.ID, ".", f.Agent.ID, ".", attempt.N)},
		code: path.Join(f.slot(), fmt.Sprintf("code-%x", xxh3.HashString(f.run.Spec.Dir))),
	}
}

// Check implements executor.Executor.
func (p *passage) Check(ctx context.Context) error {
	var started bool
	if err := p.link.call(ctx, far.MethodEnter, p.far, &started); err != nil {
		return err
	}
	if !started {
		if err := p.sync(ctx); err != nil {
			return err
		}
		if err := p.link.call(ctx, far.MethodStart, p.start(), nil); err != nil {
			return err
		}
	}
	p.started.Store(true)
	p.say("checking its GPUs")
	reply, err := p.order(ctx, executor.Task{Key: far.KeyCheck})
	if p.say(doingNothing); err == nil && reply.Outcome.Failure != "" {
		return errors.New(reply.Outcome.Failure + p.adviseSync(ctx, p.group.Precheck))
	}
	return err
}

func (p *passage) start() far.Start {
	job := p.job.Load()
	plan := executor.NewPlan(p.run, p.Agent.ID, p.attempt, p.config)
	start := far.Start{Attempt: p.far, Env: p.Env, Cards: job.Remote.Cards, Patience: store.Patience * p.config.HeartbeatTimeout.D()}
	if job.Backend == spec.Vast {
		// A rental is taken for its GPU, and its lease bounds how long it goes on alone.
		plan.Container, plan.Setup.Setup, plan.Cards, start.Patience = nil, p.run.Burst().Setup, max(plan.Cards, 1), 0
	}
	project := p.code
	if p.Shared {
		project = p.run.Spec.Dir
	}
	plan.States, plan.Workdir = path.Join("work", p.run.Home.Installation, "state", p.run.ID), project
	if inside, err := filepath.Rel(p.run.Spec.Dir, p.group.Workdir); err == nil && filepath.IsLocal(inside) {
		plan.Workdir = path.Join(project, inside)
	} else if p.Shared {
		plan.Workdir = p.group.Workdir
	}
	for _, output := range p.group.Outputs {
		plan.Outputs = append(plan.Outputs, path.Join(project, output))
	}
	start.Plan = plan
	return start
}

// order has the runner do a task, and waits for that. Once ctx has ended it asks for a stop
// instead, and waits only as long as that may take.
func (p *passage) order(ctx context.Context, task executor.Task) (far.Reply, error) {
	order := far.Order{Attempt: p.far, Task: task}
	for waiting := ctx; ; {
		var stop command.Stop
		switch cause := context.Cause(waiting); {
		case cause == nil:
		case errors.Is(cause, executor.ErrDetached) || order.Stop && !order.Spare:
			return far.Reply{}, cause
		case errors.As(cause, &stop) && stop.Spare:
			order.Stop, order.Spare, waiting = true, true, stop.Until
		default:
			var cancel context.CancelFunc
			waiting, cancel = context.WithTimeout(context.WithoutCancel(ctx), p.config.StopGrace.D()+3*time.Second)
			defer cancel()
			order.Stop, order.Spare, order.Signal = true, false, stop.Signal
		}
		call, nudge := context.WithCancel(waiting)
		p.nudge.Store(&nudge)
		order.Warn = p.warned.Load()
		var reply far.Reply
		asked := time.Now()
		err := p.link.call(call, far.MethodDo, order, &reply)
		interrupted := call.Err() != nil
		switch nudge(); {
		case reply.Done && reply.Outcome.Stopped && !order.Stop && !reply.Outcome.TimedOut:
			// That is no failure of the command: a ferry that could not record the attempt's end stopped it.
			return reply, fmt.Errorf("%w: its command on %s was stopped before this ferry came", executor.ErrLost, p.Agent.Host)
		case reply.Done:
			reply.Outcome.Failure, reply.Outcome.Versions = tame(reply.Outcome.Failure), tameVersions(reply.Outcome.Versions)
			reply.Outcome.TimedOut = reply.Outcome.TimedOut && task.Timeout > 0
			return reply, nil
		case interrupted:
		case reply.Dead:
			return reply, fmt.Errorf("%w: its process on %s is gone", executor.ErrLost, p.Agent.Host)
		case err != nil:
			return reply, fmt.Errorf("%w: %w", executor.ErrLost, err)
		default:
			_ = p.run.Home.Clock.Sleep(waiting, 200*time.Millisecond-time.Since(asked)) // whatever the far side does, no spinning
		}
	}
}

func tameVersions(versions map[string]string) map[string]string {
	tamed := map[string]string{}
	for name, version := range versions {
		if len(tamed) < 16 {
			tamed[tame(name)] = tame(version)
		}
	}
	return tamed
}

// Run implements executor.Executor.
func (p *passage) Run(ctx context.Context, task executor.Task) (outcome executor.Outcome) {
	defer p.say(doingNothing)
	away, dir := task, p.far.OrderDir(task.Key)
	if task.Params != "" {
		away.Params = path.Join(p.far.Slot, "params"+filepath.Ext(task.Params))
	}
	if task.Output != "" {
		away.Output = path.Join(dir, filepath.Base(task.Output))
	}
	if task.Result != "" {
		away.Result = path.Join(dir, filepath.Base(task.Result))
	}
	timed, start := ctx, time.Now()
	err := within(ctx, task.Timeout, func(ctx context.Context) error { return p.push(ctx, task.Params, away.Params) })
	download := time.Since(start)
	var reply far.Reply
	if err == nil {
		p.say("running")
		// The far side keeps the timeout, unless it is hostile or frozen.
		if task.Timeout > 0 {
			var cancel context.CancelFunc
			timed, cancel = context.WithTimeout(ctx, task.Timeout+p.config.StopGrace.D()+p.config.HeartbeatTimeout.D())
			defer cancel()
		}
		reply, err = p.order(timed, away)
	}
	outcome, start = reply.Outcome, time.Now()
	if err == nil && outcome.Failure == "" {
		err = within(ctx, task.Timeout, func(ctx context.Context) (err error) {
			outcome.Failure, err = p.pull(ctx, task, away, reply.OutputSize)
			return err
		})
	} else if err == nil && !outcome.Stopped {
		outcome.Failure += p.adviseSync(ctx, p.command(task))
	}
	outcome.Download, outcome.Upload = download, time.Since(start)
	switch {
	case timed.Err() != nil && (err != nil || outcome.Stopped):
		outcome.Stopped, outcome.TimedOut, outcome.Failure = true, ctx.Err() == nil, "was stopped"
	case errors.Is(err, executor.ErrStopped) || errors.Is(err, executor.ErrLost):
		outcome.Err = err
	case err != nil:
		outcome.Err = fmt.Errorf("%w: %w", executor.ErrLost, err)
	}
	return outcome
}

func (p *passage) command(task executor.Task) spec.Command {
	if task.Init && !p.run.Spec.Federate.Init.Command.IsZero() {
		return p.run.Spec.Federate.Init.Command
	}
	return p.group.Command
}

// within bounds a transfer by the round's timeout, if there is one. A machine that answers its pulses
// and barely moves a file would otherwise hold the round, and bill, for ever.
func within(ctx context.Context, timeout time.Duration, transfer func(context.Context) error) error {
	if timeout == 0 {
		return transfer(ctx)
	}
	timed, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := transfer(timed)
	if err != nil && timed.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("moving the model took longer than federate.timeout (%s)", timeout)
	}
	return err
}

// Warn implements executor.Executor.
func (p *passage) Warn() {
	p.warned.Store(true)
	if nudge := p.nudge.Load(); nudge != nil {
		(*nudge)()
	}
}

// Close implements executor.Executor.
func (p *passage) Close(ctx context.Context) error {
	if !p.started.Load() || errors.Is(context.Cause(ctx), executor.ErrDetached) {
		return nil
	}
	_, err := p.order(ctx, executor.Task{Key: far.KeyClose})
	if errors.Is(err, executor.ErrDetached) {
		return err
	}
	// What a failed or stopped attempt has to show is still worth a short wait.
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(context.WithoutCancel(ctx), max(min(p.config.Beat()*2, 15*time.Second), p.run.FetchTime(p.group.Name)))
		defer cancel()
	}
	p.followLog(ctx)
	defer p.say(doingNothing)
	return p.fetch(ctx)
}

func (p *passage) clear(fetched bool) far.Clear {
	return far.Clear{Slot: p.far.Slot, Code: p.code, Paths: p.group.Outputs, Fetched: fetched}
}
