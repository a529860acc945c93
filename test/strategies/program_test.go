package strategies

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

const averaging = `
import os, fedsub
for step in fedsub.steps():
    print(os.getpid(), flush=True)
    step.commit(step.average())
`

func TestAStrategyThatAveragesGivesTheBuiltInsBytesFromOneProcess(t *testing.T) {
	r := withPython(t, "numpy")
	r.Write("strategy.py", averaging)
	builtIn := r.Wait(0, r.Submit("{command: toy, count: 3, federate: {rounds: 5}}"))
	own := r.Wait(0, r.Submit("{command: toy, count: 3, federate: {rounds: 5, strategy: {command: python3 strategy.py}}}"))
	rig.Equal(t, "the model's bytes", r.Read(builtIn.Model), r.Read(own.Model))
	pids := strings.Fields(r.Expect(0, "logs", own.ID, "--strategy").Stdout)
	if len(pids) != 5 || len(slices.Compact(pids)) != 1 {
		t.Errorf("the steps ran in %v", pids)
	}
}

func TestAStrategyAndItsClientsTellEachOtherEverything(t *testing.T) {
	r := withPython(t, "numpy")
	r.Write("train.py", `
import fedsub, numpy
model = {"w": numpy.zeros(8, "float32")}
for task in fedsub.rounds(model):
    heard = f"{task.config} {task.selected} {task.extras.get('c', [None])[0]}"
    model["w"] += task.client
    task.submit(samples=1, metrics={"heard": heard}, extras={"c": numpy.full(1, task.client + 1.0)})
`)
	r.Write("strategy.py", `
import fedsub
for step in fedsub.steps():
    mean = step.average(weights={2: 0.25, 1: 0, 0: 0})
    mean["w"] += step.model["w"] + step.updates[0]["w"]
    total = (step.saved or 0) + sum(u.extras["c"] for u in step.updates)
    step.commit(
        mean, state=total, extras={"c": total}, metrics={"texts": sum(len(u.metrics["heard"]) > 0 for u in step.updates)},
        config={"lr": step.round, "all": True}, client_config={2: {"lr": 0}}, clients=[2, 1], stop=step.round == 3 and "enough",
    )
`)
	status := r.Wait(0, r.Submit("{command: python3 train.py, count: 3, federate: {rounds: 9, strategy: {command: python3 strategy.py}}}"))
	rounds := r.Records(status.ID, "round")
	rig.Equal(t, "the clients", [][]int{{0, 1, 2}, {1, 2}, {1, 2}}, clientsOf(rounds))
	rig.Equal(t, "what the clients heard",
		[]string{"{} [0, 1, 2] None", "{'all': True, 'lr': 2} [1, 2] 11.0", "{'all': True, 'lr': 0} [1, 2] 11.0"},
		[]string{rounds[0].Clients[0].Texts["heard"], rounds[2].Clients[0].Texts["heard"], rounds[2].Clients[1].Texts["heard"]})
	rig.Equal(t, "the model", 30, values(t, status.Model)[0]) // 2, then 3w + 3 twice
	rig.Equal(t, "the strategy's metric", 2, status.Metrics["texts"])
	rig.Mentions(t, status.Reason, "stopped after round 3 of 9", `the strategy asked for it ("enough")`)
}

func TestAFailedStrategyLosesNoUpdateAndKeepsNoState(t *testing.T) {
	r := rig.Local(t)
	r.Write("strategy", `#!/bin/sh
echo $FEDSUB_ROUND >> $FEDSUB_STATE/rounds
if [ $FEDSUB_ROUND = 2 ] && [ ! -e mended ]; then echo >> tries; echo "no such layer"; exit 3; fi
cp $FEDSUB_STATE/rounds seen
fedsub aggregate -o $FEDSUB_OUTPUT --weights 1,2 $(grep -o '/[^"]*update[^"]*' $FEDSUB_UPDATES)
`)
	id := r.Submit("{command: toy, count: 2, retries: 1, env: {TOY_AFTER: echo >> tasks}, federate: {rounds: 3, strategy: {command: ./strategy}}}")
	rig.Mentions(t, r.Wait(3, id).Reason, "round 2 keeps its updates", "exited with code 3", "no such layer", "--strategy")
	rig.Equal(t, "the tries", 2, len(r.Read("tries")))
	r.Write("mended", "")
	r.Expect(0, "resume", id, "--wait")
	r.CheckModel(r.Status(id), toy.Everyone(2, 3))
	rig.Equal(t, "the strategy's state", "1\n2\n3\n", r.Read("seen"))
	rig.Equal(t, "the tasks", 1+2*3, len(r.Read("tasks")))
}

func TestAStrategysOutputIsCheckedLikeAnUpdate(t *testing.T) {
	for code, want := range map[string]string{
		`step.commit({"w": step.model["w"] * float("nan")})`: "gave a bad model",
		`step.commit({"w": step.model["w"][:3]})`:            "shape",
		`step.commit({"v": step.model["w"]})`:                "gave a bad model",
		`step.commit(step.model, clients=[7])`:               "there is no client 7",
		`step.commit(step.model, config={"f": print})`:       "a config must be JSON",
		`step.model["w"] += 1`:                               "take dict() of it first",
		`step.average({5: 1})`:                               "none for the clients [0]",
		`pass`:                                               "without a call of step.commit",
		`os._exit(0)`:                                        "without submitting",
	} {
		t.Run(want, func(t *testing.T) {
			r := withPython(t, "numpy")
			r.Write("strategy.py", "import os, fedsub\nfor step in fedsub.steps():\n    "+code+"\n")
			status := r.Wait(3, r.Submit("{command: toy, retries: 0, federate: {rounds: 2, strategy: {command: python3 strategy.py}}}"))
			rig.Mentions(t, status.Reason, want)
			rig.Equal(t, "the committed rounds", 0, status.Round)
		})
	}
}

func TestAStrategyWorksInEveryFormat(t *testing.T) {
	for _, format := range []string{"pt", "npz"} {
		t.Run(format, func(t *testing.T) {
			r := withPython(t, "numpy")
			r.Write("strategy.py", averaging)
			spec := "{command: toy, count: 2, federate: {rounds: 2, init: {format: " + format + "}, strategy: {command: python3 strategy.py}}}"
			status := r.Wait(0, r.Submit(spec))
			r.CheckModel(status, toy.Everyone(2, 2))
			start, err := os.ReadFile(status.Model)
			rig.Must(t, err)
			rig.Equal(t, "the start of a zip file", "PK", string(start[:2]))
		})
	}
}

func TestAResumeCanNameAnotherProgram(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit("{command: toy, snapshot: true, retries: 0, env: {TOY_AFTER: echo >> " + r.Path("tasks") + "}, federate: {rounds: 1, strategy: {command: [false]}}}")
	r.Wait(3, id)
	mended := r.Write("mended", "#!/bin/sh\ncp $(grep -o '/[^\"]*update[^\"]*' $FEDSUB_UPDATES) $FEDSUB_OUTPUT\n")
	r.Expect(0, "resume", id, "--set", "federate.strategy.command="+mended, "--wait")
	r.CheckModel(r.Status(id), toy.Everyone(1, 1))
	rig.Equal(t, "the tasks", 2, len(r.Read("tasks")))
}

func TestAResumeSaysThatAFinishedStageKeepsItsOldModel(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit("{groups: {train: {command: toy}, export: {command: 'true', after: [train]}}, federate: {group: train, rounds: 1}}", "--wait")
	rig.Mentions(t, r.Expect(0, "resume", id, "--rounds", "2", "--wait").Stderr, "export has finished", "fedsub fork")
}
