package round

import (
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
)

func federated(f spec.Federate) *spec.Spec {
	f.Group = "main"
	return &spec.Spec{Groups: []spec.Group{{Name: "main", Count: 4}}, Federate: &f}
}

// A run that is resumed by a later version must draw what this one would have.
func TestDrawsNeverChange(t *testing.T) {
	s := federated(spec.Federate{Clients: 100, Fraction: 0.05, Seed: 7})
	if got := clients.Selected(s, 3); !slices.Equal(got, []int{16, 60, 70, 72, 99}) {
		t.Errorf("clients %#v", got)
	}
	if got := clients.Seed(s, 3, 5); got != 2066658867 {
		t.Errorf("seed %d", got)
	}
}

func TestEveryClientIsDrawnAboutEquallyOften(t *testing.T) {
	s, counts := federated(spec.Federate{Clients: 20, Fraction: 0.25}), make([]int, 20)
	for round := 1; round <= 4000; round++ {
		selected := clients.Selected(s, round)
		if !slices.IsSorted(selected) || len(slices.Compact(selected)) != 5 {
			t.Fatalf("round %d drew %v", round, selected)
		}
		for _, client := range selected {
			counts[client]++
		}
	}
	if slices.Min(counts) < 900 || slices.Max(counts) > 1100 {
		t.Errorf("of an expected 1000: %v", counts)
	}
}

func TestAQuorumNeedsAPlaceForEachPinnedClient(t *testing.T) {
	s := federated(spec.Federate{Clients: 3, Fraction: 1, Pin: map[int][]string{0: {"slurm"}, 1: {"box"}}})
	crew := clients.Crew{0: {Backend: spec.Vast}, 1: {Backend: spec.Slurm}, 2: {Backend: spec.SSH, Host: "other"}}
	if clients.Quorate(s, 1, crew) {
		t.Error("nobody can train client 1")
	}
	crew[3] = (clients.Place{Backend: spec.SSH, Host: "box"})
	if !clients.Quorate(s, 1, crew) {
		t.Error("everyone has a place")
	}
}

func TestAnInboxShowsOnlyEachClientsPresentTry(t *testing.T) {
	in := &Inbox{slots: map[int]slot{}, selected: []int{0, 1, 2, 10}}
	for name := range strings.FieldsSeq(".x.tmp 0.0.done 1.0.done 1.0.void 10.10.done 10.9.void 2.0.take 2.0.void 2.1.take abc.update.pt") {
		in.note(name)
	}
	if owing := in.Owing(); !slices.Equal(owing, []int{1, 2}) || in.slots[1] != (slot{try: 1}) || in.slots[2] != (slot{try: 1, taken: true}) {
		t.Errorf("owing %v, with %+v", owing, in.slots)
	}
}

func TestKeepHoldsTheLastTheBestAndTheUnscored(t *testing.T) {
	f := &spec.Federate{Keep: spec.Keep{Last: 1, Best: 1, Metric: "loss", Mode: "min"}}
	var models []*record.Model
	for round, loss := range []float64{0, 5, 1, 4, 3, 6, 7} {
		model := &record.Model{Round: round, Optimizer: "o", Metrics: map[string]float64{"loss": loss}, Unscored: round == 3}
		models = keep(append(models, model), f)
	}
	got := map[int]string{}
	for _, m := range models {
		got[m.Round] = m.Optimizer
	}
	if diff := cmp.Diff(map[int]string{2: "", 3: "", 5: "o", 6: "o"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestOneWorkerCannotNameTheBuffers(t *testing.T) {
	by := func(rank int, buffers ...string) Update {
		return Update{Contribution: record.Contribution{Rank: rank}, Buffers: buffers}
	}
	for name, updates := range map[string][]Update{
		"alone":             {by(0, "mean")},
		"adding":            {by(0, "mean", "weight", "weight"), by(1, "mean")},
		"with many clients": {by(0, "mean", "weight"), by(0, "mean", "weight"), by(1, "mean")},
		"leaving out":       {by(0), by(1, "mean"), by(2, "mean")},
	} {
		if got := agreedBuffers(updates); !slices.Equal(got, []string{"mean"}) {
			t.Errorf("%s: %q", name, got)
		}
	}
}
