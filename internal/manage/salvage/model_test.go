package salvage

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newRun records a live federated run of one worker.
func newRun(t *testing.T) *store.Run {
	t.Helper()
	home, err := store.Create(sys.Real(), t.TempDir())
	must(t, err)
	r := &store.Run{Run: record.Run{ID: "net-aaaaa", Spec: spec.Spec{
		Backend: spec.Slurm, Groups: []spec.Group{{Name: "main", Count: 1}}, Federate: &spec.Federate{Group: "main", Rounds: 9},
	}}}
	must(t, home.Add(r, nil, func(s *record.State) error {
		s.Phase, s.Groups, s.Rounds = record.Running, map[string]*record.Group{"main": {}}, &record.Rounds{Target: 9, Serial: 1}
		return nil
	}))
	return r
}

func truncateState(t *testing.T, r *store.Run) {
	t.Helper()
	values, _ := filepath.Glob(r.Path("state", "*.json"))
	must(t, os.Truncate(values[0], 5))
}

func examined(t *testing.T, r *store.Run) *Remains {
	t.Helper()
	remains, err := Examine(r.Home, r.ID, "")
	must(t, err)
	return remains
}

// stage puts files in the models folder. A name that ends in ! is a model that is cut short.
func stage(t *testing.T, r *store.Run, names string) {
	t.Helper()
	for _, name := range strings.Fields(names) {
		name, cut := strings.CutSuffix(name, "!")
		path := r.Models(name)
		if strings.Contains(name, ".inbox") {
			must(t, os.MkdirAll(path, 0o700))
			continue
		}
		must(t, weights.Write(path, weights.Safetensors, []weights.Array{{Name: "w", DType: weights.F32, Shape: []int{1}, Values: []float64{1}}}))
		if cut {
			must(t, os.Truncate(path, 20))
		}
	}
}

func TestTheNewestModelThatIsKnownToHaveCommitted(t *testing.T) {
	const (
		eight, nine, rival = "9.a.round8.safetensors ", "10.b.round9.safetensors ", "10.c.round9.safetensors "
		roundNine          = `{"n": 1, "kind": "round", "round": {"round": 9}}` + "\n"
		none               = -1
	)
	for _, c := range []struct {
		name, files, journal string
		want                 int
	}{
		{"the inbox before it was tidied away", eight + nine + "10.x.inbox", "", 9},
		{"its closer died before the commit", eight + nine + "9.x.inbox/update 10.x.inbox", "", 8},
		{"a worker has used its inbox", eight + nine + "9.x.inbox/update 10.x.inbox/take", "", 9},
		{"the next commit was being staged", eight + nine + "9.x.inbox/update 10.x.inbox 11.d.model", "", 9},
		{"the journal has its round", eight + nine + "9.x.inbox/update 10.x.inbox", roundNine, 9},
		{"the journal has its round, but fell back", eight + nine + "9.x.inbox/update 10.x.inbox", roundNine + `{"n": 2, "kind": "fallback"}`, 8},
		{"it has a rival", eight + nine + rival + "10.x.inbox/take", "", 8},
		{"it is cut short", eight + "10.b.round9.safetensors! 10.x.inbox", "", 8},
		{"the first model never committed", "1.x.inbox/update 2.a.round0.safetensors", "", none},
		{"there are no files", "", "", none},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := newRun(t)
			stage(t, r, c.files)
			must(t, os.WriteFile(r.Path("journal", "host.jsonl"), []byte(c.journal), 0o600))
			truncateState(t, r)
			model, _, err := examined(t, r).NewestModel(t.Context(), round.Files{})
			if errors.Is(err, ErrNoModel) {
				model.Round = none
			} else {
				must(t, err)
			}
			if model.Round != c.want {
				t.Errorf("chose round %d, want %d", model.Round, c.want)
			}
		})
	}
}

func TestAWholeStatesChecksumsDecide(t *testing.T) {
	r := newRun(t)
	stage(t, r, "2.a.round1.safetensors 3.b.round2.safetensors 4.c.round3.safetensors")
	digest, err := weights.Sum(r.Models("2.a.round1.safetensors"))
	must(t, err)
	_, err = r.Change(func(s *record.State) error {
		s.Rounds.Models = []*record.Model{{Round: 1, File: "2.a.round1.safetensors", Digest: digest}, {Round: 2, File: "3.b.round2.safetensors"}}
		return nil
	})
	must(t, err)
	model, passedOver, err := examined(t, r).NewestModel(t.Context(), round.Files{})
	if err != nil || model.Round != 1 || len(passedOver) != 1 {
		t.Errorf("chose round %d, passing over %q: %v", model.Round, passedOver, err)
	}
}

func TestARestartHasTheRoundsAndTheBudgetThatRemain(t *testing.T) {
	remains := examined(t, newRun(t))
	remains.Run.Submission, remains.Run.Spec.Burst = "net-first", &spec.Burst{Budget: 5}
	remains.State.Rounds.Target, remains.State.Budget = 20, 8 // as after a resume
	restart, err := remains.Restart(remains.Run.Spec, Model{Round: 12, Path: "model"}, 0)
	must(t, err)
	if f := restart.Spec.Federate; f.Rounds != 8 || f.Init.File != "model" || restart.Spec.Burst.Budget != 8 || restart.Submission != "net-first" {
		t.Errorf("got %+v with %+v", restart, f)
	}
	if _, err := remains.Restart(remains.Run.Spec, Model{Round: 12}, 12); err == nil || !strings.Contains(err.Error(), "--rounds 24") {
		t.Errorf("with no round left: %v", err)
	}
}
