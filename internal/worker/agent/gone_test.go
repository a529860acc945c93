package agent

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

func TestEveryWaitEndsOnceTheRunIsDeleted(t *testing.T) {
	const gangSpec = "{command: x, count: 2, gang: all}"
	nothing := func(*bench) {}
	exitsLater := func(code int) fakeCommand {
		return func(context.Context, executor.Task) executor.Outcome {
			time.Sleep(10 * time.Second)
			return exited(code)
		}
	}
	for _, c := range []struct {
		name, spec string
		prepare    func(*bench)
		command    fakeCommand
	}{
		{"for a command", batchSpec, nothing, neverEnds},
		{"to record a success", batchSpec, nothing, exitsLater(0)},
		{"to record a failure", batchSpec, nothing, exitsLater(1)},
		{"for the gang", gangSpec, nothing, nil},
		{"for the first model", federatedSpec, nothing, neverEnds},
		{"for room to start", batchSpec, func(b *bench) { b.disk.fail("create", "", syscall.ENOSPC) }, nil},
		{"for the job before", batchSpec, func(b *bench) {
			b.changeState(func(s *record.State) { s.Job(1).After, s.Jobs = 7, append(s.Jobs, &record.Job{N: 7}) })
		}, nil},
		{"for the rank", batchSpec, func(b *bench) {
			b.changeWorker(rank(0), func(w *record.Worker) { w.Attempts = []*record.Attempt{{N: 1, Cause: record.Signalled}} })
		}, nil},
	} {
		for place, remote := range map[string]bool{"here": false, "in a ferry": true} {
			onBench(t, c.name+" "+place, c.spec, func(b *bench) {
				c.prepare(b)
				m := &fakeMachine{command: c.command, remote: remote}
				w := b.start(b.agent(rank(0), m))
				must(b.t, os.RemoveAll(b.run.Home.Dir))
				time.Sleep(b.run.Config.HeartbeatTimeout.D() + 2*b.run.Config.Beat())
				if !w.hasLeft() {
					b.t.Fatal("the agent still waits")
				}
				if errors.Is(m.stoppedBy, executor.ErrDetached) {
					b.t.Error("the command was left running")
				}
			})
		}
	}
}

func TestAnAgentDoesNotBringADeletedRunsFoldersBack(t *testing.T) {
	onBench(t, "for its scratch folder", batchSpec, func(b *bench) {
		a := b.agent(rank(0), &fakeMachine{command: neverEnds})
		b.disk.before(func(op, path string) error {
			if op == "list" && path == b.run.Path("state") && a.hasAttempt() {
				_ = os.RemoveAll(b.run.Home.Dir)
				b.disk.mend()
			}
			return nil
		})
		b.start(a).wait()
		if _, err := os.Stat(b.run.Home.Dir); !errors.Is(err, fs.ErrNotExist) {
			b.t.Errorf("the home is back: %v", err)
		}
	})
}

func (a *Agent) hasAttempt() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.attempt != nil
}

func TestASuccessIsRecordedAfterAnOutage(t *testing.T) {
	for _, c := range []struct {
		err    syscall.Errno
		length time.Duration
	}{
		{syscall.EIO, 30 * time.Minute},
		{syscall.ESTALE, 30 * time.Minute},
		{syscall.ENOENT, 170 * time.Second},
	} {
		onBench(t, c.err.Error(), batchSpec, func(b *bench) {
			w := b.start(b.agent(rank(0), &fakeMachine{command: sleeps(time.Second)}))
			b.disk.fail("", "", c.err)
			time.Sleep(c.length)
			b.disk.mend()
			w.wait()
			b.expectAttempts(rank(0), "done")
		})
	}
}
