package remote

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/testenv/rig"
	"github.com/fedsub/fedsub/internal/testenv/toy"
	"github.com/fedsub/fedsub/internal/view"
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
	if slices.Sort(trained); len(trained) != 1+2*rounds || len(server.History()) != 2 || kills < 2*rounds {
		t.Errorf("after %d kills there were %d rentals, which trained %v", kills, len(server.History()), trained)
	}
}
