//go:build linux

package survive

import (
	"math"
	"math/rand/v2"
	"testing"

	"gonum.org/v1/gonum/floats"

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
		return toySpec(workers, rounds, "env: {TOY_SIZE: '100000'}\n"+top, "keep: {last: 99}, compress: "+compress)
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
				s.checkRounded(status, workers)
			}
			if left := server.Instances(); len(left) > 0 || len(server.History()) < 2 {
				t.Errorf("of %d rentals, these are left: %+v", len(server.History()), left)
			}
			s.checkKills("tick", "wait", "agent", "ferry", "connection", "rental")
		})
	}
}

func (s *storm) stormWithRental(server *vasttest.Server, rounds int, spec string) *view.Status {
	gates, calm := s.begin(spec, rounds)
	defer calm()
	for i, gate := range gates {
		// The rental has no gates, so it is fetching its model or sending its update when a round has just opened.
		s.await("the next round", func(status *view.Status) bool { return status.Model != "" && status.Round == i })
		s.upsetRental(server, i+1)
		gate.open()
		s.killOne("agent", "worker")
	}
	s.await("the end", rig.Ended)
	calm()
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

// checkRounded holds each model to what the one before it would give exactly, but for what int4 may round.
func (s *site) checkRounded(status *view.Status, clients int) {
	s.t.Helper()
	const halfStep = 1.0 / 14 // of the largest change, since four bits have seven steps to either side
	const float32Error = 1e-4
	run := s.Open(status.ID)
	state, err := run.State().Read()
	s.must(err)
	var models [][]float64
	for _, kept := range state.Value.Rounds.Models {
		values, err := toy.Read(run.Models(kept.File))
		s.must(err)
		models = append(models, values)
	}
	rig.Equal(s.t, "the kept models", status.Round+1, len(models))

	// These bound how far the rental's copy of the model is off, and the residual of each client there.
	copyError, residuals := 0.0, make([]float64, clients)
	for round := 1; round <= status.Round; round++ {
		last, exact, allowed := models[round-1], make([]float64, len(models[0])), 0.0
		for client, lastResidual := range residuals {
			update, share := toy.Train(last, round, client), float64(2*(client+1))/float64(clients*(clients+1))
			floats.AddScaled(exact, share, update)
			carried := copyError/2 + lastResidual
			residuals[client] = max(lastResidual, halfStep*(floats.Distance(update, last, math.Inf(1))+carried))
			allowed = max(allowed, share*(carried+residuals[client]))
		}
		if gap := floats.Distance(models[round], exact, math.Inf(1)); gap > allowed+float32Error {
			s.t.Errorf("round %d is off by %g, of which rounding explains only %g", round, gap, allowed)
		}
		copyError = halfStep * (floats.Distance(models[round], last, math.Inf(1)) + copyError)
	}
}
