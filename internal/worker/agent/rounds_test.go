package agent

import (
	"context"
	"fmt"
	"math"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

const loneTrainerSpec = "{command: x, retries: 0, federate: {rounds: 1}}"

// trains is a command whose first model is 0. Client c adds 4c+4 to the model, with 2c+1 samples.
func (b *bench) trains(_ context.Context, task executor.Task) executor.Outcome {
	if task.Init {
		writeModel(b.t, task.Output, 0)
		return exited(0)
	}
	client, _ := strconv.Atoi(task.Env["FEDSUB_CLIENT"])
	writeModel(b.t, task.Output, readModel(b.t, task.Params)+float64(4*client+4))
	writeFile(b.t, task.Result, fmt.Sprintf(`{"samples": %d}`, 2*client+1))
	return exited(0)
}

// trainsAnd is trains, after which every task but the first model's goes on with more.
func (b *bench) trainsAnd(more fakeCommand) *fakeMachine {
	return &fakeMachine{command: func(ctx context.Context, task executor.Task) executor.Outcome {
		outcome := b.trains(ctx, task)
		if task.Init {
			return outcome
		}
		return more(ctx, task)
	}}
}

func (b *bench) newestModel() float64 {
	return readModel(b.t, b.run.Models(b.state().Rounds.Newest().File))
}

func TestWorkersTrainEveryRound(t *testing.T) {
	for name, c := range map[string]struct {
		spec   string
		remote bool
	}{
		"a rank for each client":   {federatedSpec, false},
		"on remote machines":       {federatedSpec, true},
		"one rank for two clients": {"{command: x, federate: {rounds: 2, clients: 2}}", false},
	} {
		onBench(t, name, c.spec, func(b *bench) {
			var all []*working
			for _, id := range b.run.Workers() {
				all = append(all, b.start(b.agent(id, &fakeMachine{command: b.trains, remote: c.remote})))
			}
			for n, w := range all {
				w.wait()
				b.expectAttempts(rank(n), "done")
				equal(b.t, "progress", true, b.worker(rank(n)).Last().Progress)
			}
			equal(b.t, "the model after two rounds of (4*1 + 8*3) / 4", 14, b.newestModel())
			equal(b.t, "scratch folders", 0, b.scratchFolders())
		})
	}
}

func TestOtherRanksLeaveTheFirstModelToRankZeroForAWhile(t *testing.T) {
	onBench(t, "rank 1 alone", federatedSpec, func(b *bench) {
		m := &fakeMachine{command: b.trains}
		w := b.start(b.agent(rank(1), m))
		time.Sleep(firstModelWait)
		equal(b.t, "tasks at first", 0, m.tasksRun())
		time.Sleep(firstModelWait)
		equal(b.t, "the open round", 1, b.state().Rounds.Open())
		b.changeState(func(s *record.State) { s.Job(1).Drain = true })
		w.wait()
		b.expectAttempts(rank(1), "moved")
	})
}

func TestABadUpdateFailsItsWorker(t *testing.T) {
	const bad = "failed: the command gave a bad update in round 1: "
	for _, c := range []struct {
		name  string
		spoil func(*testing.T, executor.Task)
		want  string
	}{
		{"no model", func(_ *testing.T, task executor.Task) { _ = os.Remove(task.Output) }, bad + "it wrote no model to $FEDSUB_OUTPUT"},
		{"NaN", func(t *testing.T, task executor.Task) { writeModel(t, task.Output, math.NaN()) }, bad},
		{"no JSON", func(t *testing.T, task executor.Task) { writeFile(t, task.Result, "samples=3") }, bad + "$FEDSUB_RESULT"},
		{
			"a folder for a result",
			func(_ *testing.T, task executor.Task) { _, _ = os.Remove(task.Result), os.Mkdir(task.Result, 0o700) },
			bad + "$FEDSUB_RESULT cannot be read: is a directory",
		},
	} {
		onBench(t, c.name, loneTrainerSpec, func(b *bench) {
			b.work(b.trainsAnd(func(_ context.Context, task executor.Task) executor.Outcome {
				c.spoil(b.t, task)
				return exited(0)
			}))
			b.expectAttempts(rank(0), c.want)
			equal(b.t, "the model", 0, b.newestModel())
		})
	}
}

func TestAMisspeltKeyIsReported(t *testing.T) {
	onBench(t, "sample", loneTrainerSpec, func(b *bench) {
		b.work(b.trainsAnd(func(_ context.Context, task executor.Task) executor.Outcome {
			writeFile(b.t, task.Result, `{"sample": 3}`)
			return exited(0)
		}))
		if trouble := b.state().Troubles["results"]; !strings.Contains(trouble, `main.0 wrote the key "sample"`) {
			b.t.Errorf("the trouble is %q", trouble)
		}
	})
}

func TestAWorkerThatWasGivenUpOnDeliversNothing(t *testing.T) {
	onBench(t, "in mid-task", loneTrainerSpec, func(b *bench) {
		b.work(b.trainsAnd(func(context.Context, executor.Task) executor.Outcome {
			b.giveUpOn(rank(0))
			return exited(0)
		}))
		b.expectAttempts(rank(0), "lost: no heartbeat")
		equal(b.t, "the model", 0, b.newestModel())
	})
}

func TestAStragglerIsStoppedWhenTheLastRoundCloses(t *testing.T) {
	onBench(t, "quorum 1", "{command: x, count: 2, federate: {rounds: 1, quorum: 1, grace: 5s}}", func(b *bench) {
		straggler := b.start(b.agent(rank(1), b.trainsAnd(neverEnds)))
		b.work(&fakeMachine{command: b.trains})
		straggler.wait()
		b.expectAttempts(rank(1), "done: the last round closed without it")
		equal(b.t, "the model", 4, b.newestModel())
	})
}

func TestTrainingGoesOnAfterAFullDisk(t *testing.T) {
	for name, code := range map[string]int{"that failed the command": 1, "that held up the delivery": 0} {
		onBench(t, name, loneTrainerSpec, func(b *bench) {
			filled := false
			w := b.start(b.agent(rank(0), b.trainsAnd(func(context.Context, executor.Task) executor.Outcome {
				if filled {
					return exited(0)
				}
				filled = true
				b.disk.fail("create", "/data/", syscall.ENOSPC)
				return exited(code)
			})))
			time.Sleep(5 * time.Minute)
			b.disk.mend()
			w.wait()
			b.expectAttempts(rank(0), "done")
			equal(b.t, "the model", 4, b.newestModel())
			equal(b.t, "troubles left", 0, len(b.state().Troubles))
		})
	}
}

func TestTheEvaluator(t *testing.T) {
	evaluator := record.WorkerID{Group: spec.EvaluateGroup}
	for _, c := range []struct {
		name, result, want string
		scores             map[string]float64
	}{
		{"scores each model", `{"metrics": {"value": MODEL}}`, "done", map[string]float64{"value": 8}},
		{"needs metrics", `{}`, "failed: the command wrote no metrics", nil},
		{"needs JSON", `value=MODEL`, "failed: the command wrote a bad $FEDSUB_RESULT", nil},
	} {
		onBench(t, c.name, "{command: x, retries: 0, federate: {rounds: 2, evaluate: {command: y}}}", func(b *bench) {
			b.work(&fakeMachine{command: b.trains})
			b.start(b.agent(evaluator, &fakeMachine{command: func(_ context.Context, task executor.Task) executor.Outcome {
				writeFile(b.t, task.Result, strings.ReplaceAll(c.result, "MODEL", fmt.Sprint(readModel(b.t, task.Params))))
				return exited(0)
			}})).wait()
			b.expectAttempts(evaluator, c.want)
			equal(b.t, "the last model's scores", c.scores, b.state().Rounds.Newest().Scores)
		})
	}
}
