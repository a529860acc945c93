// Package shell tests `fedsub shell`, and the figures of what workers use, on this machine and on Slurm.
package shell

import (
	"os"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/shelltest"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

// anotherHost hides this machine's sockets from fedsub, and leaves it the files.
func anotherHost(t *testing.T) []string {
	testenv.Need(t, "unshare")
	if os.Geteuid() != 0 {
		testenv.Missing(t, "root, for a network namespace")
	}
	return []string{"unshare", "--net"}
}

func TestAShellOnThisMachine(t *testing.T) {
	r := rig.Local(t)
	id := shelltest.Start(r, map[string]any{"count": 3})
	for _, mistake := range [][]string{{}, {id, "ls"}, {id, "--rank", "3"}, {id, "--group", "other"}, {"--", "ls"}} {
		r.Expect(2, append([]string{"shell"}, mistake...)...)
	}
	shelltest.Worker{Rig: r, ID: id, Rank: 0}.Check(t)
	first := r.Expect(0, "shell", id, "--", "printenv", "FEDSUB_RANK")
	if first.Stdout != "1\n" || !strings.Contains(first.Stderr, "beside main.1") {
		t.Errorf("without --rank, once rank 0 has finished: %+v", first)
	}
	shelltest.Worker{Rig: r, ID: id, Rank: 1, Under: anotherHost(t)}.Check(t)
}

func TestWhatAShellLeavesBehindEndsWithTheWorker(t *testing.T) {
	r := rig.Local(t)
	id := shelltest.Start(r, nil)
	r.Expect(0, "shell", id, "--", "sh", "-c", "setsid sh -c 'echo $$ >left; exec sleep 600' & until [ -s left ]; do sleep 0.1; done")
	left := "/proc/" + strings.TrimSpace(r.Read("left"))
	rig.Equal(t, "it outlives the shell", true, r.Exists(left))
	r.Write("stop.0", "")
	r.Wait(0, id)
	rig.Equal(t, "it outlives the worker", false, r.Exists(left))
}

func TestAShellBesideAFederatedWorker(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit(`{command: toy, env: {TOY_BEFORE: 'touch at.$FEDSUB_ROUND; [ $FEDSUB_ROUND != 2 ] || ./gate go'}, federate: {rounds: 2}}`)
	r.AwaitFile("at.2")
	got := r.Expect(0, "shell", id, "--", "sh", "-c", `test -s "$FEDSUB_PARAMS" && echo $FEDSUB_ROUND ${FEDSUB_AGENT:-no tasks}`)
	rig.Equal(t, "the task's variables", "2 no tasks\n", got.Stdout)
	r.Write("go", "")
	r.Wait(0, id)
}

func TestAShellOnSlurm(t *testing.T) {
	t.Parallel()
	t.Run("elements of an array", func(t *testing.T) { checkOnSlurm(t, map[string]any{}) })
	t.Run("tasks of one step", func(t *testing.T) { checkOnSlurm(t, map[string]any{"gang": "all"}) })
}

func checkOnSlurm(t *testing.T, spec map[string]any) {
	r, _ := rig.Alone(t)
	spec["count"], spec["resources"] = 3, map[string]any{"gpus": 2, "gpu_type": "a100"}
	id := shelltest.Start(r, spec)
	places := map[string]bool{}
	for rank := range 3 {
		seen := shelltest.Worker{Rig: r, ID: id, Rank: rank}.CheckSurroundings(t)
		host, _, _ := strings.Cut(seen, "\n")
		_, cards, _ := strings.Cut(seen, "\nCUDA_VISIBLE_DEVICES=")
		places[host+" "+cards[:len("0,1")]] = true
	}
	rig.Equal(t, "different pairs of GPUs", 3, len(places))
	shelltest.Worker{Rig: r, ID: id, Rank: 2}.Check(t)
}

func TestAShellInAHeterogeneousJob(t *testing.T) {
	r, l := rig.Alone(t)
	id := r.Submit(`
command: touch up.$FEDSUB_GROUP; ./gate stop
groups:
  one: {gang: all, resources: {gpus: 1, gpu_type: a100}}
  two: {gang: all, resources: {gpus: 1, gpu_type: v100}}`)
	r.AwaitFile("up.one", "up.two")
	if jobs := l.Run(t, "squeue", "-h", "-o", "%i"); !strings.Contains(jobs, "+1") {
		t.Fatalf("the jobs are %q", jobs)
	}
	r.Expect(2, "shell", id, "--rank", "0", "--", "true")
	for _, w := range r.Status(id).Workers {
		got := r.Expect(0, "shell", id, "--group", w.Group, "--", "sh", "-c", "echo $(hostname) $FEDSUB_GROUP $WORLD_SIZE")
		rig.Equal(t, "the place", w.Attempts[0].Host+" "+w.Group+" 2\n", got.Stdout)
	}
	r.Write("stop", "")
	r.Wait(0, id)
}
