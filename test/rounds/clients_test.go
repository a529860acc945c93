package rounds

import (
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

func TestResultDoesNotDependOnWhoTrained(t *testing.T) {
	r := rig.Local(t)
	const spec = "command: toy\nfederate: {rounds: 3, clients: 20, fraction: 0.25, seed: 7, strategy: fedadam}"
	alone := r.Status(r.Submit(spec, "--wait"))
	three := r.Status(r.Submit(spec, "--wait", "--count", "3"))
	rig.Equal(t, "the model's bytes", r.Read(alone.Model), r.Read(three.Model))
	drawn := participants(r, alone.ID)
	rig.Equal(t, "the clients", drawn, participants(r, three.ID))
	for _, clients := range drawn {
		if len(slices.Compact(slices.Clone(clients))) != 5 || clients[4] >= 20 {
			t.Errorf("%v is not a quarter of 20 clients", clients)
		}
	}
	if slices.Equal(drawn[0], drawn[1]) {
		t.Errorf("two rounds drew the same clients: %v", drawn)
	}

	other := r.Status(r.Submit(spec, "--wait", "--count", "2", "--set", "federate.seed=8", "--set", "federate.strategy=fedavg"))
	r.CheckModel(other, participants(r, other.ID))
	if cmp.Equal(drawn, participants(r, other.ID)) {
		t.Errorf("two seeds drew the same clients: %v", drawn)
	}
}

// holdOne has rank 1 stop in the first client that it takes. Rank 0 does the rest meanwhile.
const holdOne = `
count: 2
retries: 0
command: |
  if [ $FEDSUB_RANK.$FEDSUB_ATTEMPT = 1.1 ]; then echo $FEDSUB_CLIENT >held; ./gate go; . ./go; else ./gate held; fi
  echo $FEDSUB_CLIENT >>trained.$FEDSUB_RANK
  toy
federate: {rounds: 1, clients: 5, init: first.safetensors}`

func TestAnyFreeWorkerTakesTheNextClient(t *testing.T) {
	t.Parallel()
	for _, fate := range []string{"slow", "failed", "killed"} {
		t.Run(fate, func(t *testing.T) {
			r := rig.Local(t)
			save(r, "first.safetensors", tensor())
			id := r.Submit(holdOne)
			trained := func(rank int) []string { return strings.Fields(r.Read("trained." + strconv.Itoa(rank))) }
			testenv.Await(t, "rank 0 to train four clients", func() bool { return len(trained(0)) == 4 })
			held := strings.Fields(r.Read("held"))
			switch fate {
			case "slow":
				r.Write("go", "")
			case "failed":
				r.Write("exit", "exit 9")
				rig.Must(t, syscall.Rename(r.Path("exit"), r.Path("go")))
			case "killed":
				rig.Must(t, syscall.Kill(r.Status(id).Workers[1].Attempts[0].PID, syscall.SIGKILL))
			}
			s := r.Wait(0, id)
			r.CheckModel(s, toy.Everyone(5, 1))
			rig.Equal(t, "the clients trained", []string{"0", "1", "2", "3", "4"}, slices.Sorted(slices.Values(append(trained(0), trained(1)...))))
			switch fate {
			case "slow":
				rig.Equal(t, "the slow worker's clients", held, trained(1))
			case "failed":
				rig.Equal(t, "the client taken over", held, trained(0)[4:])
			case "killed":
				rig.Equal(t, "the killed attempt", record.Lost, s.Workers[1].Attempts[0].Cause)
			}
		})
	}
}

func TestStateFollowsTheClient(t *testing.T) {
	r := rig.Local(t)
	save(r, "first.safetensors", tensor())
	r.Submit(`
count: 2
command: echo $FEDSUB_CLIENT.$FEDSUB_ROUND >>"$FEDSUB_STATE/seen"; cp "$FEDSUB_STATE/seen" seen.$FEDSUB_CLIENT; toy
federate: {rounds: 2, clients: 3, init: first.safetensors}`, "--wait")
	for _, client := range []string{"0", "1", "2"} {
		rig.Equal(t, "the client's state", client+".1\n"+client+".2\n", r.Read("seen."+client))
	}
}

func TestFractionOfRanks(t *testing.T) {
	r := rig.Local(t)
	s := r.Status(r.Submit("count: 4\ncommand: toy\nfederate: {rounds: 5, fraction: 0.5}", "--wait"))
	r.CheckModel(s, participants(r, s.ID))
	for _, record := range r.Records(s.ID, "round") {
		rig.Equal(t, "the number of clients", 2, len(record.Clients))
		for _, c := range record.Clients {
			rig.Equal(t, "the rank of a client", c.Client, c.Rank)
		}
	}
}

func TestPin(t *testing.T) {
	r := rig.Local(t)
	s := r.Status(r.Submit("count: 2\ncommand: toy\nfederate: {rounds: 2, clients: 3, pin: {2: [local]}}", "--wait"))
	r.CheckModel(s, toy.Everyone(3, 2))
	for _, clients := range []string{"", "clients: 3,"} {
		spec := r.Write("job.yaml", "count: 2\ncommand: toy\nfederate: {rounds: 2, "+clients+" pin: {1: [slurm]}}")
		rig.Mentions(t, r.Expect(2, "submit", spec).Stderr, "pin", "client 1", "slurm")
	}
}
