package clients

import (
	"slices"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func federated(f spec.Federate) *spec.Spec {
	f.Group = "main"
	return &spec.Spec{Groups: []spec.Group{{Name: "main", Count: 4}}, Federate: &f}
}

// A run that is resumed by a later version must draw what this one would have.
func TestDrawsNeverChange(t *testing.T) {
	s := federated(spec.Federate{Clients: 100, Fraction: 0.05, Seed: 7})
	if got := Selected(s, 3); !slices.Equal(got, []int{16, 60, 70, 72, 99}) {
		t.Errorf("clients %#v", got)
	}
	if got := Seed(s, 3, 5); got != 2066658867 {
		t.Errorf("seed %d", got)
	}
}

func TestEveryClientIsDrawnAboutEquallyOften(t *testing.T) {
	s, counts := federated(spec.Federate{Clients: 20, Fraction: 0.25}), make([]int, 20)
	for round := 1; round <= 4000; round++ {
		selected := Selected(s, round)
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
	crew := Crew{0: {Backend: spec.Vast}, 1: {Backend: spec.Slurm}, 2: {Backend: spec.SSH, Host: "other"}}
	if Quorate(s, &record.Rounds{}, crew) {
		t.Error("nobody can train client 1")
	}
	crew[3] = (Place{Backend: spec.SSH, Host: "box"})
	if !Quorate(s, &record.Rounds{}, crew) {
		t.Error("everyone has a place")
	}
}

func TestWhereAWorkerFits(t *testing.T) {
	pin := map[int][]string{0: {"slurm"}, 1: {"box"}}
	box := PlaceOf(&record.Attempt{Backend: spec.SSH, Host: "box"})
	nodeNamedBox := PlaceOf(&record.Attempt{Backend: spec.Slurm, Host: "box"})
	for name, c := range map[string]struct {
		clients      int
		id           record.WorkerID
		place        Place
		pinned, fits bool
	}{
		"on its host":               {0, record.WorkerID{Group: "main", Rank: 1}, box, true, true},
		"on a node of that name":    {0, record.WorkerID{Group: "main", Rank: 1}, nodeNamedBox, true, false},
		"not placed yet":            {0, record.WorkerID{Group: "main", Rank: 1}, Anywhere, true, true},
		"without a pin":             {0, record.WorkerID{Group: "main", Rank: 2}, box, false, true},
		"of another group":          {0, record.WorkerID{Group: "export"}, box, false, true},
		"pooled, with some to take": {2, record.WorkerID{Group: "main"}, box, false, true},
		"pooled, with none":         {2, record.WorkerID{Group: "main"}, Place{Backend: spec.Vast}, false, false},
	} {
		r := &record.Run{Spec: *federated(spec.Federate{Clients: c.clients, Pin: pin})}
		if pinned, fits := WorkerPinned(r, c.id), WorkerFits(r, c.id, c.place); pinned != c.pinned || fits != c.fits {
			t.Errorf("%s: pinned %t, fits %t", name, pinned, fits)
		}
	}
}

func TestHowManyWorkersEveryRoundNeeds(t *testing.T) {
	for want, f := range map[int]spec.Federate{4: {Fraction: 1}, 2: {Fraction: 1, Quorum: 2}, 3: {Fraction: 0.5, Quorum: 1}, 1: {Clients: 9, Fraction: 1}} {
		if got := Needed(federated(f)); got != want {
			t.Errorf("%+v needs %d", f, got)
		}
	}
}
