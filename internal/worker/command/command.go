// Package command runs a user's command on this machine, task after task.
//
// A plain command is started once for each task. A resident one, which has connected through
// fedsub.py, stays alive and is handed the following tasks. Either way the command has a process
// group of its own, and nothing in that group outlives it. In a process that has called orphans.Adopt,
// neither does anything else that it has started.
package command

import (
	"context"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/sys"
)

// minExitTime is the least time that a resident process gets for the code after its loop.
const minExitTime = 30 * time.Second

// Setup is all that stays the same from task to task. It also travels to remote machines.
type Setup struct {
	Command spec.Command `json:"command"`
	// Setup is shell lines that run before each start of the command, outside any container.
	Setup   string `json:"setup,omitempty"`
	Workdir string `json:"workdir"`
	// Env is the whole environment. Later entries win.
	Env       []string        `json:"env,omitempty"`
	Container *spec.Container `json:"container,omitempty"`
	// Mounts are fedsub's own paths, which a container must see.
	Mounts []string `json:"mounts,omitempty"`
	// Forward names the variables of the spec's env. Like fedsub's own, they override those of a
	// container's image and get past --cleanenv, which the rest of Env does not.
	Forward []string `json:"forward,omitempty"`
	// Secrets names the variables of Env whose values are masked in Log.
	Secrets []string `json:"secrets,omitempty"`
	// GPUs gives a container the machine's GPU driver.
	GPUs bool `json:"gpus,omitempty"`
	// Log is the file that standard output and error are appended to.
	Log string `json:"log"`
	// Streams, if set, are the command's standard input, output and error, in place of Log.
	Streams []*os.File `json:"-"`
	// Grace is the time between a stop's signal and SIGKILL.
	Grace time.Duration `json:"grace"`
	// Rounds offers the resident protocol.
	Rounds bool `json:"rounds,omitempty"`
}

// Stop is a cause for cancelling the context of Run. Any other cause means SIGTERM.
type Stop struct {
	Signal syscall.Signal // zero: SIGTERM
	// Spare lets a resident process end its task and live on, if it does so by the context's deadline.
	Spare bool
	// Until, if not nil, also ends a spared process, with the Stop that is its own cause. A context
	// can be cancelled only once, so this is how a later, harder stop gets through.
	Until context.Context
}

func (Stop) Error() string { return "the command was told to stop" }

func stopOf(ctx context.Context) (stop Stop) {
	errors.As(context.Cause(ctx), &stop)
	if stop.Signal == 0 {
		stop.Signal = syscall.SIGTERM
	}
	return stop
}

// Meter is told of each start of the command, and of its end.
type Meter interface {
	Started(pid int)
	Ended(*os.ProcessState)
}

// Runner runs tasks one at a time. Only Warn may be called beside its other methods.
type Runner struct {
	// Meter may be set before the first task.
	Meter Meter

	// starting keeps Warn from missing a process that runs but is not on record yet.
	starting sync.Mutex

	setup   Setup
	watch   func(pgid int)
	current atomic.Pointer[process]
	session *session // of current
}

// New returns a Runner that has started nothing yet. If watch is not nil, it gets each process
// group when that begins a task, and 0 when it is gone.
func New(s Setup, watch func(pgid int)) *Runner {
	if watch == nil {
		watch = func(int) {}
	}
	return &Runner{setup: s, watch: watch}
}

// Run runs one task, whose variables are env. Cancelling ctx stops it: see Stop.
func (r *Runner) Run(ctx context.Context, env map[string]string) Outcome {
	for ctx.Err() == nil {
		needsStart := r.current.Load() == nil
		if needsStart {
			err := WaitOutDisk(ctx, func() error { return r.start(env) })
			if err != nil && ctx.Err() != nil {
				break
			}
			if err != nil {
				return Outcome{Failure: "could not start: " + err.Error()}
			}
		}
		p, s := r.current.Load(), r.session
		if !needsStart {
			r.watch(p.pid) // another runner with the same watch may have had a task since
		}
		s.begin(env)
		out := r.await(ctx)
		p.relay.flush()
		out.Versions = s.versions
		leftTaskUndone := out.Failure == "" && s.resident() && !s.finished()
		if !leftTaskUndone {
			return out
		}
		if needsStart {
			out.Failure = "left its fedsub.rounds loop without submitting the task"
			return out
		}
		// A resident process left in good order after an earlier task. A new one takes this task.
	}
	return Outcome{}.stopped()
}

// WaitOutDisk repeats a step toward starting a command for as long as it meets a full disk or a
// stale file handle, which are not the command's failure. It gives up when ctx ends.
func WaitOutDisk(ctx context.Context, step func() error) error {
	for {
		err := step()
		mayPass := sys.Full(err) || errors.Is(err, syscall.ESTALE)
		if !mayPass {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(500 * time.Millisecond):
		}
	}
}

// Warn sends SIGUSR1 to each process of the running command that handles it. The others would die
// of it, and so lose the SIGTERM that follows. Where they cannot be told apart, the whole group gets it.
func (r *Runner) Warn() {
	r.starting.Lock()
	defer r.starting.Unlock()
	p := r.current.Load()
	if p == nil {
		return
	}
	pids, known := warningHandlers(p.pid)
	if !known {
		signalGroup(p.pid, syscall.SIGUSR1)
	}
	for _, pid := range pids {
		_ = syscall.Kill(pid, syscall.SIGUSR1) // it may have ended since
	}
}

// Close tells a resident process that there are no more tasks. It gets Grace, and at least 30
// seconds, to exit by itself. Then, or as soon as ctx is cancelled, it is stopped.
func (r *Runner) Close(ctx context.Context) {
	p := r.current.Load()
	if p == nil {
		return
	}
	r.session.dismiss()
	select {
	case <-p.exited:
	case <-ctx.Done():
	case <-time.After(max(r.setup.Grace, minExitTime)):
	}
	r.end(stopOf(ctx).Signal)
}

func (r *Runner) start(task map[string]string) error {
	r.starting.Lock()
	defer r.starting.Unlock()
	s := newSession()
	if r.setup.Rounds {
		if err := s.listen(); err != nil {
			return err
		}
	}
	p, err := startProcess(r.setup, task, s.address, r.Meter)
	if err != nil {
		s.close()
		return err
	}
	r.session = s
	r.current.Store(p)
	r.watch(p.pid)
	return nil
}

// await returns once the task is done or the process is gone.
func (r *Runner) await(ctx context.Context) Outcome {
	p, s := r.current.Load(), r.session
	cancelled, spared := ctx.Done(), false
	var overdue <-chan time.Time
	for !s.finished() {
		select {
		case e := <-s.events:
			if err := s.handle(e); err != nil {
				out := r.end(syscall.SIGTERM)
				out.Failure = err.Error()
				return out
			}
		case <-p.exited:
			out := r.end(syscall.SIGTERM)
			switch {
			case spared:
				return out.stopped()
			case s.finished(): // its answer was still on its way when it exited
				return Outcome{ExitCode: out.ExitCode}
			}
			return out
		case <-cancelled:
			stop := stopOf(ctx)
			mayLiveOn := stop.Spare && s.resident() && !spared
			if !mayLiveOn {
				return r.end(stop.Signal).stopped()
			}
			cancelled, spared = nil, true
			if deadline, ok := ctx.Deadline(); ok {
				overdue = time.After(time.Until(deadline))
			}
			if stop.Until != nil {
				ctx, cancelled = stop.Until, stop.Until.Done()
			}
		case <-overdue:
			return r.end(stopOf(ctx).Signal).stopped()
		}
	}
	if spared {
		return Outcome{}.stopped()
	}
	return Outcome{}
}

// end ends whatever is left of the current process, and says how it exited.
func (r *Runner) end(sig syscall.Signal) Outcome {
	p := r.current.Load()
	p.end(sig, r.setup.Grace, r.session.pids())
	p.relay.finish()
	r.session.close()
	r.current.Store(nil)
	r.session = nil
	r.watch(0)
	select {
	case <-p.exited:
		return p.outcome
	default:
		return Outcome{Failure: "did not end after SIGKILL (often: a hung filesystem or GPU driver)"}
	}
}
