package agent

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/worker/executor"
)

// freezeHeartbeat makes the next read of a worker's record take that long. While a command is being
// prepared, that read is the heartbeat's.
func (b *bench) freezeHeartbeat(d time.Duration) {
	var frozen atomic.Bool
	b.disk.before(func(_, path string) error {
		if strings.Contains(path, "/workers/") && frozen.CompareAndSwap(false, true) {
			time.Sleep(d)
		}
		return nil
	})
}

func TestAnAgentThatWasFrozenStartsItsCommandOnlyIfItIsStillTheOwner(t *testing.T) {
	for _, c := range []struct {
		name                string
		inExecutor, givenUp bool
		want                string
	}{
		{name: "in the GPU check", want: "done"},
		{name: "in the GPU check, and given up on", givenUp: true, want: "lost: no heartbeat"},
		{name: "in the executor", inExecutor: true, want: "done"},
		{name: "in the executor, and given up on", inExecutor: true, givenUp: true, want: "lost: no heartbeat"},
	} {
		onBench(t, c.name, batchSpec, func(b *bench) {
			// The heartbeat wakes a moment later than the rest of the agent.
			freeze := func() error {
				b.freezeHeartbeat(10 * time.Minute)
				time.Sleep(10 * time.Minute)
				if c.givenUp {
					b.giveUpOn(rank(0))
				}
				return nil
			}
			started := false
			m := &fakeMachine{command: func(ctx context.Context, task executor.Task) executor.Outcome {
				if c.inExecutor {
					_ = freeze()
					task.ConfirmOwner()
				}
				if ctx.Err() != nil {
					return stopped
				}
				started = true
				return exited(0)
			}}
			if !c.inExecutor {
				m.check = freeze
			}
			b.work(m)
			equal(b.t, "the command has started", !c.givenUp, started)
			b.expectAttempts(rank(0), c.want)
		})
	}
}
