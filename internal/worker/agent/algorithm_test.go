package agent

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// doubles is a strategy's program that doubles the model, and counts its steps in its state.
func (b *bench) doubles(_ context.Context, task executor.Task) executor.Outcome {
	steps := filepath.Join(task.Env["FEDSUB_STATE"], "steps")
	before, _ := os.ReadFile(steps)
	writeFile(b.t, steps, string(before)+"x")
	writeModel(b.t, task.Output, 2*readModel(b.t, task.Params)+1)
	writeFile(b.t, task.Result, fmt.Sprintf(`{"config": {"steps": %d}}`, len(before)+1))
	return exited(0)
}

func (b *bench) agentWithStrategy(n int, m, strategy *fakeMachine) *Agent {
	a := b.agent(rank(n), m)
	a.OpenStrategy = func(*record.Attempt) (executor.Executor, error) { return strategy, nil }
	return a
}

const ownStrategySpec = "{command: x, count: 2, retries: 1, federate: {rounds: 3, strategy: {command: y}}}"

func TestOneAgentKeepsTheStrategy(t *testing.T) {
	for name, remoteRank := range map[string]int{"whichever is last": -1, "and a ferry leaves it to the cluster": 1} {
		onBench(t, name, ownStrategySpec, func(b *bench) {
			var all []*working
			var configs []string
			strategies := []*fakeMachine{{command: b.doubles}, {command: b.doubles}}
			for n, strategy := range strategies {
				m := b.trainsAnd(func(_ context.Context, task executor.Task) executor.Outcome {
					isLast := (task.Env["FEDSUB_ROUND"] == "1") == (n == 1)
					if isLast {
						time.Sleep(time.Second)
					}
					if config, err := os.ReadFile(filepath.Join(task.In, "config.json")); n == 0 && err == nil {
						configs = append(configs, string(config))
					}
					return exited(0)
				})
				m.remote = n == remoteRank
				all = append(all, b.start(b.agentWithStrategy(n, m, strategy)))
			}
			for _, w := range all {
				w.wait()
			}
			want := []int{0, 3}
			if remoteRank == 1 {
				want = []int{3, 0}
			}
			equal(b.t, "the steps of each agent", want, []int{len(strategies[0].tasks), len(strategies[1].tasks)})
			equal(b.t, "the configs", []string{`{"steps":1}`, `{"steps":2}`}, configs)
			equal(b.t, "the model", 7, b.newestModel())
		})
	}
}

func TestAFailingStrategySpendsItsRetriesAndNoUpdate(t *testing.T) {
	onBench(t, "twice", strings.Replace(ownStrategySpec, "count: 2", "count: 1", 1), func(b *bench) {
		m, strategy := &fakeMachine{command: b.trains}, &fakeMachine{command: func(context.Context, executor.Task) executor.Outcome { return exited(3) }}
		b.start(b.agentWithStrategy(0, m, strategy)).wait()
		equal(b.t, "the phase", record.Errored, b.state().Phase)
		equal(b.t, "the tasks and the steps", []int{2, 2}, []int{len(m.tasks), len(strategy.tasks)})
	})
}

func TestAsyncGoesOnWithoutASlowWorkerAndCountsItsTime(t *testing.T) {
	onBench(t, "ten times slower", "{command: x, count: 2, federate: {rounds: 25, async: {buffer: 1, max_staleness: 2}}}", func(b *bench) {
		var all []*working
		for n := range 2 {
			all = append(all, b.start(b.agent(rank(n), b.trainsAnd(func(context.Context, executor.Task) executor.Outcome {
				time.Sleep(time.Duration(1+9*n)*time.Minute + time.Duration(n)*time.Second)
				return exited(0)
			}))))
		}
		for _, w := range all {
			w.wait()
		}
		rounds := b.state().Rounds
		equal(b.t, "what was taken", map[int]record.Taken{0: {UpTo: 25}, 1: {UpTo: 2, Dropped: 2, InARow: 2}}, rounds.Taken)
		equal(b.t, "the model", 100, b.newestModel())
		equal(b.t, "the seconds that it was trained", 25*60, rounds.Newest().Trained)
	})
}

func TestAPaceIsShortenedByTheLastUpload(t *testing.T) {
	onBench(t, "and never to nothing", "{command: x, federate: {rounds: 3, pace: 100s}}", func(b *bench) {
		upload := 20 * time.Second
		m := b.trainsAnd(func(context.Context, executor.Task) executor.Outcome {
			outcome := exited(0)
			outcome.Transfer.Up.Time, upload = upload, 10*upload
			return outcome
		})
		b.work(m)
		equal(b.t, "the paces", []float64{100, 80, 10}, []float64{m.tasks[1].Pace.Seconds(), m.tasks[2].Pace.Seconds(), m.tasks[3].Pace.Seconds()})
	})
}

func TestClientsScoreEachModelWithTheStateThatGoesWithIt(t *testing.T) {
	onBench(t, "before they train on", "{command: x, federate: {rounds: 2, clients: 2, evaluate: {clients: all}}}", func(b *bench) {
		var seen []string
		b.work(&fakeMachine{command: func(ctx context.Context, task executor.Task) executor.Outcome {
			state, _ := os.ReadFile(filepath.Join(task.In, "state", "s"))
			if task.Scores {
				seen = append(seen, string(state))
				writeFile(b.t, task.Result, `{"metrics": {"m": 1}}`)
				return exited(0)
			}
			must(b.t, os.MkdirAll(filepath.Join(task.Out, "state"), 0o700))
			writeFile(b.t, filepath.Join(task.Out, "state", "s"), string(state)+task.Env["FEDSUB_CLIENT"])
			outcome := b.trains(ctx, task)
			outcome.HandedIn = true
			return outcome
		}})
		equal(b.t, "the states", []string{"0", "1", "00", "11"}, seen)
		equal(b.t, "the scores", map[string]float64{"m": 1, "m_worst": 1}, b.state().Rounds.Scores)
		b.expectAttempts(rank(0), "done")
	})
}

func TestVerdicts(t *testing.T) {
	for text, want := range map[string]string{
		``: "{map[] [] {map[] map[]} [] } <nil>",
		`{"clients": [2, 0, 2], "stop": false, "config": null}`: "[0 2] } <nil>",
		`{"stop": "done\n"}`:               `the strategy asked for it ("done\n")`,
		`{"clients": []}`:                  "clients is empty",
		`{"clients": [1.5]}`:               "a list of whole numbers",
		`{"client_config": {"3": {}}}`:     "there is no client 3",
		`{"client_config": [{"lr": 0.1}]}`: "an object for each client",
		`{"config": 1}`:                    "config must be an object",
		`{"stop": 1}`:                      "stop must be true or a reason",
		`{"confg": {}}`:                    `"confg" means nothing`,
		`[`:                                "write JSON",
	} {
		if got := fmt.Sprint(parseVerdict([]byte(text), 3)); !strings.Contains(got, want) {
			t.Errorf("%s gave %s", text, got)
		}
	}
}

func TestRanges(t *testing.T) {
	equal(t, "the text", "0-2,4,7-8", formatRanges([]int{0, 1, 2, 4, 7, 8}))
}

func TestAWorkerThatAlwaysMissesItsRoundIsCounted(t *testing.T) {
	onBench(t, "with a quorum", "{command: x, count: 2, federate: {rounds: 4, quorum: 1, grace: 1s}}", func(b *bench) {
		var all []*working
		for n := range 2 {
			all = append(all, b.start(b.agent(rank(n), b.trainsAnd(func(context.Context, executor.Task) executor.Outcome {
				time.Sleep(time.Minute + time.Duration(n)*2*time.Second)
				outcome := exited(0)
				outcome.KeptState = true // which a far machine may claim, though it was not asked
				return outcome
			}))))
		}
		for _, w := range all {
			w.wait()
		}
		equal(b.t, "the missed rounds", []int{0, 3}, []int{b.worker(rank(0)).Last().Effort.MissedInARow, b.worker(rank(1)).Last().Effort.MissedInARow})
	})
}
