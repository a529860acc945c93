package closing

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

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

func TestAnOldModelKeepsTheStatesThatMayYetBeWanted(t *testing.T) {
	for name, c := range map[string]struct {
		f                        spec.Federate
		optimizer, clientsStates bool
	}{
		"waiting for a score":           {spec.Federate{Keep: spec.Keep{State: true}}, false, false},
		"that may make it the best":     {spec.Federate{Keep: spec.Keep{State: true, Best: 1}}, true, true},
		"scored by a program's clients": {spec.Federate{StrategyCommand: spec.Command{Shell: "close"}, Evaluate: &spec.Evaluate{Clients: 1}}, true, true},
		"with keep.state off":           {spec.Federate{Keep: spec.Keep{Best: 1}}, false, false},
		"the base of a task, if late":   {spec.Federate{Async: &spec.Async{MaxStaleness: 2}}, false, true},
	} {
		old := &record.Model{Round: 1, Unscored: true, Optimizer: "optimizer", ClientStates: "states"}
		keep([]*record.Model{old, {Round: 2}, {Round: 3}}, &c.f)
		if (old.Optimizer != "") != c.optimizer || (old.ClientStates != "") != c.clientsStates {
			t.Errorf("%s: it is left as %+v", name, old)
		}
	}
}
