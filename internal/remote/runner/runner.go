package runner

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/internal/worker/executor"
	"github.com/fedsub/fedsub/internal/worker/usage"
)

// runner carries out one attempt's orders.
type runner struct {
	installLines string
	dir          string
	exec         *executor.Local
	// current is the order under way, or the last one. done is closed when it has ended.
	current Order
	done    chan struct{}
	// spare stops the task but lets a resident process live, and halt stops everything.
	spare, halt context.CancelCauseFunc
	halted      context.Context
}

// Run is the runner of the attempt in dir. It returns after the order to close, or when the ferry
// has stayed away too long.
func Run(ctx context.Context, dir string) error {
	var start Start
	if err := load(filepath.Join(dir, "plan.json"), &start); err != nil {
		return err
	}
	if !isNamedRunner(dir) {
		return nil
	}
	start.Plan.UsageFile = usage.File(start.Plan.Log)
	start.Plan.Shells.Socket = rand.Text()
	_ = save(filepath.Join(dir, shellFile), start.Plan.Shells.Socket) // Without it the worker still runs.
	r := &runner{dir: dir, installLines: start.Plan.Install, done: make(chan struct{}), spare: func(error) {}}
	close(r.done)
	r.halted, r.halt = context.WithCancelCause(ctx)
	r.exec = executor.NewLocal(start.Plan, func(pgid int) {
		leader, _ := sys.Find(pgid)
		_ = save(filepath.Join(dir, "command.json"), leader) // only for cleaning up after a killed runner
	})
	defer func() {
		r.halt(nil)
		<-r.done
		_ = r.exec.Close(r.halted)
	}()
	pulse, heard, ordered := "", time.Now(), time.Now()
	for ctx.Err() == nil {
		var order Order
		if load(filepath.Join(dir, "order.json"), &order) == nil && r.obey(order) {
			ordered = time.Now()
		}
		latest, _ := os.ReadFile(filepath.Join(filepath.Dir(dir), "pulse"))
		if string(latest) != pulse {
			pulse, heard = string(latest), time.Now()
		} else if start.Patience > 0 && time.Since(heard) > start.Patience {
			return errors.New("the login node has not been heard from, so the worker stops")
		}
		if r.current.Task.Key == KeyClose && r.idle() {
			return nil
		}
		time.Sleep(min(sys.Backoff(time.Since(ordered), time.Millisecond), 50*time.Millisecond))
	}
	return nil
}

// isNamedRunner waits until the server has recorded the attempt's runner, and reports whether that is this process.
func isNamedRunner(dir string) bool {
	for range 1000 {
		var named sys.Process
		if load(filepath.Join(dir, "runner.json"), &named) == nil {
			return named == sys.Real().Self
		}
		time.Sleep(10 * time.Millisecond)
	}
	return false
}

func (r *runner) idle() bool {
	select {
	case <-r.done:
		return true
	default:
		return false
	}
}

// obey takes the next step that the order calls for, and reports whether it has begun a new order.
func (r *runner) obey(order Order) (begun bool) {
	if order.Stop && !order.Spare {
		r.halt(command.Stop{Signal: order.Signal})
	}
	if order.Task.Key == r.current.Task.Key {
		if order.Warn && !r.current.Warn {
			r.exec.Warn()
		}
		r.current = order
		if order.Spare {
			r.spare(command.Stop{Spare: true, Until: r.halted})
		}
		return false
	}
	r.spare(command.Stop{Spare: true, Until: r.halted})
	if !r.idle() {
		return false
	}
	// A task's files go when the next one comes. The other orders' outcomes stay, for a ferry
	// that takes up the attempt and asks again.
	last := r.current.Task.Key
	lastWasTask := last != "" && last != KeyInstall && last != KeyCheck
	if lastWasTask && order.Task.Key != KeyClose {
		_ = os.RemoveAll(filepath.Join(r.dir, orderFolder(last)))
	}
	var ctx context.Context
	ctx, r.spare = context.WithCancelCause(r.halted)
	r.current, r.done = order, make(chan struct{})
	go r.carryOut(ctx, order.Task, r.done)
	return true
}

func (r *runner) carryOut(ctx context.Context, task executor.Task, done chan<- struct{}) {
	defer close(done)
	dir := filepath.Join(r.dir, orderFolder(task.Key))
	reply := Reply{Done: true, OutputSize: -1}
	err := os.MkdirAll(dir, 0o700)
	switch {
	case err != nil:
	case task.Key == KeyInstall:
		err = r.install(ctx)
	case task.Key == KeyCheck:
		err = r.exec.Check(ctx)
	case task.Key == KeyClose:
		err = r.exec.Close(ctx)
	default:
		reply.Outcome = r.exec.Run(ctx, task)
		if reply.Outcome.HandedIn {
			reply.HandedInSize, _, _ = executor.SizeOf(task.Out) // fetching it reports a fault
		}
		if size, isFolder, err := executor.SizeOf(task.Output); err == nil {
			reply.OutputSize, reply.OutputIsFolder = size, isFolder
		}
	}
	if err != nil {
		reply.Outcome.Failure = err.Error()
	}
	if save(filepath.Join(dir, "outcome.json"), reply) != nil {
		// The disk is full. The failure can be reported once the output has made room.
		_ = os.RemoveAll(task.Output)
		reply.Outcome.Failure = "filled the machine's disk"
		if save(filepath.Join(dir, "outcome.json"), reply) != nil {
			os.Exit(1) // The ferry takes this for a lost worker.
		}
	}
}
