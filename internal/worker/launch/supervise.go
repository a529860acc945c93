// Package launch is the processes of a job: a supervisor for each task, and under it an agent for
// each worker. Each guards the other, so that no command outlives the agent that answers for it.
package launch

import (
	"bufio"
	"context"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/worker/gpu"
	"github.com/fedsub/fedsub/templates"
)

// maxRestarts bounds how often in a row an agent that dies at once is started again.
const maxRestarts = 10

// ExitWorkFailed is the exit code of an agent that has left in good order after a worker of its own failed.
const ExitWorkFailed = 3

// ErrWorkFailed means that some agent exited with ExitWorkFailed. That agent has logged why.
var ErrWorkFailed = errors.New("a worker of this job failed")

// Supervisor runs the agents of a task.
type Supervisor struct {
	// Argv is the agents' command, to which the worker is appended.
	Argv []string
	// Grace is how long an agent may take to leave after SIGTERM.
	Grace time.Duration
	Log   logrus.FieldLogger
	// Signals is set in the job of a script: see CatchSignals.
	Signals <-chan os.Signal
	// ScriptKilled is set with it, and is called if a signal kills the script.
	ScriptKilled func()

	// streams are the standard streams of a script's job.
	streams []*os.File
}

// Run runs an agent for each assignment until all have left. Cancelling ctx passes SIGTERM on.
func (s Supervisor) Run(ctx context.Context, assignments []Assignment) error {
	if s.Signals != nil {
		s.streams = scriptStreams(templates.ScriptInput)
	}
	var wg sync.WaitGroup
	failures := make([]error, len(assignments))
	for i, assignment := range assignments {
		wg.Go(func() { failures[i] = s.keepAgentRunning(ctx, assignment) })
	}
	wg.Wait()
	return errors.Join(failures...)
}

// keepAgentRunning starts an agent again each time that it dies, until it leaves in good order.
func (s Supervisor) keepAgentRunning(ctx context.Context, assignment Assignment) error {
	earlyFailures := 0
	for restarted := false; ; restarted = true {
		start := time.Now()
		err := s.runAgent(ctx, assignment, restarted)
		if exit, exited := errors.AsType[*exec.ExitError](err); exited && exit.ExitCode() == ExitWorkFailed {
			return ErrWorkFailed
		}
		if err == nil || ctx.Err() != nil {
			return err
		}
		if time.Since(start) > time.Minute {
			earlyFailures = 0
		}
		// Being killed says nothing about the agent, but failing by itself again and again does.
		if !wasKilled(err) {
			earlyFailures++
		}
		if earlyFailures > maxRestarts {
			return err
		}
		s.Log.WithError(err).Warnf("the agent of %s died, and is started again", assignment.ID)
		time.Sleep(time.Duration(earlyFailures) * 100 * time.Millisecond)
	}
}

func wasKilled(err error) bool {
	var exit *exec.ExitError
	return errors.As(err, &exit) && exit.ExitCode() < 0
}

// socketPair returns two ends that no child inherits unless it is given one.
func socketPair() (ours, theirs *os.File, err error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	syscall.CloseOnExec(fds[0])
	syscall.CloseOnExec(fds[1])
	_ = syscall.SetNonblock(fds[0], true) // so that reading it takes no thread
	return os.NewFile(uintptr(fds[0]), "agent"), os.NewFile(uintptr(fds[1]), "supervisor"), nil
}

// runAgent gives the agent one end of a socket. It writes there the process group of each command
// that it starts, and reads from it a script's signals, and that the supervisor has died.
func (s Supervisor) runAgent(ctx context.Context, assignment Assignment, restarted bool) error {
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer ours.Close()
	args := slices.Concat(s.Argv[1:], []string{assignment.ID.Group, strconv.Itoa(assignment.ID.Rank), strconv.FormatBool(restarted)})
	cmd := exec.CommandContext(ctx, s.Argv[0], args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.ExtraFiles = append([]*os.File{theirs}, s.streams...)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = s.Grace
	if assignment.GPUs != nil {
		cmd.Env = append(os.Environ(), gpu.Visible(assignment.GPUs)...)
	}
	err = cmd.Start()
	_ = theirs.Close()
	if err != nil {
		return err
	}
	passing, stopPassing := context.WithCancel(ctx)
	defer stopPassing()
	go passSignalsOn(passing, s.Signals, ours)
	// The stream ends when the agent does, and its last line names the command that it has left, if any.
	group := 0
	for lines := bufio.NewScanner(ours); lines.Scan(); {
		if lines.Text() == killedLine {
			s.ScriptKilled()
			continue
		}
		group, _ = strconv.Atoi(lines.Text())
	}
	killGroup(group)
	if err := cmd.Wait(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}
