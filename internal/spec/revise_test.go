package spec

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Specs that the tests of Revise share. The first has a value in nearly every key that can change.
const (
	everySetting = `
backend: slurm
priority: -3
queue_timeout: 90m
command: train
count: 4
env: {A: "010", B: "", C: "null"}
resources: {cpus: 2, memory: 1500M, max_memory: 8G, gpus: 1/3, gpu_type: a100}
time: 1-02:00:00
retries: 0
slurm: {partition: "a,b", exclude: "n[1-3]", begin: "22:00", placement: pack, options: [--mail-type=END]}
federate:
  rounds: 9
  clients: 10
  fraction: 0.5
  quorum: 4
  grace: 0
  strategy: {name: fedadam, beta1: 0, tau: 1e-9, clip: 2, buffers: [b]}
  evaluate: {command: score, every: 2, resources: {gpus: 0, memory: null, max_memory: null}}
burst: {budget: 2.5, max_price: 0.3, after: 0, min_reliability: 0, disk: 1500M, gpu: {names: [RTX 4090], min_vram: 24G, min_cuda: 12.4}}
`
	twoStages   = "time: 1h\ngroups: {first: {command: a, count: 2}, last: {command: b, after: [first]}}"
	oneToOne    = "command: a\ncount: 3\nfederate: {rounds: 2}"
	plainBatch  = "command: a\nsweep: {LR: [1]}"
	rayWorkload = "command: a\nbackend: ray"
)

func submittedWith(t *testing.T, yaml string, set ...string) Spec {
	t.Helper()
	specs, err := Parse("job.yaml", []byte(yaml), "/", Options{Set: set})
	if err != nil {
		t.Fatal(err)
	}
	return specs[0]
}

func TestReviseGivesWhatSubmitWould(t *testing.T) {
	tests := []struct{ spec, set, changes string }{
		{everySetting, "priority=-3", ""},
		{everySetting, "time=2h", "time from 26h0m0s to 2h0m0s"},
		{everySetting, "resources.cpus=4", "resources.cpus from 2 to 4; federate.evaluate.resources.cpus from 2 to 4"},
		{everySetting, "resources.memory=2G resources.gpus=0", "resources.memory from 1500M to 2G; resources.gpus from 0.3333333333333333 to 0; resources.gpu_type unset"},
		{everySetting, "federate.evaluate.resources.memory=1G", "federate.evaluate.resources.memory to 1G"},
		{everySetting, "count=8", "count from 4 to 8; burst.max_workers from 5 to 9"},
		{everySetting, "env.A=secret env.NEW=1", "env.A to a new value; env.NEW to a new value"},
		{everySetting, "slurm.partition=gpu slurm.begin=null", "slurm.partition from a,b to gpu; slurm.begin unset"},
		{everySetting, "federate.strategy.lr=0.5 federate.grace=null", "federate.grace unset; federate.strategy.lr from 0.1 to 0.5"},
		{everySetting, "burst.max_workers=1 burst.budget=9", "burst.budget from 2.5 to 9; burst.max_workers from 5 to 1"},
		{twoStages, "time=2h", "groups.first.time from 1h0m0s to 2h0m0s; groups.last.time from 1h0m0s to 2h0m0s"},
		{twoStages, "groups.last.retries=5", "groups.last.retries from 2 to 5"},
		{oneToOne, "count=1 federate.clients=3", "count from 3 to 1; federate.clients to 3"},
		{plainBatch, "env.OTHER=1 checkpoint=true", "env.OTHER to a new value; checkpoint from false to true"},
		{rayWorkload, "retries=1", "retries from 2 to 1"},
	}
	for _, test := range tests {
		t.Run(test.set, func(t *testing.T) {
			before, set := submittedWith(t, test.spec), strings.Fields(test.set)
			revised, changes, err := Revise(before, set)
			if err != nil {
				t.Fatal(err)
			}
			if diff := cmp.Diff(submittedWith(t, test.spec, set...), revised); diff != "" {
				t.Errorf("(-submitted +revised):\n%s", diff)
			}
			if diff := cmp.Diff(submittedWith(t, test.spec), before); diff != "" {
				t.Errorf("the earlier spec has changed:\n%s", diff)
			}
			var told []string
			for _, change := range changes {
				told = append(told, change.String())
			}
			if got := strings.Join(told, "; "); got != test.changes {
				t.Errorf("the changes are %q", got)
			}
		})
	}
}

func TestReviseRefusesByName(t *testing.T) {
	tests := []struct{ spec, set, want string }{
		{plainBatch, "command=b", "--set command: cannot change on a resume"},
		{plainBatch, "backend=local", "--set backend: cannot change on a resume"},
		{plainBatch, "env.LR=2", "--set env.LR: cannot change on a resume, since the sweep's"},
		{plainBatch, "burst.budget=2", "--set burst.budget: the run was submitted without burst"},
		{plainBatch, "federate.rounds=2", "--set federate.rounds: the run was submitted without federate"},
		{plainBatch, "resources.memry=1G", `did you mean "memory"?`},
		{plainBatch, "resources.memory=8", "--set resources.memory: 8 has no unit"},
		{plainBatch, "resources.max_memory=8G", "--set resources.max_memory: there is no memory to double"},
		{plainBatch, "time", "want KEY=VALUE"},
		{plainBatch, "groups=null", "--set groups: a resume cannot add or remove a group"},
		{plainBatch, "groups.main=null", "--set groups.main: cannot change on a resume"},
		{twoStages, "count=4", "--set count: the groups first and last differ in it; name the group"},
		{twoStages, "groups.frist.count=4", `did you mean "first"?`},
		{twoStages, "groups.last.after=null", "--set groups.last.after: cannot change on a resume"},
		{oneToOne, "count=4", "--set count: each of the 3 workers is a client"},
		{oneToOne, "federate.clients=4", "--set federate.clients: cannot change on a resume: the draws"},
		{oneToOne, "federate.strategy.lr=1", "--set federate.strategy.lr: fedavg does not use it"},
		{oneToOne, "federate.evaluate.resources.cpus=2", "cannot change on a resume"},
		{everySetting, "federate.clients=null", "the draws of all rounds rest on there being 10 clients"},
		{everySetting, "federate.seed=1", "--set federate.seed: cannot change on a resume"},
		{everySetting, "federate.fraction=1", "--set federate.fraction: cannot change on a resume"},
		{everySetting, "federate.strategy=median", "the optimizer's state rests on it"},
		{everySetting, "federate.quorum=6", "--set federate.quorum: a round has 5 of 10 clients"},
		{everySetting, "burst=null", "--set burst: cannot change on a resume"},
		{everySetting, "burst.min_workers=9", "--set burst.min_workers: 9 is more than"},
		{rayWorkload, "slurm.partition=a", "--set slurm.partition: Ray takes no options"},
	}
	for _, test := range tests {
		t.Run(test.set, func(t *testing.T) {
			_, _, err := Revise(submittedWith(t, test.spec), []string{test.set})
			if err == nil || !strings.Contains(err.Error(), test.want) || strings.Contains(err.Error(), "\n") {
				t.Errorf("got %v, want one line with %q", err, test.want)
			}
		})
	}
}
