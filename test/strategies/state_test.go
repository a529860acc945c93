package strategies

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

// diary adds the round to its client's state, and shows in the project what it has made of that.
const diary = `#!/bin/sh
toy
{ cat $FEDSUB_LAST_STATE/rounds 2>/dev/null; printf $FEDSUB_ROUND; } | tee diary.$FEDSUB_CLIENT > $FEDSUB_NEXT_STATE/rounds
`

func TestAStateFollowsItsClientAndSkipsAFailedTask(t *testing.T) {
	r := rig.Local(t)
	r.Write("work", diary+"if [ $FEDSUB_ROUND.$FEDSUB_CLIENT = 2.1 ] && mkdir crashed; then kill -9 $$; fi\n")
	status := r.Wait(0, r.Submit("{command: ./work, count: 2, federate: {rounds: 4, clients: 3}}"))
	rig.Equal(t, "the states", []string{"1234", "1234", "1234"}, []string{r.Read("diary.0"), r.Read("diary.1"), r.Read("diary.2")})
	states, _ := filepath.Glob(filepath.Join(filepath.Dir(status.Model), "*.state"))
	rig.Equal(t, "the states on disk, for two models", 6, len(states))

	// The newest model is damaged, so the run falls back, and the states with it.
	rig.Must(t, os.Remove(status.Model))
	rig.Must(t, os.WriteFile(status.Model, []byte("damaged"), 0o600))
	r.Expect(0, "resume", status.ID, "--rounds", "5", "--wait")
	r.CheckModel(r.Status(status.ID), toy.Everyone(3, 5))
	rig.Equal(t, "the state after a fall back", "12345", r.Read("diary.1"))

	r.Expect(0, "gc", "--models", "--yes", status.ID)
	states, _ = filepath.Glob(filepath.Join(filepath.Dir(status.Model), "*.state"))
	rig.Equal(t, "the states after gc", 0, len(states))
}

func TestAMissedRoundLeavesTheStateAsItWas(t *testing.T) {
	r := rig.Local(t)
	r.Write("work", diary+`case $FEDSUB_ROUND.$FEDSUB_CLIENT in
2.1) touch written; ./gate never;;
2.0) ./gate written;;
[13].1) ./gate diary.0; until grep -q $FEDSUB_ROUND diary.0; do sleep 0.05; done;;
[13].0) until ls $(dirname $FEDSUB_OUTPUT)/../../../models/*.inbox/1.0.done; do sleep 0.05; done;;
esac
`)
	status := r.Wait(0, r.Submit("{command: ./work, count: 2, federate: {rounds: 3, quorum: 1, grace: 3s}}"))
	rig.Equal(t, "the states", []string{"123", "13"}, []string{r.Read("diary.0"), r.Read("diary.1")})
	rig.Equal(t, "the clients", [][]int{{0, 1}, {0}, {0, 1}}, clientsOf(r.Records(status.ID, "round")))
}

func TestEveryClientScoresTheModelWithItsOwnState(t *testing.T) {
	r := withPython(t, "numpy")
	r.Write("train.py", `
import fedsub, numpy
model = {"w": numpy.zeros(8, "float32"), "head": numpy.zeros(1, "float32")}
for task in fedsub.rounds(model, local="head"):
    if task.evaluates:
        task.report({"accuracy": model["head"][0], "loss": model["w"][0] + task.client}, samples=task.client + 1)
        continue
    model["w"] += 1
    model["head"] += task.client
    task.submit(samples=1)
`)
	status := r.Wait(0, r.Submit("{command: python3 train.py, count: 2, federate: {rounds: 3, clients: 3, evaluate: {clients: all, every: 2}}}"))
	scores := r.Records(status.ID, "score")
	rig.Equal(t, "the clients that scored", [][]int{{0, 1, 2}, {0, 1, 2}}, clientsOf(scores))
	rig.Equal(t, "round 3's scores", map[string]float64{"accuracy": 4, "accuracy_worst": 0, "loss": 26.0 / 6, "loss_worst": 5}, status.Metrics)
	rig.Equal(t, "client 2's score of round 2", 4, scores[0].Clients[2].Metrics["accuracy"])
	rig.Equal(t, "the workers", 2, len(status.Workers))
}

func TestAShareOfTheClientsScoresWithACommandOfItsOwn(t *testing.T) {
	r := rig.Local(t)
	r.Write("score", `echo "{\"metrics\": {\"client\": $FEDSUB_CLIENT}}" > $FEDSUB_RESULT`)
	status := r.Wait(0, r.Submit("{command: toy, count: 4, federate: {rounds: 4, evaluate: {clients: 0.5, command: sh score}}}"))
	r.CheckModel(status, toy.Everyone(4, 4))
	scores := r.Records(status.ID, "score")
	rig.Equal(t, "the scores", 4, len(scores))
	for i, clients := range clientsOf(scores) {
		if len(clients) != 2 || scores[i].Metrics["client"] != float64(clients[0]+clients[1])/2 {
			t.Errorf("round %d: %v scored %v", i+1, clients, scores[i].Metrics)
		}
	}
}

func TestStoppingFinishesTheRunAndItsLaterStages(t *testing.T) {
	const stages = "groups: {train: {command: toy, count: 2}, export: {command: cp $FEDSUB_MODEL exported, after: train}}\n"
	for name, c := range map[string]struct {
		federate, env, reason string
		rounds                int
	}{
		"patience": {"stop: {metric: loss, patience: 2}", "", "loss has not improved on round 1's 1", 3},
		"target":   {"stop: {metric: first, target: 4}, evaluate: {clients: all}", "", "meets the target of 4", 2},
		"task":     {"", `test $FEDSUB_ROUND.$FEDSUB_CLIENT != 2.1 || echo ''{"samples": 2, "stop": true}'' > $FEDSUB_RESULT`, "client 1 asked for it", 2},
	} {
		t.Run(name, func(t *testing.T) {
			r := rig.Local(t)
			status := r.Wait(0, r.Submit(stages+"env: {TOY_AFTER: '"+c.env+"'}\nfederate: {group: train, rounds: 50, "+c.federate+"}"))
			rig.Mentions(t, status.Reason, c.reason)
			r.CheckModel(status, toy.Everyone(2, c.rounds))
			rig.Equal(t, "the exported model", r.Read(status.Model), r.Read("exported"))
		})
	}
	t.Run("finish", func(t *testing.T) {
		r := rig.Local(t)
		id := r.Submit(stages + "env: {TOY_BEFORE: 'test $FEDSUB_ROUND != 4 || ./gate more'}\nfederate: {group: train, rounds: 5, evaluate: {command: toy, every: 2}}")
		r.Await(id, "round 3", func(s *view.Status) bool { return s.Round == 3 })
		r.Expect(0, "finish", id, "--wait")
		status := r.Status(id)
		rig.Mentions(t, status.Reason, "stopped after round 3 of 5", "fedsub finish")
		rig.Equal(t, "the exported model", r.Read(status.Model), r.Read("exported"))
		rig.Equal(t, "the last model's score", values(t, status.Model)[0], status.Metrics["first"])
		r.Write("more", "")
		r.Expect(0, "resume", id, "--wait")
		r.CheckModel(r.Status(id), toy.Everyone(2, 5))
	})
}

func TestAWorkerThatTrainsWhenItShouldScoreIsTold(t *testing.T) {
	r := withPython(t, "numpy")
	r.Write("train.py", `
import fedsub, numpy
for task in fedsub.rounds({"w": numpy.zeros(8, "float32")}):
    task.submit(samples=1, metrics={"error": 0})
`)
	status := r.Wait(3, r.Submit("{command: python3 train.py, retries: 0, federate: {rounds: 2, evaluate: {clients: all}}}"))
	rig.Mentions(t, r.Expect(0, "logs", status.ID).Stdout, "if task.evaluates, call task.report")
}

func TestARunWhoseLastModelNoClientCouldScoreFailsAndResumes(t *testing.T) {
	r := rig.Local(t)
	r.Write("score", `[ $FEDSUB_ROUND = 1 ] || [ -e mended ] || exit 1; echo '{"metrics": {"acc": 0.5, "odd": "NaN"}}' > $FEDSUB_RESULT`)
	id := r.Submit("{command: toy, count: 2, retries: 0, federate: {rounds: 2, output: final.safetensors, evaluate: {clients: all, command: sh score}}}")
	status := r.Wait(3, id)
	rig.Mentions(t, status.Reason, "the last model was not scored")
	rig.Equal(t, "the output", r.Read(status.Model), r.Read("final.safetensors"))

	r.Write("mended", "")
	r.Expect(0, "resume", id, "--wait")
	rig.Equal(t, "the clients that scored", [][]int{{0, 1}, {0, 1}}, clientsOf(r.Records(id, "score")))
	r.CheckModel(r.Status(id), toy.Everyone(2, 2))
}
