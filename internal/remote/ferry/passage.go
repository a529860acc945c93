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

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// passage is the executor.Executor of one attempt on the far machine.
type passage struct {
	*Ferry
	attempt *record.Attempt
	group   *spec.Group
	far     runner.Attempt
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

func (f *Ferry) newPassage(attempt *record.Attempt) *passage {
	before := f.passage.Load()
	return &passage{
		stale: before != nil && before.fetched.Load(),
		Ferry: f, attempt: attempt, group: f.run.Spec.Group(f.Agent.ID.Group),
		far:  runner.Attempt{Slot: f.slot(), Name: fmt.Sprint(f.run.ID, ".", f.Agent.ID, ".", attempt.N)},
		code: path.Join(f.slot(), fmt.Sprintf("code-%x", xxh3.HashString(f.run.Spec.Dir))),
	}
}

// Check implements executor.Executor.
func (p *passage) Check(ctx context.Context) error {
	// A ferry that comes after the stop still has a command to signal, and its log and outputs to fetch.
	entering, cancel := linger(ctx, min(p.config.Beat()*2, 15*time.Second))
	defer cancel()
	var started bool
	err := p.promptly(entering, func(ctx context.Context) error { return p.link.call(ctx, runner.MethodEnter, p.far, &started) })
	if err == nil && !started {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		} else {
			err = p.sync(ctx)
			if err == nil {
				err = p.promptly(ctx, func(ctx context.Context) error { return p.link.call(ctx, runner.MethodStart, p.start(), nil) })
			}
		}
	}
	if err != nil {
		return err
	}
	p.started.Store(true)
	p.say("checking its GPUs")
	defer p.say(doingNothing)
	return p.promptly(ctx, func(ctx context.Context) error {
		reply, err := p.order(ctx, executor.Task{Key: runner.KeyCheck})
		if err == nil && reply.Outcome.Failure != "" {
			return errors.New(reply.Outcome.Failure + p.adviseSync(ctx, p.group.Precheck))
		}
		return err
	})
}

// promptly bounds a step of a rental's check. The far side has limits of its own, but one that answers
// its pulses and keeps none of them would bill until the budget is spent.
func (p *passage) promptly(ctx context.Context, step func(context.Context) error) error {
	if p.job.Load().Backend != spec.Vast {
		return step(ctx)
	}
	timeout := p.run.Burst().BootTimeout.D()
	return within(ctx, timeout, fmt.Errorf("it took longer than boot_timeout (%s)", timeout), step)
}

// linger returns a context that ends a while after ctx does, or with it if the ferry is leaving.
func linger(ctx context.Context, while time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		if !errors.Is(context.Cause(ctx), executor.ErrDetached) {
			select {
			case <-time.After(while):
			case <-longer.Done():
			}
		}
		cancel(context.Cause(ctx))
	})
	return longer, func() {
		stop()
		cancel(nil)
	}
}

func (p *passage) start() runner.Start {
	job := p.job.Load()
	plan := executor.NewPlan(p.run, p.Agent.ID, p.attempt, p.config)
	start := runner.Start{Attempt: p.far, Code: p.code, Env: p.Env, Cards: job.Remote.Cards, Patience: record.Patience * p.config.HeartbeatTimeout.D()}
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
func (p *passage) order(ctx context.Context, task executor.Task) (runner.Reply, error) {
	order := runner.Order{Attempt: p.far, Task: task}
	for waiting := ctx; ; {
		var stop command.Stop
		switch cause := context.Cause(waiting); {
		case cause == nil:
		case errors.Is(cause, executor.ErrDetached) || order.Stop && !order.Spare:
			return runner.Reply{}, cause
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
		var reply runner.Reply
		asked := time.Now()
		err := p.link.call(call, runner.MethodDo, order, &reply)
		interrupted := call.Err() != nil
		nudge()
		switch {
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
	late := fmt.Errorf("moving the model took longer than federate.timeout (%s)", task.Timeout)
	err := within(ctx, task.Timeout, late, func(ctx context.Context) error { return p.push(ctx, task.Params, away.Params) })
	download := time.Since(start)
	var reply runner.Reply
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
		err = within(ctx, task.Timeout, late, func(ctx context.Context) (err error) {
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

// within bounds a step by a timeout, if there is one. A machine that answers its pulses and barely
// moves a file would otherwise hold the round, and bill, for ever.
func within(ctx context.Context, timeout time.Duration, late error, step func(context.Context) error) error {
	if timeout == 0 {
		return step(ctx)
	}
	timed, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := step(timed)
	if err != nil && timed.Err() != nil && ctx.Err() == nil {
		return late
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
	_, err := p.order(ctx, executor.Task{Key: runner.KeyClose})
	if errors.Is(err, executor.ErrDetached) {
		return err
	}
	// What a failed or stopped attempt has to show is still worth a short wait.
	ctx, cancel := linger(ctx, max(min(p.config.Beat()*2, 15*time.Second), p.run.FetchTime(p.group.Name)))
	defer cancel()
	defer p.say(doingNothing)
	var wg sync.WaitGroup
	wg.Go(func() { p.followLog(ctx) })
	err = p.fetch(ctx)
	wg.Wait()
	if errors.Is(context.Cause(ctx), executor.ErrDetached) {
		return executor.ErrDetached // the next ferry fetches the rest
	}
	return err
}

func (p *passage) clear(fetched bool) runner.Clear {
	return runner.Clear{Slot: p.far.Slot, Code: p.code, Paths: p.group.Outputs, Fetched: fetched}
}
