package agent

import (
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
)

func TestAFinishedWorkerTicksUnlessAnotherIsKnownToBeLive(t *testing.T) {
	for _, c := range []struct {
		name       string
		other      record.Cause
		unreadable bool
		ticks      int32
	}{
		{name: "the other is live"},
		{name: "the other has ended", other: record.Done, ticks: 1},
		{name: "the other has ended, and cannot be read", other: record.Done, unreadable: true, ticks: 1},
	} {
		onBench(t, c.name, "{command: x, count: 2}", func(b *bench) {
			b.changeWorker(rank(1), func(w *record.Worker) { w.Attempts = []*record.Attempt{{N: 1, Job: 1, Cause: c.other}} })
			if c.unreadable {
				b.disk.fail("", "main.1", syscall.EIO)
			}
			b.work(&fakeMachine{command: inTurn(exited(0))})
			equal(b.t, "ticks", c.ticks, b.ticks.Load())
		})
	}
}

func TestASignalledAgentAsksWhyUntilItKnows(t *testing.T) {
	for _, c := range []struct {
		name           string
		afterFirstTick func(*bench)
		eagerTicks     int
	}{
		{"the first tick finds out", func(b *bench) {
			b.changeWorker(rank(0), func(w *record.Worker) { w.Last().Cause = record.Preempted })
		}, 1},
		{"it does not", func(*bench) {}, 2},
		{"the answer cannot be read", func(b *bench) {
			b.disk.fail("", "/workers/", syscall.EIO)
		}, 2},
	} {
		onBench(t, c.name, "{backend: slurm, command: x}", func(b *bench) {
			eagerTicks := 0
			b.onTick = func(eager bool) error {
				if eager {
					eagerTicks++
					c.afterFirstTick(b)
				}
				return nil
			}
			w := b.start(b.agent(rank(0), &fakeMachine{command: neverEnds}))
			w.cancel(ErrSignalled)
			w.wait()
			equal(b.t, "eager ticks", c.eagerTicks, eagerTicks)
		})
	}
}
