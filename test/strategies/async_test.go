package strategies

import (
	"math"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestAsyncWaitsForNobodyAndItsJournalReplaysToTheSameBytes(t *testing.T) {
	r := rig.Local(t)
	// Rank 2 is held in its first task, so that is too stale by the time it is delivered.
	r.Write("work", `#!/bin/sh
if [ $FEDSUB_RANK = 2 ]; then touch held; ./gate go; touch released; elif [ $FEDSUB_ROUND = 1 ]; then ./gate held; fi
if [ $FEDSUB_RANK != 2 ] && [ $FEDSUB_ROUND -gt 12 ]; then ./gate on; fi
toy
`)
	id := r.Submit("{command: ./work, count: 3, federate: {rounds: 30, async: {buffer: 2, max_staleness: 3}, strategy: fedavgm, keep: {last: 99}}}")
	r.Await(id, "rounds without rank 2", func(s *view.Status) bool { return s.Round >= 12 })
	r.Write("go", "")
	r.Await(id, "a dropped update", func(s *view.Status) bool { return s.Dropped > 0 })
	r.Write("on", "")
	status := r.Wait(0, id)

	r.Replay(status)
	seeds, late := map[int64]bool{}, 0
	for _, round := range r.Records(id, "round") {
		rig.Equal(t, "the updates of a round", 2, len(round.Clients))
		a, b := round.Clients[0], round.Clients[1]
		want := float64(*a.Samples) / float64(*b.Samples) * math.Sqrt(float64(1+b.Late.Staleness)/float64(1+a.Late.Staleness))
		if got := float64(a.Late.Weight) / float64(b.Late.Weight); math.Abs(got/want-1) > 1e-12 {
			t.Errorf("round %d weighs its updates %g to 1, want %g", round.Round, got, want)
		}
		for _, part := range round.Clients {
			if seeds[part.Late.Seed] || part.Late.Staleness > 3 {
				t.Errorf("round %d uses %+v, which is used twice or too stale", round.Round, part.Late)
			}
			seeds[part.Late.Seed] = true
			late += part.Late.Staleness
		}
	}
	if late == 0 {
		t.Error("no update was late")
	}
}

func TestAsyncEndsWhenNoClientHasSamples(t *testing.T) {
	r := rig.Local(t)
	status := r.Wait(3, r.Submit(`{command: toy, count: 2, env: {TOY_AFTER: 'echo {\"samples\": 0} > $FEDSUB_RESULT'}, federate: {rounds: 3, clients: 5, async: 2}}`))
	rig.Mentions(t, status.Reason, "no client has any samples")
}

func TestTheProcessesOfAWorkerAgreeOnThePace(t *testing.T) {
	r := withPython(t, "torch")
	r.Write("train.py", `
import time, fedsub, torch, torch.distributed as dist
dist.init_process_group("gloo")
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
for task in fedsub.rounds(model):
    steps = 0
    for batch in task.batches(range(1000)):
        time.sleep(0.003 * (1 + 9 * dist.get_rank()))
        model(torch.ones(1)).backward()  # this would hang if one process took a step more
        steps += 1
    task.submit(samples=steps, metrics={"last": batch, "pace": task.pace})
`)
	status := r.Wait(0, r.Submit("{command: torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 train.py, retries: 0, federate: {rounds: 3, pace: 300ms}}"))
	steps := int64(0)
	for _, round := range r.Records(status.ID, "round") {
		steps += round.Samples
		rig.Equal(t, "the last batch, and the pace", map[string]float64{"last": float64(steps - 1), "pace": 0.3}, round.Metrics)
	}
}
