package spec

import (
	"fmt"
	"strings"
	"testing"
)

func TestSweepOverKeys(t *testing.T) {
	const text = `
command: x
count: 9
federate: {strategy: fedadam}
sweep:
  .count: [2, 4]
  SEED: [1, 2]
  federate.rounds: 3
  federate.strategy: [fedavg, {name: diloco, lr: 0.5}]
`
	runs, err := Parse("job.yaml", []byte(text), ".", Options{Set: []string{"sweep.federate.quorum=[null, 2]", "sweep.SEED=[7]"}})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, run := range runs {
		f := run.Federate
		same(t, run.Groups[0].Env, map[string]string{"SEED": "7"})
		got = append(got, fmt.Sprintf("%d %d %s %v %d", run.Groups[0].Count, f.Rounds, f.Strategy.Name, f.Strategy.LR, f.Quorum))
	}
	same(t, got, []string{
		"2 3 fedavg 0 0", "2 3 fedavg 0 2", "2 3 diloco 0.5 0", "2 3 diloco 0.5 2",
		"4 3 fedavg 0 0", "4 3 fedavg 0 2", "4 3 diloco 0.5 0", "4 3 diloco 0.5 2",
	})
	same(t, runs[2].Sweep, map[string]string{
		".count": "2", "SEED": "7", "federate.rounds": "3", "federate.strategy": "{name: diloco, lr: 0.5}", "federate.quorum": "null",
	})
	if _, _, err := Revise(runs[2], []string{"federate.strategy.lr=1"}); err == nil || !strings.Contains(err.Error(), "tell its runs apart") {
		t.Errorf("a resume that changes a swept key gives %v", err)
	}
}

func TestSweepOverKeysIsRefused(t *testing.T) {
	for _, c := range []struct{ sweep, set, want string }{
		{"{.count: [2, x]}", "", "job.yaml:2:21: count: want a whole number"},
		{"{resources.gpsu: [1]}", "", `did you mean "gpus"?`},
		{"{.count.x: [1]}", "", "has no keys"},
		{"{.count: []}", "", "has no values"},
		{"{.count: }", "", "has no values"},
		{"{a..b: [1]}", "", "or a key with a dot"},
		{"{sweep.A: [1]}", "", "cannot sweep itself"},
		{"{FEDSUB_A: [1]}", "", "choose another name"},
		{"{.name: [a, b]}", "", "share their name"},
		{"{.backend: [local, slurm]}", "", "share their backend"},
		{"{.snapshot: [false, true]}", "", "share their snapshot"},
		{"{burst.budget: [1, 2]}", "", "share their burst.budget"},
		{"{federate.rounds: 1, federate.quorum: [1, 2]}", "", "write at most 1"},
		{"{.count: [1, 2]}", "count=3", "--set count: the sweep sets this key; to run one value, write --set 'sweep..count=[VALUE]'"},
	} {
		_, err := Parse("job.yaml", []byte("command: x\nsweep: "+c.sweep), ".", Options{Set: strings.Fields(c.set)})
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s gives %v, want only %q", c.sweep, err, c.want)
		}
	}
}

func TestSweptVariablesThatLookLikeKeys(t *testing.T) {
	s := one(t, ".", "command: x\nsweep: {count: 1, gpus: 1, seed: 1, LR: 1, .retries: 1}", Options{Set: []string{"sweep..time=[1h]"}})
	same(t, s.SweepWarnings(), []string{
		"sweep.count sets the variable $count, and leaves the key count as it is; to sweep the key, name it .count",
		"sweep.gpus sets the variable $gpus, and leaves the key resources.gpus as it is; to sweep the key, name it resources.gpus",
	})
	same(t, s.Groups[0].Time.D().Hours(), 1.0)
}
