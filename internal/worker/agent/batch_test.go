package agent

import (
	"context"
	"errors"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

func TestHowABatchWorkerEnds(t *testing.T) {
	const failed = "failed: the command exited with code 3"
	for _, c := range []struct {
		name    string
		machine *fakeMachine
		want    []string
	}{
		{"it succeeds", &fakeMachine{command: inTurn(exited(0))}, []string{"done"}},
		{"a retry succeeds", &fakeMachine{command: inTurn(exited(3), exited(0))}, []string{failed, "done"}},
		{"its retries run out", &fakeMachine{command: inTurn(exited(3), exited(3))}, []string{failed, failed}},
		{"the GPU is bad", &fakeMachine{check: func() error { return errors.New("hung") }}, []string{"unfit: node failed the GPU check: hung"}},
		{"the machine reboots", &fakeMachine{remote: true, command: inTurn(executor.Outcome{Err: executor.ErrLost})}, []string{"lost: the machine lost"}},
		{
			"its outputs are too large, which no retry mends",
			&fakeMachine{remote: true, command: inTurn(exited(0)), closeErr: errors.New("too large")},
			[]string{"failed: its outputs could not be fetched: too large"},
		},
	} {
		onBench(t, c.name, batchSpec, func(b *bench) {
			b.work(c.machine)
			b.expectAttempts(rank(0), c.want...)
			equal(b.t, "the run's phase", record.Running, b.state().Phase)
			equal(b.t, "ticks on leaving", 1, b.ticks.Load())
			equal(b.t, "scratch folders", 0, b.scratchFolders())
		})
	}
}

func TestWhatStopsARunningCommand(t *testing.T) {
	cancelGroup := func(s *record.State) {
		s.Groups["main"] = &record.Group{Outcome: record.Aborted, Reason: "cancelled", Signal: int(syscall.SIGINT)}
	}
	takeUp := func(w *record.Worker) { w.Last().Token = "another" }
	for _, c := range []struct {
		name   string
		remote bool
		event  func(*bench, *working)
		want   string
		stop   error
	}{
		{"SIGTERM", false, func(_ *bench, w *working) { w.cancel(ErrSignalled) }, "signalled", command.Stop{}},
		{"a cancel", false, func(b *bench, _ *working) { b.changeState(cancelGroup) }, "stopped: cancelled", command.Stop{Signal: syscall.SIGINT}},
		{"a tick gives up on it", false, func(b *bench, _ *working) { b.giveUpOn(rank(0)) }, "lost: no heartbeat", command.Stop{}},
		{"its ferry leaves", true, func(_ *bench, w *working) { w.cancel(executor.ErrDetached) }, "live", executor.ErrDetached},
		{"its ferry is replaced", true, func(b *bench, _ *working) { b.changeWorker(rank(0), takeUp) }, "live", executor.ErrDetached},
		{
			"its ferry leaves a job that is gone", true,
			func(b *bench, w *working) {
				b.changeState(func(s *record.State) { s.Drop(1) })
				w.cancel(executor.ErrDetached)
			},
			"lost: its job was taken for gone", executor.ErrDetached,
		},
		{
			"the filesystem fails for good", false,
			func(b *bench, w *working) {
				b.disk.fail("", "", syscall.EIO)
				w.wait()
				b.disk.mend()
			},
			"live", command.Stop{Signal: syscall.SIGKILL},
		},
	} {
		onBench(t, c.name, batchSpec, func(b *bench) {
			m := &fakeMachine{command: neverEnds, remote: c.remote}
			w := b.start(b.agent(rank(0), m))
			c.event(b, w)
			w.wait()
			b.expectAttempts(rank(0), c.want)
			if !errors.Is(m.stoppedBy, c.stop) {
				b.t.Errorf("the command was stopped by %#v", m.stoppedBy)
			}
			if errors.Is(c.stop, executor.ErrDetached) && c.want == "live" {
				equal(b.t, "scratch folders left for the next ferry", 1, b.scratchFolders())
			}
		})
	}
}

func TestAnAttemptThatWasLeftLive(t *testing.T) {
	for _, c := range []struct {
		name              string
		restarted, remote bool
		stop              string
		want              []string
		tasks             int
	}{
		{name: "is left alone by a duplicate job", want: []string{"live"}},
		{name: "is replaced after its agent was killed", restarted: true, want: []string{"lost: its agent was killed", "done"}, tasks: 1},
		{name: "is taken up by the next ferry", remote: true, want: []string{"done"}, tasks: 1},
		{name: "is ended by a ferry that comes too late", remote: true, stop: "idle", want: []string{"stopped: idle"}},
	} {
		onBench(t, c.name, batchSpec, func(b *bench) {
			b.changeWorker(rank(0), func(w *record.Worker) { w.Attempts = []*record.Attempt{{N: 1, Job: 1, Token: "earlier"}} })
			b.changeState(func(s *record.State) { s.Job(1).Stop = c.stop })
			m := &fakeMachine{command: inTurn(exited(0)), remote: c.remote}
			a := b.agent(rank(0), m)
			a.Restarted = c.restarted
			b.start(a).wait()
			b.expectAttempts(rank(0), c.want...)
			equal(b.t, "tasks", c.tasks, m.tasksRun())
		})
	}
}

func TestWhatAnAgentWaitsForBeforeItStarts(t *testing.T) {
	for _, c := range []struct {
		name          string
		hold, release func(*bench)
	}{
		{
			"its job's id",
			func(b *bench) { b.changeState(func(s *record.State) { s.Job(1).ID = "" }) },
			func(b *bench) { b.changeState(func(s *record.State) { s.Job(1).ID = "41" }) },
		},
		{
			"the end of the job before",
			func(b *bench) {
				b.changeState(func(s *record.State) { s.Job(1).After, s.Jobs = 7, append(s.Jobs, &record.Job{N: 7}) })
			},
			func(b *bench) { b.changeState(func(s *record.State) { s.Drop(7) }) },
		},
		{
			"the reason for a signal",
			func(b *bench) {
				b.changeWorker(rank(0), func(w *record.Worker) { w.Attempts = []*record.Attempt{{N: 1, Cause: record.Signalled}} })
			},
			func(b *bench) { b.changeWorker(rank(0), func(w *record.Worker) { w.Last().Cause = record.Preempted }) },
		},
		{"room on the disk", func(b *bench) { b.disk.fail("create", "", syscall.ENOSPC) }, func(b *bench) { b.disk.mend() }},
	} {
		onBench(t, c.name, batchSpec, func(b *bench) {
			c.hold(b)
			m := &fakeMachine{command: inTurn(exited(0))}
			w := b.start(b.agent(rank(0), m))
			time.Sleep(time.Minute)
			equal(b.t, "tasks while it waits", 0, m.tasksRun())
			c.release(b)
			w.wait()
			equal(b.t, "its end", record.Done, b.worker(rank(0)).Last().Cause)
		})
	}
}

func TestHeartbeats(t *testing.T) {
	onBench(t, "stop while the machine is cut off", batchSpec, func(b *bench) {
		m := &fakeMachine{command: sleeps(10 * time.Minute), remote: true}
		w := b.start(b.agent(rank(0), m))
		time.Sleep(65 * time.Second)
		equal(b.t, "the heartbeat's age", 5*time.Second, time.Since(b.worker(rank(0)).Last().Beat))
		m.cutOff.Store(true)
		time.Sleep(time.Minute)
		equal(b.t, "the heartbeat's age", 65*time.Second, time.Since(b.worker(rank(0)).Last().Beat))
		w.wait()
	})
	onBench(t, "bring one tick each for all workers", "{command: x, count: 3}", func(b *bench) {
		var all []*working
		for n := range 3 {
			all = append(all, b.start(b.agent(rank(n), &fakeMachine{command: sleeps(3 * time.Minute)})))
			time.Sleep(time.Second)
		}
		time.Sleep(2 * time.Minute)
		equal(b.t, "ticks in four beats", 4, b.ticks.Load())
		for _, w := range all {
			w.wait()
		}
	})
}

func TestACommandIsWarnedAndThenStoppedAtItsLimit(t *testing.T) {
	onBench(t, "checkpoint", "{command: x, time: 4m, checkpoint: true}", func(b *bench) {
		start, m := time.Now(), &fakeMachine{command: neverEnds}
		b.work(m)
		b.expectAttempts(rank(0), "limit: Slurm job 41 reached its time limit of 4m0s")
		equal(b.t, "the warning", 3*time.Minute, m.warnedAt.Sub(start))
		equal(b.t, "the end", 4*time.Minute, b.worker(rank(0)).Last().End.Sub(start))
	})
	onBench(t, "exit 0 after the warning", "{command: x, time: 4m, checkpoint: true}", func(b *bench) {
		b.work(&fakeMachine{command: sleeps(3*time.Minute + time.Second)})
		b.expectAttempts(rank(0), "limit: its job reached its time limit")
	})
}

func TestAFullDisk(t *testing.T) {
	for name, c := range map[string]struct {
		code int
		want string
	}{
		"does not lose a success":    {0, "done"},
		"is not the command's fault": {1, "lost: the command exited with code 1, with no room"},
	} {
		onBench(t, name, batchSpec, func(b *bench) {
			w := b.start(b.agent(rank(0), &fakeMachine{command: func(context.Context, executor.Task) executor.Outcome {
				b.disk.fail("create", "", syscall.ENOSPC)
				return exited(c.code)
			}}))
			time.Sleep(10 * time.Minute)
			b.disk.mend()
			w.wait()
			b.expectAttempts(rank(0), c.want)
		})
	}
}

func TestAGangStartsTogetherAndIsNotRetriedInPlace(t *testing.T) {
	onBench(t, "of two", "{command: x, count: 2, gang: all, retries: 3}", func(b *bench) {
		b.changeState(func(s *record.State) { s.Job(1).Backend = spec.Local })
		var peers []byte
		first := &fakeMachine{command: func(_ context.Context, task executor.Task) executor.Outcome {
			peers, _ = os.ReadFile(task.Env["FEDSUB_PEERS"])
			return exited(1)
		}}
		w := b.start(b.agent(rank(0), first))
		time.Sleep(time.Minute)
		equal(b.t, "tasks before the second member", 0, first.tasksRun())
		second := &fakeMachine{command: inTurn(exited(0))}
		b.start(b.agent(rank(1), second)).wait()
		w.wait()
		equal(b.t, "the peers", `[{"group":"main","rank":0,"host":"node"},{"group":"main","rank":1,"host":"node"}]`, string(peers))
		equal(b.t, "the port", "1234", second.tasks[0].Env["MASTER_PORT"])
		b.expectAttempts(rank(0), "failed")
	})
}

func TestAFerryThatWasReplacedUnawaresLeavesTheScratchFolder(t *testing.T) {
	onBench(t, "as its command ends", batchSpec, func(b *bench) {
		b.work(&fakeMachine{remote: true, command: func(context.Context, executor.Task) executor.Outcome {
			b.changeWorker(rank(0), func(w *record.Worker) { w.Last().Token = "another" })
			return exited(0)
		}})
		b.expectAttempts(rank(0), "live")
		equal(b.t, "scratch folders", 1, b.scratchFolders())
	})
}
