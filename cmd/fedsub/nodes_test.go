package main

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestLookingAtACluster(t *testing.T) {
	t.Parallel()
	l := lab.Start(t)
	r := rig.OnLab(t, l, nil)
	r.Configure("slurm: {poll_interval: 10m}\nhosts: [{name: box, ssh: 127.0.0.1, slots: 2}]")
	l.Run(t, "scontrol", "update", "nodename=v1", "state=drain", "reason=bad fan")
	id := r.Submit("command: echo up; until [ -e gate ]; do sleep 0.05; done\nresources: {cpus: 4, memory: 1000M, gpus: 3}\nslurm: {nodelist: a1}")
	r.Await(id, "the command", func(s *view.Status) bool {
		return len(s.Workers[0].Attempts) > 0 && r.Read(s.Workers[0].Attempts[0].Log) != ""
	})

	var nodes []view.Node
	if err := json.Unmarshal([]byte(r.Expect(0, "nodes", "--json").Stdout), &nodes); err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, n := range nodes[:4] {
		got = append(got, fmt.Sprint(n.Name, " ", n.State, " ", *n.FreeCPUs, *n.FreeMemoryMiB, n.FreeGPUs))
	}
	if diff := cmp.Diff([]string{"a1 mixed 12 63000 1", "a2 idle 16 64000 4", "c1 idle 8 16000 0", "v1 idle+drain 0 0 0"}, got); diff != "" {
		t.Error(diff)
	}
	table := r.Expect(0, "nodes").Stdout
	t.Log(table)
	contains(t, strings.Join(strings.Fields(table), " "), "1/4 a100", "bad fan", "box ssh idle 2/2 it has not been contacted yet")

	// Looking asks Slurm nothing.
	queries := func() (n int) {
		for _, kind := range []string{"REQUEST_JOB_INFO", "REQUEST_JOB_USER_INFO", "REQUEST_JOB_INFO_SINGLE", "REQUEST_NODE_INFO"} {
			n += l.RPCs(t, kind)
		}
		return n
	}
	before := queries()
	watch := r.Command("status", id, "--watch")
	watch.Stdout = create(t, r.Path("watched"))
	if err := watch.Start(); err != nil {
		t.Fatal(err)
	}
	for _, args := range [][]string{{"status", id}, {"list"}, {"logs", id}, {"events", id}} {
		r.Expect(0, args...)
	}
	testenv.Await(t, "the watcher", func() bool { return strings.Contains(r.Read("watched"), "main.0 started on a1 (slurm)") })
	if after := queries(); after != before || before == 0 {
		t.Errorf("the queries went from %d to %d", before, after)
	}
	r.Write("gate", "")
	if err := watch.Wait(); err != nil {
		t.Error(err)
	}
	contains(t, r.Read("watched"), "main.0  finished  a1 slurm ")
}
