package remote

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func TestVastAloneTrainsWithNobodyWatching(t *testing.T) {
	slow(t)
	r := rig.New(t)
	server := market(t, r, vasttest.Config{})
	foreign := server.AddForeign("someone else's")
	r.Env = append(r.Env, "PRIVATE=stays at home")
	r.Write("lib/hook.sh", `test -z "$PRIVATE" && test "$GREETING" = 'a "b" $c' && test "$READY" = yes && test ! -e `+r.Home+"/format.json")
	submitted := r.Expect(0, "submit", r.Write("job.yaml", `
backend: vast
count: 2
command: toy
env: {TOY_BEFORE: ./lib/hook.sh, GREETING: 'a "b" $c'}
sync: [lib]
federate: {rounds: 3}
burst: {budget: 1, setup: export READY=yes}`))
	if !strings.Contains(submitted.Stderr, "cron install") {
		t.Errorf("submit does not say that nothing drives the rentals:\n%s", submitted.Stderr)
	}
	status := r.Await(strings.TrimSpace(submitted.Stdout), "the ferries to finish and clean up", func(s *view.Status) bool { return s.State.Ended() && !s.Cleaning })
	r.CheckModel(status, toy.Everyone(2, 3))
	if status.State != "finished" || status.Cost <= 0 || status.Cost > 1 || status.Rate != 0 || len(server.History()) != 3 {
		t.Errorf("%s at a cost of $%v and $%v an hour, with instances %+v", status.State, status.Cost, status.Rate, server.History())
	}
	if status.Cost < server.Spent()*0.98 {
		t.Errorf("fedsub counts $%v, less than the meter's $%v", status.Cost, server.Spent())
	}
	if left := server.Instances(); len(left) != 1 || left[0].ID != foreign {
		t.Errorf("instances left: %+v", left)
	}
	if log := r.Read(status.Workers[1].Attempts[0].Log); !strings.Contains(log, "round 3 client 1") {
		t.Errorf("the log did not come home: %q", log)
	}
	if paths := holding(r.Root, server.Key); len(paths) > 0 {
		t.Errorf("the account key is in %v", paths)
	}
	if searches := server.Count(vasttest.Search); searches != 1 {
		t.Errorf("%d searches for one round of renting", searches)
	}
}

// takeGPUs fills the lab's GPUs but for free a100s, and returns what gives them back.
func takeGPUs(t *testing.T, l *lab.Lab, free int) (release func()) {
	t.Helper()
	var ids []string
	for node, gpus := range map[string]int{"a1": 4 - free, "a2": 4, "v1": 2} {
		ids = append(ids, l.Run(t, "sbatch", "--parsable", "-o", os.DevNull, "-w", node, fmt.Sprint("--gres=gpu:", gpus), "--wrap", "sleep 3600"))
	}
	testenv.Await(t, "the GPUs to be taken", func() bool { return strings.Count(l.Run(t, "squeue", "-h", "-o", "%T"), "RUNNING") == len(ids) })
	return func() { l.Run(t, append([]string{"scancel"}, ids...)...) }
}

func TestBurstTrainsOnBothSidesAndMovesBack(t *testing.T) {
	slow(t)
	l := lab.Start(t)
	r := rig.OnLab(t, l, nil)
	server := market(t, r, vasttest.Config{})
	release, gates := takeGPUs(t, l, 2), outside(t)
	id := r.Submit(fmt.Sprintf(`
count: 4
command: toy
resources: {gpus: 1}
env: {TOY_BEFORE: 'echo $FEDSUB_ROUND.$FEDSUB_CLIENT >> %[1]s/trained; [ $FEDSUB_ROUND != 4 ] || %[2]s'}
federate: {rounds: 8}
burst: {after: 1s, budget: 1, max_workers: 1}`, gates, until(gates+"/go")))
	r.Start("wait", id)
	// With the quorum at all four, two free GPUs and one rental are not enough.
	r.Await(id, "the wait to be explained", func(s *view.Status) bool { return strings.Contains(s.Reason, "queued") })
	r.Expect(0, "cancel", id)
	if n := len(server.History()); n > 0 {
		t.Fatalf("%d machines were rented for a quorum that was out of reach", n)
	}

	id = r.Submit(r.Read("job.yaml"), "--set", "burst.max_workers=2")
	r.Start("wait", id)
	r.Await(id, "three rounds on both sides", func(s *view.Status) bool { return s.Round == 3 && runningOn("vast", 2)(s) && runningOn("slurm", 2)(s) })
	release()
	r.Await(id, "the queued job to start", func(s *view.Status) bool {
		return !slices.ContainsFunc(s.Jobs, func(j view.Job) bool { return j.State == "queued" && !strings.Contains(j.Reason, "Dependency") })
	})
	testenv.Await(t, "the rentals to be asked back", func() bool {
		v, err := r.Open(id).State().Read()
		draining := 0
		for _, job := range v.Value.Jobs {
			if err == nil && job.Drain {
				draining++
			}
		}
		return draining == 2
	})
	touch(t, gates+"/go")
	status := r.Wait(0, id)
	if r.Read(status.Model) != allLocal(t, 4, 8, toy.Size) {
		t.Error("the model differs from an all-local run's")
	}
	for rank, want := range []string{"slurm", "slurm", "vast slurm", "vast slurm"} {
		if got := strings.Join(backends(status.Workers[rank]), " "); got != want {
			t.Errorf("rank %d ran on %q, not %q", rank, got, want)
		}
	}
	trained := strings.Fields(r.Read(gates + "/trained"))
	slices.Sort(trained)
	if len(trained) != 1+4*8 || len(slices.Compact(trained)) != 1+4*8 {
		t.Errorf("not every client was trained once in every round: %v", trained)
	}
	if left := l.Run(t, "squeue", "-h"); left != "" {
		t.Errorf("jobs were left:\n%s", left)
	}
}

func TestBatchWorkersBurstToOneSideAndTheirOutputsComeBack(t *testing.T) {
	slow(t)
	l := lab.Start(t)
	r := rig.OnLab(t, l, nil)
	market(t, r, vasttest.Config{})
	release, gates := takeGPUs(t, l, 0), outside(t)
	id := r.Submit(fmt.Sprintf(`
count: 2
command: |
  echo $FEDSUB_RANK >> %s/ran; %s
  mkdir -p results; echo $FEDSUB_BACKEND > "results/rank $FEDSUB_RANK"; echo x > stray
resources: {gpus: 1}
outputs: [results]
burst: {after: 500ms, budget: 1, max_workers: 1}`, gates, until(gates+"/go")))
	r.Start("wait", id)
	r.Await(id, "one worker to be rented", runningOn("vast", 1))
	r.AwaitFile(gates + "/ran") // the attempt runs some time before its command does
	release()
	r.Await(id, "the other to start at home", runningOn("slurm", 1))
	touch(t, gates+"/go")
	r.Wait(0, id)
	if got := r.Read("results/rank 0") + r.Read("results/rank 1"); got != "slurm\nvast\n" {
		t.Errorf("results: %q", got)
	}
	if ran := r.Read(gates + "/ran"); ran != "1\n0\n" {
		t.Errorf("ranks ran as %q", ran)
	}
}

func TestMinWorkersAreRentedAtOnceAndNeverQueued(t *testing.T) {
	slow(t)
	r := rig.New(t)
	market(t, r, vasttest.Config{})
	id := r.Submit("{count: 3, command: toy, federate: {rounds: 2, evaluate: {command: toy}}, burst: {budget: 1, min_workers: 1}}")
	status := r.Wait(0, id)
	r.CheckModel(status, toy.Everyone(3, 2))
	for i, want := range []string{"local", "local", "vast", "local"} {
		if got := slices.Compact(backends(status.Workers[i])); !slices.Equal(got, []string{want}) {
			t.Errorf("%s ran on %v, not %s", status.Workers[i].WorkerID, got, want)
		}
	}
}

func TestOffersRankByTheRunsRealCostAndRentNothing(t *testing.T) {
	slow(t)
	r := rig.New(t)
	server := market(t, r, vasttest.Config{Offers: []vasttest.Offer{
		{ID: 1, Price: 0.20, DownPrice: 0.04, UpPrice: 0.04}, {ID: 2, Price: 0.30}, {ID: 3, Price: 0.10, VRAMMB: 8000}, {ID: 4, Price: 0.90},
	}})
	spec := r.Write("job.yaml", "{backend: vast, command: toy, federate: {rounds: 2}, burst: {budget: 5, max_price: 0.6, gpu: {min_vram: 24G}}}")
	var quotes []struct {
		ID          int
		Rate, Total float64
	}
	if err := json.Unmarshal([]byte(r.Expect(0, "offers", spec, "--json").Stdout), &quotes); err != nil {
		t.Fatal(err)
	}
	if len(quotes) != 2 || quotes[0].ID != 2 || quotes[1].ID != 1 || quotes[1].Rate >= quotes[0].Rate {
		t.Errorf("quotes: %+v", quotes)
	}
	if out := r.Expect(0, "submit", spec, "--dry-run").Stdout; !strings.Contains(out, "would cost $0.3") {
		t.Errorf("the dry run lacks the hourly cost:\n%s", out)
	}
	if _, err := os.Stat(r.Home); server.Count(vasttest.Create) > 0 || err == nil {
		t.Error("looking rented something, or made the home")
	}
}

func TestARehearsalNeverMixesWithAnotherMarket(t *testing.T) {
	slow(t)
	r := rig.New(t)
	rehearsal := market(t, r, vasttest.Config{})
	rehearsal.Inject(vasttest.Search, vasttest.SearchQuota, 1)
	id := r.Submit("{backend: vast, command: 'true', burst: {budget: 1}}")
	other := market(t, r, vasttest.Config{})
	result := r.Expect(5, "wait", id, "--timeout", "2s")
	if other.Count(vasttest.Search)+other.Count(vasttest.Create) > 0 || !strings.Contains(result.Stderr, rehearsal.URL) {
		t.Errorf("the run went to another market, or does not say where it belongs:\n%s", result.Stderr)
	}
	r.Env = append(r.Env, "VAST_URL="+rehearsal.URL, "VAST_API_KEY="+rehearsal.Key)
	r.Wait(0, id)
}

func TestACheckpointingCommandKeepsItsRental(t *testing.T) {
	slow(t)
	r := rig.New(t)
	server := market(t, r, vasttest.Config{})
	id := r.Submit(`{backend: vast, checkpoint: true, time: 4s, burst: {budget: 1},
		command: 'until [ $(ls $FEDSUB_STATE | wc -l) = 6 ]; do mktemp -p $FEDSUB_STATE; sleep 1; done'}`)
	r.Start("wait", id)
	status := r.Await(id, "an end", func(s *view.Status) bool { return s.State.Ended() || len(server.History()) > 1 })
	if status.State != "finished" {
		t.Fatalf("it starts from nothing on a new rental: %+v", status.Workers[0].Attempts)
	}
	r.Wait(0, id)
}
