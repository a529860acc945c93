package sim

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// box is where commands run: a rental, one of the user's hosts, or an agent's share of its node.
type box struct {
	up, unfit bool
	// cutUntil is when the network to it works again.
	cutUntil time.Duration
	// holders has, for each slot, the one link that is connected to it.
	holders map[int]*link
	// models has the model in each slot.
	models map[int][]byte
}

func (w *world) reach(b *box) bool { return b.up && w.now >= b.cutUntil }

func (w *world) powerOff(b *box) {
	b.up = false
	for _, c := range w.commands {
		if c.box == b && c.end > w.now {
			c.fail(w.now, 137)
		}
	}
}

// stopJob ends what a ferry finds left of a job on its machine.
func (w *world) stopJob(run *run, n int) {
	for _, c := range w.commands {
		if c.run == run && c.attempt.Job == n && c.end > w.now {
			c.fail(w.now, 137)
		}
	}
}

// command is one start of a user's command.
type command struct {
	*runner
	by         *process // the last to follow it
	task       executor.Task
	params     []byte
	given      given
	start, end time.Duration
	code       int
	// saved means that it wrote a checkpoint and left before it was done.
	saved bool
	// stopped means that its agent ended it.
	stopped bool
	// notice wakes whoever follows it.
	notice func()
}

func (c *command) fail(at time.Duration, code int) {
	c.end, c.code = at, code
	c.notice()
}

// interrupt is a signal. A command that can continue later saves its work and exits with 0.
func (w *world) interrupt(c *command) {
	switch {
	case c.end <= w.now || c.saved:
	case c.run.Spec.Group(c.id.Group).Checkpoint && c.run.Batch(c.id.Group):
		c.run.saved[c.id] += w.now - c.start
		c.saved = true
		c.fail(w.now+w.between(0, time.Second), 0)
	default:
		c.fail(w.now, 143)
	}
}

// runner implements executor.Executor.
type runner struct {
	p       *process
	run     *run
	id      record.WorkerID
	attempt record.Attempt
	box     *box
	// link is set, and remote is true, if the machine is a ferry's.
	link   *link
	remote bool
	// checkedAt is when the agent last made sure of its ownership, and frozenAtCheck how long it had been frozen by then.
	checkedAt, frozenAtCheck time.Duration
}

// connect waits until the machine answers.
func (r *runner) connect(ctx context.Context) error {
	if r.remote && r.link.AwaitConnection(ctx) != nil {
		return fmt.Errorf("%w: no connection", executor.ErrLost)
	}
	return nil
}

func (r *runner) Check(ctx context.Context) error {
	if err := r.connect(ctx); err != nil {
		return err
	}
	r.p.pause(r.p.w.between(0, time.Second))
	if r.box.unfit {
		return errors.New("no GPU answers")
	}
	return nil
}

// begin starts the task's command, unless the machine has it already.
func (r *runner) begin(task executor.Task) *command {
	w := r.p.w
	for _, c := range w.commands {
		if r.remote && c.run == r.run && c.id == r.id && c.attempt.N == r.attempt.N && c.task.Key == task.Key {
			return c
		}
	}
	c := &command{runner: r, by: r.p, task: task, start: w.now, notice: func() {}}
	c.end = w.now + r.run.length(w, r.id)
	if task.Params != "" {
		c.params, _ = w.disk.ReadFile(task.Params)
		if r.remote {
			c.params = r.box.takeModel(r.link.slot)
		}
		c.given = r.readGiven(task)
		if c.params == nil {
			c.end, c.code = w.now, 2
		}
	}
	if r.run.failures[r.id] > 0 && w.chance(0.7) {
		r.run.failures[r.id]--
		c.end, c.code = w.now+w.between(0, min(c.end-w.now, time.Minute)), 1
		if task.Timeout > 0 && w.chance(0.5) {
			c.end = never
		}
	}
	w.logf("%s runs %s of attempt %d until %s, exit code %d", r.p, task.Key, r.attempt.N, c.end, c.code)
	w.began(c)
	w.commands = append(w.commands, c)
	return c
}

func (r *runner) Run(ctx context.Context, task executor.Task) (outcome executor.Outcome) {
	p, w := r.p, r.p.w
	stopped := executor.Outcome{}
	stopped.Stopped, stopped.Failure = true, "was stopped"
	task.ConfirmOwner()
	r.checkedAt, r.frozenAtCheck = w.now, p.frozen
	p.brink(10)
	if ctx.Err() != nil || r.connect(ctx) != nil {
		return stopped
	}
	c, deadline := r.begin(task), never
	if task.Timeout > 0 {
		deadline = c.start + task.Timeout
	}
	for c.by = p; ctx.Err() == nil && w.now < min(c.end, deadline); {
		following, wake := context.WithCancel(ctx)
		c.notice = func() { wake(); p.rouse() }
		_ = p.Sleep(following, min(c.end, deadline, w.now+time.Hour)-w.now)
		wake()
	}
	if errors.Is(context.Cause(ctx), executor.ErrDetached) && r.remote || r.connect(ctx) != nil {
		return stopped
	}
	if c.end > w.now {
		w.interrupt(c)
		c.stopped = ctx.Err() != nil
		p.pause(c.end - w.now)
		stopped.TimedOut, stopped.Saved = ctx.Err() == nil, c.saved
		return stopped
	}
	if c.stopped {
		return executor.Outcome{Err: fmt.Errorf("%w: an earlier ferry stopped its command", executor.ErrLost)}
	}
	code := c.code
	if code == 0 && r.write(c, &outcome) != nil {
		code = 1
	}
	outcome.ExitCode, outcome.Saved = &code, c.saved
	if code != 0 {
		outcome.Failure = fmt.Sprint("exited with code ", code)
	}
	return outcome
}

// write puts a command's results in place. Of the filesystem's faults, commands feel only a lack of room.
func (r *runner) write(c *command, outcome *executor.Outcome) error {
	w := r.p.w
	if c.task.Result == "" {
		return nil
	}
	if w.now < w.weather.fullUntil && c.task.Output != "" {
		w.weather.fullUntil = max(w.weather.fullUntil, w.now+10*time.Second) // or nobody could tell why it failed
		r.run.cramped = r.p
		return errors.New("no room")
	}
	round, _ := strconv.Atoi(c.task.Env["FEDSUB_ROUND"])
	client, _ := strconv.Atoi(c.task.Env["FEDSUB_CLIENT"])
	seen := c.given.mixedInto(c.params)
	if c.task.Output == "" {
		return r.p.put(c.task.Result, fmt.Appendf(nil, `{"metrics": {"score": %v}}`, scoreOf(seen)))
	}
	update := trained(seen, round, client)
	err := errors.Join(r.p.put(c.task.Output, update), r.p.put(c.task.Result, fmt.Appendf(nil, `{"samples": %d}`, samplesOf(client))))
	if r.run.keepsStates {
		err = errors.Join(err, r.handInState(c.task, nextState(update), outcome))
	}
	return err
}

func scoreOf(model []byte) float64 { return float64(digestOf(model).Blocks[0] % 1000) }

func (r *runner) Warn() {
	r.p.alive()
	w := r.p.w
	if i := slices.IndexFunc(w.commands, func(c *command) bool { return c.by == r.p && c.end > w.now }); i >= 0 && w.reach(r.box) {
		w.interrupt(w.commands[i])
	}
}

func (r *runner) Close(context.Context) error {
	r.p.brink(10)
	return nil
}
