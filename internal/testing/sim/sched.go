package sim

import (
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"time"
)

// epoch is the true time at which every world begins.
var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

const (
	never = time.Duration(1 << 62)
	// maxSteps ends a world in which something spins.
	maxSteps = 3_000_000
)

// scheduler runs one task or timer at a time, in the order of a virtual clock.
type scheduler struct {
	rng   *rand.Rand
	now   time.Duration
	queue []event // a heap
	seq   uint64
	steps int
	// current is nil while a timer runs, or code outside the world.
	current *task
	// check runs after every step.
	check     func()
	violation *Violation
}

type event struct {
	at   time.Duration
	seq  uint64
	task *task
	do   func()
}

func (e event) before(other event) bool {
	return e.at < other.at || e.at == other.at && e.seq < other.seq
}

// task is a goroutine of a simulated process.
type task struct {
	process *process
	resume  func() (struct{}, bool)
	stop    func()
	yield   func(struct{}) bool
	// alarm is the one event that may wake it, and ctx what may do so sooner.
	alarm   uint64
	ctx     context.Context
	done    bool
	waiters []*task
}

// death unwinds the tasks of a process that has been killed. Every seam raises it again, so no
// deferred call has an effect.
type death struct{}

func (s *scheduler) fail(rule Rule, format string, args ...any) {
	if s.violation == nil {
		s.violation = &Violation{Rule: rule, At: s.now, Text: fmt.Sprintf(format, args...)}
	}
}

func (s *scheduler) chance(p float64) bool { return p > 0 && s.rng.Float64() < p }

func (s *scheduler) between(least, most time.Duration) time.Duration {
	return least + time.Duration(s.rng.Int64N(int64(most-least)+1))
}

func pick[T any](s *scheduler, choices ...T) T { return choices[s.rng.IntN(len(choices))] }

func (s *scheduler) push(e event) uint64 {
	s.seq++
	e.seq = s.seq
	i := len(s.queue)
	for s.queue = append(s.queue, e); i > 0 && e.before(s.queue[(i-1)/2]); i = (i - 1) / 2 {
		s.queue[i] = s.queue[(i-1)/2]
	}
	s.queue[i] = e
	return e.seq
}

func (s *scheduler) pop() event {
	top, n := s.queue[0], len(s.queue)-1
	last, i := s.queue[n], 0
	for child := 1; child < n; child = 2*i + 1 {
		if child+1 < n && s.queue[child+1].before(s.queue[child]) {
			child++
		}
		if !s.queue[child].before(last) {
			break
		}
		s.queue[i], i = s.queue[child], child
	}
	s.queue[i] = last
	s.queue = s.queue[:n]
	return top
}

// after sets a timer. do must not block.
func (s *scheduler) after(d time.Duration, do func()) { s.push(event{at: s.now + max(d, 0), do: do}) }

func (s *scheduler) wake(t *task, at time.Duration) {
	t.ctx, t.alarm = nil, s.push(event{at: at, task: t})
}

// run goes on until that time, a violation, or the last event.
func (s *scheduler) run(until time.Duration) {
	for len(s.queue) > 0 && s.queue[0].at <= until && s.violation == nil {
		e := s.pop()
		t := e.task
		if t != nil && (t.done || t.alarm != e.seq) {
			continue
		}
		s.now = e.at
		switch {
		case t == nil:
			e.do()
			s.stepped(nil)
		case t.process.thaw > s.now && !t.process.dead:
			s.wake(t, t.process.thaw)
		default:
			s.current, t.ctx = t, nil
			t.resume()
			s.current = nil
		}
	}
}

// stepped follows every step. Only a process's own tasks, or a signal, end its contexts.
func (s *scheduler) stepped(p *process) {
	if p != nil {
		p.rouse()
	}
	s.steps++
	if s.steps > maxSteps {
		s.fail(Ends, "the world is still busy after %d steps", maxSteps)
	}
	s.check()
}

// block suspends the current task for d, or until ctx ends. Called from
// outside, as by the contract suite, it runs the world for that long.
func (s *scheduler) block(ctx context.Context, d time.Duration) {
	t := s.current
	if t == nil {
		until := s.now + d
		s.run(until)
		s.now = until
		return
	}
	s.stepped(t.process)
	at := max(s.now+d, t.process.thaw)
	if d != never && s.violation == nil && !t.process.dead && (len(s.queue) == 0 || s.queue[0].at > at) {
		s.now = at // nothing else happens meanwhile
		return
	}
	t.alarm = 0
	if d != never {
		s.wake(t, at)
	}
	t.ctx = ctx
	if t.process.dead || !t.yield(struct{}{}) || t.process.dead {
		panic(death{})
	}
}

func (s *scheduler) start(p *process, f func()) *task {
	t := &task{process: p}
	t.resume, t.stop = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if r := recover(); r != nil && r != (death{}) {
				s.fail(NoPanic, "%s: %v\n%s", p, r, debug.Stack())
			}
			t.done = true
			p.tasks = slices.DeleteFunc(p.tasks, func(other *task) bool { return other == t })
			for _, waiter := range t.waiters {
				s.wake(waiter, s.now)
			}
			s.stepped(p)
		}()
		t.yield = yield
		if !p.dead {
			f()
		}
	})
	p.tasks = append(p.tasks, t)
	s.wake(t, s.now)
	return t
}

// join waits for a task.
func (s *scheduler) join(t *task) {
	for !t.done {
		t.waiters = append(t.waiters, s.current)
		s.block(context.Background(), never)
	}
}
