//go:build linux

package survive

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/market"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
	"github.com/fedsub/fedsub/vast/vasttest"
)

// Two workers are on the cluster, and one is on a rental behind a slow link.
func TestKillStormWithARental(t *testing.T) {
	parallel(t)
	box.Need(t)
	const workers, rounds = 3, 12
	spec := func(top, compress string) string {
		return toySpec(workers, rounds, "env: {TOY_SIZE: '100000'}\n"+top, "compress: "+compress)
	}
	for _, compress := range []string{"lossless", "int4"} {
		t.Run(compress, func(t *testing.T) {
			t.Parallel()
			s := &storm{site: newSite(t, watchful), chance: rand.New(rand.NewPCG(seed(t), 0)), kills: map[string]int{}}
			server := market.Start(t, s.Rig, vasttest.Config{})
			status := s.stormWithRental(server, rounds, spec("burst: {budget: 5, min_workers: 1, max_workers: 1}", compress))
			s.checkRounds(status, workers)
			if compress == "lossless" {
				_, want := undisturbed(t, spec("", "none"))
				s.checkBytes(status, want)
			} else {
				s.checkRounded(status, toy.Expect(toy.Everyone(workers, rounds)...))
			}
			if left := server.Instances(); len(left) > 0 || len(server.History()) < 2 {
				t.Errorf("of %d rentals, these are left: %+v", len(server.History()), left)
			}
			t.Logf("%d kills: %v", s.total(), s.kills)
			for _, kind := range []string{"tick", "wait", "agent", "ferry", "connection", "rental"} {
				if s.kills[kind] == 0 {
					t.Errorf("no %s was killed", kind)
				}
			}
		})
	}
}

func (s *storm) stormWithRental(server *vasttest.Server, rounds int, spec string) *view.Status {
	var gates []gate
	for round := 1; round <= rounds; round++ {
		gates = append(gates, s.shut(fmt.Sprint("before.", round)))
	}
	s.id = s.Submit(spec)
	ctx, stop := context.WithCancel(s.t.Context())
	var login sync.WaitGroup
	defer login.Wait()
	defer stop()
	for i, args := range [][]string{{"tick"}, {"wait", s.id}} {
		chance := rand.New(rand.NewPCG(s.chance.Uint64(), uint64(i)))
		login.Go(func() { s.harass(ctx, chance, args) })
	}
	for i, gate := range gates {
		// The rental has no gates, so it is fetching its model or sending its update when a round has just opened.
		s.await("the next round", func(status *view.Status) bool { return status.Model != "" && status.Round == i })
		s.upsetRental(server, i+1)
		gate.open()
		s.killOne("agent", "worker")
	}
	s.await("the end", rig.Ended)
	stop()
	login.Wait()
	return s.end(0)
}

// upsetRental leaves every third round in peace, so that there are differences to interrupt and not only full copies.
func (s *storm) upsetRental(server *vasttest.Server, round int) {
	for _, rental := range server.Instances() {
		// In round 1 it may still be getting fedsub, which would take long on a slow link.
		if rental.Machine == nil || round == 1 {
			continue
		}
		rental.Machine.Throttle(400_000)
		switch {
		case round == 7:
			server.Afflict(rental.ID, vasttest.Exited)
			s.count("rental")
		case round%3 == 0:
			s.killOne("ferry", "ferry")
		case round%3 == 2:
			rental.Machine.CutAfter(1 + s.chance.Int64N(10_000))
			s.count("connection")
		}
	}
}

// checkRounded allows for one update's rounding errors.
func (s *site) checkRounded(status *view.Status, want []float64) {
	s.t.Helper()
	got, err := toy.Read(status.Model)
	s.must(err)
	for i, value := range got {
		if exact := want[i%len(want)]; math.Abs(value-exact) > exact/100 {
			s.t.Fatalf("value %d is %g, and would be %g without rounding", i, value, exact)
		}
	}
}
