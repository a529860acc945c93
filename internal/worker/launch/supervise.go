// Package launch is the processes of a job: a supervisor for each task, and under it an agent for
// each worker. Each guards the other, so that no command outlives the agent that answers for it.
package launch

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/gpu"
)

// maxRestarts bounds how often in a row an agent that dies at once is started again.
const maxRestarts = 10

// Slot is a worker that a supervisor starts an agent for.
type Slot struct {
	ID record.WorkerID
	// GPUs are the local cards that it may see. On Slurm they are in the environment already.
	GPUs []string
}

// Slots lists the workers of a job's task, or with a negative task those of all its tasks.
func Slots(r *store.Run, job *record.Job, task int) []Slot {
	var slots []Slot
	index := 0
	for _, part := range job.Parts {
		g := r.Spec.Group(part.Group)
		each := g.Resources.WholeGPUs()
		for i, ranks := range part.Tasks(&r.Spec) {
			cards := part.GPUs
			if len(cards) > 0 && !g.Unbound() {
				cards = cards[i*each : (i+1)*each]
			}
			for _, rank := range ranks {
				if task < 0 || task == index {
					slots = append(slots, Slot{record.WorkerID{Group: part.Group, Rank: rank}, cards})
				}
			}
			index++
		}
	}
	return slots
}

// Supervise runs an agent for each slot until all have left. argv is the agent's command, to which
// the worker is appended. Cancelling ctx passes SIGTERM on, and kills what is left after grace.
func Supervise(ctx context.Context, argv []string, slots []Slot, grace time.Duration, log logrus.FieldLogger) error {
	var wg sync.WaitGroup
	failures := make([]error, len(slots))
	for i, slot := range slots {
		wg.Go(func() {
			for quick, restarted := 0, false; ; restarted = true {
				start := time.Now()
				err := runAgent(ctx, argv, slot, restarted, grace)
				if time.Since(start) > time.Minute {
					quick = 0
				}
				// Being killed says nothing about the agent; failing by itself again and again does.
				var exit *exec.ExitError
				if !errors.As(err, &exit) || exit.ExitCode() >= 0 {
					quick++
				}
				failures[i] = err
				if err == nil || ctx.Err() != nil || quick > maxRestarts {
					return
				}
				log.WithError(err).Warnf("the agent of %s died, and is started again", slot.ID)
				time.Sleep(time.Duration(quick) * 100 * time.Millisecond)
			}
		})
	}
	wg.Wait()
	return errors.Join(failures...)
}

// runAgent gives the agent one end of a socket. It writes there the process group of each command
// that it starts, and reads from it only to learn that the supervisor has died.
func runAgent(ctx context.Context, argv []string, slot Slot, restarted bool, grace time.Duration) error {
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return err
	}
	_ = syscall.SetNonblock(fds[0], true) // so that reading it takes no thread
	ours, theirs := os.NewFile(uintptr(fds[0]), "agent"), os.NewFile(uintptr(fds[1]), "supervisor")
	defer ours.Close()
	cmd := exec.CommandContext(ctx, argv[0], append(argv[1:len(argv):len(argv)], slot.ID.Group, strconv.Itoa(slot.ID.Rank), strconv.FormatBool(restarted))...)
	cmd.Stdout, cmd.Stderr, cmd.ExtraFiles = os.Stdout, os.Stderr, []*os.File{theirs}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, grace
	if slot.GPUs != nil {
		cmd.Env = append(os.Environ(), gpu.Visible(slot.GPUs)...)
	}
	err = cmd.Start()
	_ = theirs.Close()
	if err != nil {
		return err
	}
	group := 0
	for lines := bufio.NewScanner(ours); lines.Scan(); {
		group, _ = strconv.Atoi(lines.Text())
	}
	kill(group)
	if err := cmd.Wait(); !errors.Is(err, context.Canceled) {
		return err
	}
	return nil
}

func kill(group int) {
	if group > 1 {
		_ = syscall.Kill(-group, syscall.SIGKILL)
	}
}

// Guard is the agent's side of runAgent. It returns the function to tell of process groups. If the
// supervisor dies, ticks take the job for gone, so the agent kills its command and dies too.
func Guard() (watch func(pgid int)) {
	const fd = 3
	syscall.CloseOnExec(fd)
	supervisor := os.NewFile(fd, "supervisor")
	var group atomic.Int64
	go func() {
		_, _ = io.Copy(io.Discard, supervisor)
		kill(int(group.Load()))
		os.Exit(1)
	}()
	return func(pgid int) {
		group.Store(int64(pgid))
		_, _ = fmt.Fprintln(supervisor, pgid)
	}
}
