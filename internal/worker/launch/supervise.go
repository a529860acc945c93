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
)

// maxRestarts bounds how often in a row an agent that dies at once is started again.
const maxRestarts = 10

// Supervise runs an agent for each slot until all have left. argv is the agent's command, to which
// the worker is appended. Cancelling ctx passes SIGTERM on, and kills what is left after grace.
func Supervise(ctx context.Context, argv []string, slots []Slot, grace time.Duration, log logrus.FieldLogger) error {
	var wg sync.WaitGroup
	failures := make([]error, len(slots))
	for i, slot := range slots {
		wg.Go(func() { failures[i] = keepAgentRunning(ctx, argv, slot, grace, log) })
	}
	wg.Wait()
	return errors.Join(failures...)
}

// keepAgentRunning starts a slot's agent again each time that it dies, until it leaves in good order.
func keepAgentRunning(ctx context.Context, argv []string, slot Slot, grace time.Duration, log logrus.FieldLogger) error {
	earlyFailures := 0
	for restarted := false; ; restarted = true {
		start := time.Now()
		err := runAgent(ctx, argv, slot, restarted, grace)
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
		log.WithError(err).Warnf("the agent of %s died, and is started again", slot.ID)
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
// that it starts, and reads from it only to learn that the supervisor has died.
func runAgent(ctx context.Context, argv []string, slot Slot, restarted bool, grace time.Duration) error {
	ours, theirs, err := socketPair()
	if err != nil {
		return err
	}
	defer ours.Close()
	args := slices.Concat(argv[1:], []string{slot.ID.Group, strconv.Itoa(slot.ID.Rank), strconv.FormatBool(restarted)})
	cmd := exec.CommandContext(ctx, argv[0], args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = grace
	if slot.GPUs != nil {
		cmd.Env = append(os.Environ(), gpu.Visible(slot.GPUs)...)
	}
	err = cmd.Start()
	_ = theirs.Close()
	if err != nil {
		return err
	}
	// The stream ends when the agent does, and its last line names the command that it has left, if any.
	group := 0
	for lines := bufio.NewScanner(ours); lines.Scan(); {
		group, _ = strconv.Atoi(lines.Text())
	}
	killGroup(group)
	if err := cmd.Wait(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}
