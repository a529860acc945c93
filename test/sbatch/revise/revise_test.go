// Package revise tests resume --set through the real program.
package revise

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

func TestMain(m *testing.M) { rig.Main(m) }

func sortedLines(text string) []string {
	return slices.Sorted(strings.SplitSeq(strings.TrimSpace(text), "\n"))
}

func TestBatchRunOnSlurm(t *testing.T) {
	r, _ := rig.Alone(t)
	id := r.Submit(`
count: 2
retries: 0
on_failure: continue
time: 10m
resources: {memory: 100M}
env: {MODE: broken}
command: |
  echo $FEDSUB_RANK $SLURM_MEM_PER_NODE $SLURM_JOB_PARTITION $(squeue -hj $SLURM_JOB_ID -o %l | sort -u) >>ran
  [ $FEDSUB_RANK = 0 ] || [ $MODE = mended ]`)
	r.Wait(3, id)

	rig.Mentions(t, r.Expect(2, "resume", id, "--set", "command=true").Stderr, "--set command: cannot change")
	rig.Mentions(t, r.Expect(2, "resume", id, "--set", "resources.memory=1T").Stderr, "can never run")
	r.Expect(0, "resume", id, "--wait", "--set", "count=3", "--set", "env.MODE=mended",
		"--set", "resources.memory=200M", "--set", "time=20m", "--set", "slurm.partition=scavenge")
	want := []string{"0 100 main 10:00", "1 100 main 10:00", "1 200 scavenge 20:00", "2 200 scavenge 20:00"}
	rig.Equal(t, "what ran", want, sortedLines(r.Read("ran")))

	r.Expect(0, "resume", id, "--wait", "--set", "count=4")
	rig.Equal(t, "what ran with one more", append(want, "3 200 scavenge 20:00"), sortedLines(r.Read("ran")))
	for _, command := range []string{"status", "events"} {
		rig.Mentions(t, r.Expect(0, command, id).Stdout, "resources.memory from 100M to 200M", "count from 3 to 4")
	}
}

func TestDrawsOutliveAChangeOfCount(t *testing.T) {
	r := rig.Local(t)
	const spec = "count: 3\nfederate: {rounds: 4, fraction: 0.67, seed: 7, strategy: fedadam}\n"
	whole := r.Submit(spec + "command: toy")
	id := r.Submit(spec + "command: if [ $FEDSUB_ROUND = 3 ]; then touch held; ./gate go; fi; toy")
	r.AwaitFile("held")
	r.Expect(0, "cancel", id)
	r.Write("go", "")

	rig.Mentions(t, r.Expect(2, "resume", id, "--set", "count=1").Stderr, "--set federate.clients=3")
	r.Expect(0, "resume", id, "--set", "count=1", "--set", "federate.clients=3")
	s := r.Wait(0, id)
	rig.Equal(t, "the workers", 1, len(s.Workers))
	rig.Equal(t, "the model's bytes", r.Read(r.Wait(0, whole).Model), r.Read(s.Model))
	r.Expect(0, "report", id, "-o", "report.html") // its history has ranks that are gone
}

func TestGoodputStillCountsTheTimeOfDroppedRanks(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit("{command: toy, count: 3, federate: {rounds: 2, clients: 3}}", "--wait")
	r.Expect(0, "resume", id, "--rounds", "3", "--set", "count=1", "--wait")
	run, held := r.Open(id), 0.0
	state, err := run.State().Read()
	rig.Must(t, err)
	rounds := state.Value.Rounds
	for rank := range 3 {
		worker, err := run.Worker(record.WorkerID{Group: "main", Rank: rank}).Read()
		rig.Must(t, err)
		for _, a := range worker.Value.Attempts {
			held += min(a.End.Sub(a.Start), rounds.Opened.Sub(a.Start)).Seconds()
		}
	}
	if got, want := *r.Status(id).Goodput, rounds.Newest().Trained/held; math.Abs(got-want) > 1e-6 {
		t.Errorf("the goodput is %g, want %g", got, want)
	}

	versions, _ := filepath.Glob(run.Path("workers", "main.2", "*.json"))
	for _, path := range versions {
		rig.Must(t, os.Remove(path))
	}
	rig.Equal(t, "that there is a goodput without that rank's record", false, r.Status(id).Goodput != nil)
}

func TestOptimizerStateOutlivesAChangeOfRate(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit("{command: toy, federate: {rounds: 2, strategy: {name: fedavgm, lr: 0.5, momentum: 0.8}}}", "--wait")
	r.Expect(0, "resume", id, "--rounds", "3", "--set", "federate.strategy.lr=0.25")
	got, err := toy.Read(r.Wait(0, id).Model)
	rig.Must(t, err)
	for i, value := range got {
		var want, momentum float64
		for round, rate := range []float64{0.5, 0.5, 0.25} {
			momentum = 0.8*momentum + float64(round+1+i) - want/2
			want += rate * momentum
		}
		rig.Equal(t, fmt.Sprint("value ", i), want, value, cmpopts.EquateApprox(1e-5, 0))
	}
}

// The waiter is frozen from the first life into the second, whose run has one more worker.
func TestAWaiterFollowsTheRevision(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit("command: touch up.$FEDSUB_RANK; ./gate go")
	waiter := r.Command("wait", id, "--timeout", "4m")
	said, err := os.Create(r.Path("said"))
	rig.Must(t, err)
	defer said.Close()
	waiter.Stderr = said
	rig.Must(t, waiter.Start())
	testenv.Await(t, "the waiter to watch", func() bool { return strings.Contains(r.Read("said"), "main.0 started") })
	rig.Must(t, waiter.Process.Signal(syscall.SIGSTOP))

	r.Expect(0, "cancel", id)
	r.Expect(0, "resume", id, "--set", "count=2")
	rig.Must(t, waiter.Process.Signal(syscall.SIGCONT))
	r.Write("go", "")
	if err := waiter.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, r.Read("said"))
	}
	rig.Mentions(t, r.Read("said"), "count from 1 to 2", "main.1 finished")
}

func TestTheRevisionOutlivesADamagedState(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit("{command: 'echo $NOTE >>notes; test -e mended', retries: 0, env: {NOTE: old}}")
	r.Wait(3, id)
	r.Expect(3, "resume", id, "--set", "env.NOTE=new", "--wait")
	rig.Must(t, os.RemoveAll(r.Open(id).Path("state")))
	r.Expect(0, "cancel", id)
	r.Write("mended", "")
	r.Expect(0, "resume", id, "--wait")
	rig.Equal(t, "the notes", "old\nnew\nnew\n", r.Read("notes"))
}
