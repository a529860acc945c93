package rounds

import (
	"fmt"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

// checkScores compares the toy's evaluations with the models of those rounds.
func checkScores(r *rig.Rig, id string, clients int, rounds ...int) {
	r.T.Helper()
	want, got := map[int]float64{}, map[int]float64{}
	for _, round := range rounds {
		want[round] = toy.Expect(toy.Everyone(clients, round)...)[0]
	}
	for _, record := range r.Records(id, "score") {
		got[record.Round] += record.Metrics["first"]
	}
	rig.Equal(r.T, "the scores by round", want, got)
}

func TestEvaluationDoesNotHoldUpTraining(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit(`
count: 2
command: toy
federate: {rounds: 7, evaluate: {command: ./gate go; toy, every: 2}}`)
	s := r.Await(id, "the last round", func(s *view.Status) bool { return s.Round == 7 })
	if s.State.Ended() {
		t.Errorf("the run has %s before its evaluation", s.State)
	}
	r.Write("go", "")
	rig.Equal(t, "the state", record.Finished, r.Await(id, "the end, with nobody waiting", rig.Ended).State)
	s = r.Wait(0, id)
	checkScores(r, id, 2, 2, 4, 6, 7)
	rig.Equal(t, "the metrics", map[string]float64{"loss": 7, "first": values(t, s.Model)[0]}, s.Metrics)
	rig.Equal(t, "the models", []string{"6", "7"}, modelsOnDisk(t, s))

	r.Expect(0, "resume", id, "--rounds", "9", "--wait")
	checkScores(r, id, 2, 2, 4, 6, 7, 8, 9)
}

func TestKeep(t *testing.T) {
	t.Parallel()
	const evaluate = `evaluate: ./score, `
	for _, c := range []struct {
		federate string
		best     int
		kept     []string
	}{
		{evaluate + "keep: {best: 1, metric: accuracy, mode: max}", 3, []string{"3", "6", "7"}},
		{evaluate + "keep: {last: 3, best: 2, metric: accuracy, mode: min}", 2, []string{"2", "4", "5", "6", "7"}},
		{"keep: {best: 1, metric: loss}", 1, []string{"1", "6", "7"}},
	} {
		t.Run(c.federate, func(t *testing.T) {
			r := rig.Local(t)
			r.Write("score", `#!/bin/sh
set -- 50 10 90 20 60 70 80
shift $((FEDSUB_ROUND - 1))
echo "{\"metrics\": {\"accuracy\": $1}}" >"$FEDSUB_RESULT"`)
			s := r.Status(r.Submit("command: toy\nfederate: {rounds: 7, "+c.federate+"}", "--wait"))
			rig.Equal(t, "the models", c.kept, modelsOnDisk(t, s))
			rig.Equal(t, "the best model", toy.Expect(toy.Everyone(1, c.best)...), values(t, s.BestModel))
		})
	}
}

func TestFailedEvaluationLosesNoTraining(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit(`
retries: 0
command: if [ $FEDSUB_ROUND = 2 ]; then ./gate go; fi; toy
federate: {rounds: 3, evaluate: test -e mended && toy}`)
	r.Await(id, "the evaluator to fail", func(s *view.Status) bool { return s.Workers[1].State == record.Errored })
	r.Write("go", "")
	s := r.Wait(3, id)
	rig.Mentions(t, s.Reason, "evaluate")
	r.CheckModel(s, toy.Everyone(1, 3))

	r.Write("mended", "")
	r.Expect(0, "resume", id, "--wait")
	checkScores(r, id, 1, 1, 2, 3)
	rig.Equal(t, "the trainer's attempts", "done", causes(r.Status(id).Workers[0]))
}

func TestEvaluatorGetsTheOnlyGPUAfterTraining(t *testing.T) {
	r := rig.Local(t)
	r.Env = append(r.Env, "CUDA_VISIBLE_DEVICES=0")
	id := r.Submit("command: toy\nresources: {gpus: 1}\nfederate: {rounds: 3, evaluate: toy}")
	rig.Equal(t, "the state", record.Finished, r.Await(id, "the end, with nobody waiting", rig.Ended).State)
	checkScores(r, id, 1, 1, 2, 3)
}

func TestCancelledEvaluationLeavesTraining(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit(`
command: if [ $FEDSUB_ROUND = 2 ]; then ./gate go; fi; toy
federate: {rounds: 6, evaluate: touch scoring; sleep 600}`)
	r.AwaitFile("scoring")
	r.Expect(0, "cancel", id, "--group", "evaluate")
	r.Write("go", "")
	r.CheckModel(r.Wait(4, id), toy.Everyone(1, 6))
}

func TestResidentWorkersAndEvaluator(t *testing.T) {
	python := testenv.Python(t, "numpy")
	r := rig.Local(t)
	r.Write("toy.py", `
import os, fedsub, numpy
print("started")
model = {"w": numpy.zeros(8, "f4")}
for task in fedsub.rounds(model):
    if os.environ["FEDSUB_GROUP"] == "evaluate":
        task.submit(metrics={"first": float(model["w"][0])})
        continue
    model["w"][:] = model["w"] / 2 + (task.client + 1) * (task.round + numpy.arange(8))
    task.submit(model, samples=task.client + 1)`)
	command := fmt.Sprintf("[%q, toy.py]", python)
	s := r.Status(r.Submit("count: 2\ncommand: "+command+"\nfederate: {rounds: 3, clients: 4, evaluate: {command: "+command+"}}", "--wait"))
	r.CheckModel(s, toy.Everyone(4, 3))
	checkScores(r, s.ID, 4, 1, 2, 3)
	for _, w := range s.Workers {
		if log := r.Read(w.Attempts[0].Log); len(w.Attempts) != 1 || strings.Count(log, "started") > 1 {
			t.Errorf("%s did not stay resident: %s\n%s", w, causes(w), log)
		}
	}
}
