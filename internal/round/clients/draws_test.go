package clients

import (
	"slices"
	"testing"

	"github.com/fedsub/fedsub/internal/privacy"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func TestDrawsForScoringAndAsyncNeverChange(t *testing.T) {
	s := federated(spec.Federate{Clients: 100, Seed: 7, Evaluate: &spec.Evaluate{Clients: 0.03}})
	got := append(Scoring(s, 3), int(AsyncSeed(s, 2, 5)), DrawOne(s, []int{10, 20, 30, 40, 50}, 2, 5))
	if !slices.Equal(got, []int{39, 89, 94, 2114697424, 50}) {
		t.Errorf("got %#v", got)
	}
}

func TestWhoChoosesARoundsClients(t *testing.T) {
	secret := make(privacy.Secret, privacy.SecretBytes)
	for name, c := range map[string]struct {
		federate spec.Federate
		models   []*record.Model
		want     []int
	}{
		"one makes the first model": {spec.Federate{Fraction: 1, Privacy: &spec.Privacy{}}, nil, []int{0}},
		"the seed":                  {spec.Federate{Fraction: 1}, []*record.Model{{}}, []int{0, 1, 2, 3}},
		"the strategy's program":    {spec.Federate{Fraction: 1}, []*record.Model{{NextClients: []int{1, 3}}}, []int{1, 3}},
		"the secret":                {spec.Federate{Fraction: 0.5, Privacy: &spec.Privacy{}}, []*record.Model{{}}, secret.Draw(1, 4, 0.5)},
		"the secret draws nobody":   {spec.Federate{Fraction: 1e-9, Privacy: &spec.Privacy{}}, []*record.Model{{}}, nil},
	} {
		s, rounds := federated(c.federate), &record.Rounds{Target: 9, Models: c.models, Privacy: record.Privacy{Secret: secret}}
		if got := OfOpenRound(s, rounds); !slices.Equal(got, c.want) || NoneIsDrawn(s, rounds) != (c.want == nil) {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestWhereAWorkerIsOfUse(t *testing.T) {
	pins := map[int][]string{0: {"box1"}, 1: {spec.Slurm}}
	onBox, onRental := &record.Attempt{Backend: spec.SSH, Host: "box1"}, &record.Attempt{Backend: spec.Vast, Host: "box1"}
	for _, c := range []struct {
		group          string
		rank, clients  int
		attempt        *record.Attempt
		pinned, isUsed bool
	}{
		{"main", 0, 0, onBox, true, true},
		{"main", 0, 0, onRental, true, false},
		{"main", 2, 0, onRental, false, true},
		{"main", 1, 2, onBox, false, true},
		{"main", 1, 2, onRental, false, false},
		{"export", 0, 0, onRental, false, true},
	} {
		r, id := &record.Run{Spec: *federated(spec.Federate{Clients: c.clients, Pin: pins})}, record.WorkerID{Group: c.group, Rank: c.rank}
		if WorkerPinned(r, id) != c.pinned || WorkerFits(r, id, PlaceOf(c.attempt)) != c.isUsed {
			t.Errorf("%s with %d clients, on %s", id, c.clients, c.attempt.Backend)
		}
	}
}
