package remote

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func TestFerriesKilledAtRandomLoseAndRepeatNothing(t *testing.T) {
	slow(t)
	const rounds = 15
	r, gates := rig.New(t), outside(t)
	server := market(t, r, vasttest.Config{})
	id := r.Submit(fmt.Sprintf(`{backend: vast, count: 2, command: toy, retries: 0, federate: {rounds: %d}, burst: {budget: 1},
		env: {TOY_BEFORE: 'echo $FEDSUB_ROUND.$FEDSUB_CLIENT >> %s/trained; [ $FEDSUB_ROUND = 0 ] || %s'}}`, rounds, gates, until(gates+"/$FEDSUB_ROUND")))
	chance, kills := rand.New(rand.NewPCG(1, 1)), 0
	for round := 1; round <= rounds; round++ {
		r.Start("wait", id)
		r.Await(id, "the next round", func(s *view.Status) bool { return s.Model != "" && s.Round == round-1 })
		touch(t, fmt.Sprint(gates, "/", round))
		time.Sleep(time.Duration(chance.IntN(150)) * time.Millisecond) // where in the round the blow falls
		for _, pid := range slices.Concat(processes(r, "wait"), processes(r, "ferry")) {
			if syscall.Kill(pid, syscall.SIGKILL) == nil {
				kills++
			}
		}
	}
	r.CheckModel(r.Wait(0, id), toy.Everyone(2, rounds))
	trained := strings.Fields(r.Read(gates + "/trained"))
	slices.Sort(trained)
	if len(trained) != 1+2*rounds || len(server.History()) != 2 || kills < 2*rounds {
		t.Errorf("after %d kills there were %d rentals, which trained %v", kills, len(server.History()), trained)
	}
}

func TestAFrozenFerryIsCutOffBeforeItsSuccessorGoesOn(t *testing.T) {
	slow(t)
	r, gates := rig.New(t), outside(t)
	r.Configure(brisk + listed(r, 1, host(t, r, box.Options{})))
	// Each round notes how many servers, and so connections, the machine has.
	id := r.Submit(fmt.Sprintf(`{backend: ssh, command: toy, retries: 0, federate: {rounds: 2},
		env: {TOY_BEFORE: 'echo $FEDSUB_ROUND:$(grep -lsa "fedsub.fa[r]" /proc/[0-9]*/cmdline | wc -l) >> %s/ran; %s'}}`, gates, until(gates+"/$FEDSUB_ROUND")))
	ran := func(n int) func() bool {
		return func() bool { return len(strings.Fields(r.Read(gates+"/ran"))) >= n }
	}
	r.Start("wait", id)
	touch(t, gates+"/0")
	testenv.Await(t, "round 1", ran(2))
	frozen := processes(r, "ferry")
	signal := func(signal syscall.Signal) {
		for _, pid := range frozen {
			_ = syscall.Kill(pid, signal)
		}
	}
	signal(syscall.SIGSTOP)
	touch(t, gates+"/1")
	testenv.Await(t, "round 2", ran(3))
	signal(syscall.SIGCONT)
	testenv.Await(t, "the old ferry to leave", func() bool { return !slices.Contains(processes(r, "ferry"), frozen[0]) })
	touch(t, gates+"/2")
	r.CheckModel(r.Wait(0, id), toy.Everyone(1, 2))
	rig.Equal(t, "rounds and connections", "0:1\n1:1\n2:1\n", r.Read(gates+"/ran"))
}
