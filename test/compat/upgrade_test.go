package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
	"github.com/fedsub/fedsub/vast/vasttest"
)

// A gate holds a toy run in round 3, once two rounds have committed.
type gate struct {
	t *testing.T
	// dir is outside the rig, so that hosts and rentals see it too.
	dir string
}

func newGate(t *testing.T) gate { return gate{t, t.TempDir()} }

// spec is a run of two workers and four rounds, with more keys if given.
func (g gate) spec(more string) string {
	hold := fmt.Sprintf("[ $FEDSUB_ROUND != 3 ] || { touch %[1]s/$FEDSUB_RANK.$FEDSUB_ATTEMPT; until [ -e %[1]s/open ]; do sleep 0.1; done; }", g.dir)
	return fmt.Sprintf("command: toy\ncount: 2\nfederate: {rounds: 4}\nenv: {TOY_BEFORE: %q}\n%s\n", hold, more)
}

// await waits until these attempts, each named RANK.ATTEMPT, stand at the gate.
func (g gate) await(attempts ...string) {
	g.t.Helper()
	for _, attempt := range attempts {
		testenv.Await(g.t, "attempt "+attempt+" to reach round 3", func() bool {
			_, err := os.Stat(filepath.Join(g.dir, attempt))
			return err == nil
		})
	}
}

func (g gate) open() { rig.Must(g.t, os.WriteFile(filepath.Join(g.dir, "open"), nil, 0o644)) }

// checkOpens has every command that shows a run show one that has committed two rounds.
func checkOpens(t *testing.T, r *rig.Rig, id string, state record.Phase) {
	t.Helper()
	status := r.Status(id)
	if status.State != state || status.Round != 2 {
		t.Errorf("%s is %s after round %d, not %s after round 2", id, status.State, status.Round, state)
	}
	r.CheckModel(status, toy.Everyone(2, 2))
	rig.Mentions(t, r.Expect(0, "status", id).Stdout, id, string(state))
	rig.Mentions(t, r.Expect(0, "list").Stdout, id)
	rig.Mentions(t, r.Expect(0, "logs", id).Stdout, "round 2 client 0", "round 2 client 1")
	rig.Mentions(t, r.Expect(0, "events", id).Stdout, "round 1/", "round 2/")
	r.Expect(0, "report", id, "-o", "report.html")
	rig.Mentions(t, r.Read("report.html"), id, "loss")
}

func TestEndedRunsOfTheOldProgramAreResumed(t *testing.T) {
	t.Parallel()
	r, g := rig.New(t), newGate(t)
	old := beforeUpgrade(t, r)
	finished := old.Submit("{command: toy, count: 2, federate: {rounds: 2}}")
	errored, aborted := old.Submit(failedSpec), old.Submit(g.spec(""))
	g.await("0.1", "1.1")
	old.Expect(0, "cancel", aborted)
	old.Wait(0, finished)
	old.Wait(3, errored)
	old.Wait(4, aborted)

	checkOpens(t, r, finished, record.Finished)
	r.Expect(0, "resume", finished, "--rounds", "5")
	r.CheckModel(r.Wait(0, finished), toy.Everyone(2, 5))

	checkOpens(t, r, aborted, record.Aborted)
	r.Expect(0, "resume", aborted)
	g.await("0.2", "1.2")
	checkOld(t, r, aborted, "worker", 2)
	g.open()
	r.CheckModel(r.Wait(0, aborted), toy.Everyone(2, 4))

	r.Write("mended", "")
	r.Expect(0, "resume", errored)
	r.Wait(0, errored)
	rig.Equal(t, "the stages that ran", "first\nsecond\n", r.Read("stages"))
}

// upgrade starts a run with the old program, and returns once it stands in round 3.
func upgrade(t *testing.T, r *rig.Rig, g gate, backend string) (id string) {
	t.Helper()
	id = beforeUpgrade(t, r).Submit(g.spec(backend))
	g.await("0.1", "1.1")
	testenv.Await(t, "the logs of round 2", func() bool { // those of other machines arrive a little later
		logs := r.Expect(0, "logs", id).Stdout
		return strings.Count(logs, "round 2 client") == 2
	})
	checkOpens(t, r, id, record.Running)
	return id
}

// runBeside has the new program do whole runs of its own in the same home, one of each format.
func runBeside(t *testing.T, r *rig.Rig, oldID, backend string) {
	t.Helper()
	federated := r.Submit("command: toy\ncount: 2\nfederate: {rounds: 3}\n" + backend)
	r.CheckModel(r.Wait(0, federated), toy.Everyone(2, 3))
	rig.Equal(t, "the format of a new federated run", 2, r.Open(federated).Format)
	rig.Mentions(t, beforeUpgrade(t, r).Expect(1, "status", federated).Stderr, "newer fedsub")

	id := r.Submit("command: 'true'\n" + backend)
	r.Wait(0, id)
	run := r.Open(id)
	if run.Rents() { // its state may come to list suspects
		rig.Equal(t, "the format of a new run that rents", 2, run.Format)
		rig.Mentions(t, beforeUpgrade(t, r).Expect(1, "status", id).Stderr, "newer fedsub")
		return
	}
	if run.Format != 1 || run.Build == r.Open(oldID).Build {
		t.Errorf("the new run has format %d and build %s; want format 1, and a build of its own", run.Format, run.Build)
	}
	if strings.Contains(r.Read(run.Path("run.json")), `"ray"`) {
		t.Error("a run of format 1 has a field of format 2")
	}
	rig.Equal(t, "the new run, as the old program sees it", record.Finished, beforeUpgrade(t, r).Status(id).State)
}

// finish opens the gate, and checks the model and how each worker's attempts ended.
func finish(t *testing.T, r *rig.Rig, g gate, id string, want ...[]record.Cause) {
	t.Helper()
	g.open()
	status := r.Wait(0, id)
	r.CheckModel(status, toy.Everyone(2, 4))
	var got [][]record.Cause
	for _, w := range status.Workers {
		var causes []record.Cause
		for _, a := range w.Attempts {
			causes = append(causes, a.Cause)
		}
		got = append(got, causes)
	}
	rig.Equal(t, "the ends of each worker's attempts", want, got)
	rig.Equal(t, "the home's format", true, strings.Contains(r.Read(filepath.Join(r.Home, "format.json")), `"format":1,`))
}

var (
	undisturbed = []record.Cause{record.Done}
	replaced    = []record.Cause{record.Lost, record.Done}
)

// killAll stops the processes before it kills them, so that none gets to notice another's end.
func killAll(pids []int) {
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGKILL} {
		for _, pid := range pids {
			_ = syscall.Kill(pid, signal)
		}
	}
}

func TestALiveLocalRunCarriesOn(t *testing.T) {
	t.Parallel()
	r, g := rig.New(t), newGate(t)
	id := upgrade(t, r, g, "backend: local")
	runBeside(t, r, id, "backend: local")
	checkOld(t, r, id, "worker", 2)
	if refusal := r.Expect(1, "shell", id).Stderr; !strings.Contains(refusal, "too old to open shells") {
		t.Errorf("a shell beside an old agent: %s", refusal)
	}

	r.Configure(rig.Quick + "ray: {poll_interval: 5s}\n") // a key that the old agents do not know

	// With no old process left, only the new program's ticks can replace the job.
	killAll(r.Processes())
	r.Start("wait", id)
	g.await("0.2", "1.2")
	checkOld(t, r, id, "worker", 2)
	finish(t, r, g, id, replaced, replaced)
}

func TestALiveSlurmRunCarriesOn(t *testing.T) {
	t.Parallel()
	cluster := lab.Start(t)
	r, g := rig.OnLab(t, cluster, nil), newGate(t)
	id := upgrade(t, r, g, "backend: slurm")
	runBeside(t, r, id, "backend: slurm")
	checkOld(t, r, id, "worker", 2)

	killAll(r.Processes())
	r.Start("wait", id)
	g.await("0.2", "1.2")
	checkOld(t, r, id, "worker", 2)
	finish(t, r, g, id, replaced, replaced)
	rig.Equal(t, "the jobs left in the queue", "", cluster.Run(t, "squeue", "-h"))
}

func TestALiveRunOnRentalsCarriesOn(t *testing.T) {
	t.Parallel()
	box.Need(t)
	r, g := rig.New(t), newGate(t)
	market, err := vasttest.Start(vasttest.Config{Machines: true, Hide: []string{r.Root}, Env: []string{"PATH=" + rig.Bin(t) + ":/usr/bin:/bin"}})
	rig.Must(t, err)
	t.Cleanup(func() { _ = market.Close() })
	r.Env = append(r.Env, "VAST_URL="+market.URL, "VAST_API_KEY="+market.Key)
	const backend = "backend: vast\nburst: {budget: 1}"
	id := upgrade(t, r, g, backend)
	runBeside(t, r, id, backend) // both programs now write the ledger and the listing
	checkOld(t, r, id, "ferry", 2)

	// The new program starts the old ferries again, and they take up the commands where they stand.
	killAll(processesOf(r, id, "ferry"))
	testenv.Await(t, "the ferries to die", func() bool { return len(processesOf(r, id, "ferry")) == 0 })
	r.Start("wait", id)
	checkOld(t, r, id, "ferry", 2)
	finish(t, r, g, id, undisturbed, undisturbed)

	rig.Equal(t, "the rentals that were made", 5, len(market.History()))
	rig.Equal(t, "the rentals that are left", 0, len(market.Instances()))
	cost := 0.0
	ids, err := r.Open(id).Home.Runs()
	rig.Must(t, err)
	for _, id := range ids {
		cost += r.Status(id).Cost
	}
	if cost < market.Spent()*0.98 {
		t.Errorf("the shared ledger counts $%v, less than the meter's $%v", cost, market.Spent())
	}
}
