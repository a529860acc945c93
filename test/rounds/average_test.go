package rounds

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp/cmpopts"
	"gonum.org/v1/gonum/floats"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

func checkDemo(r *rig.Rig, backend string, flags ...string) rig.Result {
	result := r.Expect(0, append([]string{"demo", "--json"}, flags...)...)
	var s view.Status
	rig.Must(r.T, json.Unmarshal([]byte(result.Stdout), &s))
	if s.State != record.Finished || s.Backend != backend || len(s.Workers) < 4 || s.Round > 40 || s.Metrics["accuracy"] < 0.95 || s.Metrics["accuracy"] > 1 {
		r.T.Errorf("the demo %s on %s with %d workers, after %d rounds, with %v", s.State, s.Backend, len(s.Workers), s.Round, s.Metrics)
	}
	return result
}

func TestDemo(t *testing.T) {
	rig.Mentions(t, checkDemo(rig.Local(t), "local").Stderr, "running locally")
}

func TestRoundsAreWeightedAndRecorded(t *testing.T) {
	r := rig.Local(t)
	id := r.Submit(`
count: 3
command: toy && echo "{\"samples\":$((FEDSUB_CLIENT+1)),\"metrics\":{\"loss\":$((6*FEDSUB_CLIENT+FEDSUB_ROUND))}}" >"$FEDSUB_RESULT"
federate: {rounds: 4}`)
	s := r.Await(id, "the end, with nobody waiting", rig.Ended)
	rig.Equal(t, "the end", "finished 4/4", fmt.Sprintf("%s %d/%d", s.State, s.Round, s.Rounds))
	r.CheckModel(s, toy.Everyone(3, 4))
	rig.Equal(t, "the clients", toy.Everyone(3, 4), participants(r, id))
	near := cmpopts.EquateApprox(1e-6, 0)
	rig.Equal(t, "the metrics", map[string]float64{"loss": 12}, s.Metrics, near)
	for i, record := range r.Records(id, "round") {
		before, after := toy.Expect(toy.Everyone(3, i)...), toy.Expect(toy.Everyone(3, i+1)...)
		// The loss is (1*0 + 2*6 + 3*12) / 6, plus the round.
		want := []float64{6, float64(8 + i + 1), floats.Norm(after, 2), floats.Distance(after, before, 2)}
		rig.Equal(t, "samples, loss and norms", want, []float64{float64(record.Samples), record.Metrics["loss"], record.Norm, record.ChangeNorm}, near)
		if record.Seconds <= 0 {
			t.Errorf("round %d took %v s", record.Round, record.Seconds)
		}
	}
	for _, w := range r.Wait(0, id).Workers {
		rig.Equal(t, "one attempt serves every round", "done", causes(w))
	}
}

func TestRoundVariables(t *testing.T) {
	r := rig.Local(t)
	save(r, "first.safetensors", tensor())
	const spec = `
count: 2
command: |
  echo x >>"$FEDSUB_STATE/turns"
  echo "$FEDSUB_GROUP $FEDSUB_RANK/$FEDSUB_WORLD_SIZE $FEDSUB_BACKEND #$FEDSUB_ATTEMPT round $FEDSUB_ROUND client $FEDSUB_CLIENT/$FEDSUB_CLIENTS turn $(grep -c x "$FEDSUB_STATE/turns")" >>"$FEDSUB_RUN.$FEDSUB_RANK"
  echo "$FEDSUB_SEED" >"$FEDSUB_RUN.seed.$FEDSUB_ROUND.$FEDSUB_CLIENT"
  [ "$FEDSUB_RANK.$FEDSUB_ROUND.$FEDSUB_ATTEMPT" != 1.2.1 ] && toy
federate: {rounds: 2, init: first.safetensors}`
	seeds := func(seed string) (all []string) {
		id := r.Submit(spec, "--wait", "--set", "federate.seed="+seed)
		rig.Equal(t, "what rank 1 saw", `main 1/2 local #1 round 1 client 1/2 turn 1
main 1/2 local #1 round 2 client 1/2 turn 2
main 1/2 local #2 round 2 client 1/2 turn 3
`, r.Read(id+".1"))
		for _, turn := range []string{"1.0", "1.1", "2.0", "2.1"} {
			all = append(all, r.Read(id+".seed."+turn))
		}
		return all
	}
	first := seeds("1")
	rig.Equal(t, "the seeds of a second run", first, seeds("1"))
	all := slices.Sorted(slices.Values(append(first, seeds("2")...)))
	rig.Equal(t, "distinct seeds over seed, round and client", 8, len(slices.Compact(all)))
}

func TestFirstModel(t *testing.T) {
	t.Parallel()
	const command = `command: echo "$FEDSUB_ROUND ${FEDSUB_PARAMS##*.}" >>turns; toy` + "\ncount: 2\n"
	// Two clients add 5/3 * (1+i) to half of each value.
	fromSix := []float64{3 + 5.0/3, 10.0 / 3}
	for _, c := range []struct {
		name, init string
		format     weights.Format
		turns      string
		want       []float64
	}{
		{"round 0", "", weights.Safetensors, "0 \n1 safetensors\n1 safetensors\n", []float64{5.0 / 3, 10.0 / 3}},
		{"safetensors", "init: first.safetensors", weights.Safetensors, "1 safetensors\n1 safetensors\n", fromSix},
		{"pt", "init: first.pt", "pt", "1 pt\n1 pt\n", fromSix},
		{"npz", "init: first.npz", "npz", "1 npz\n1 npz\n", fromSix},
		{"command", `init: {command: 'echo init >>turns; cp first.pt "$FEDSUB_OUTPUT"', format: pt}`, "pt", "init\n1 pt\n1 pt\n", fromSix},
		{"command without a format", `init: {command: 'echo init >>turns; cp first.npz "$FEDSUB_OUTPUT"'}`, "npz", "init\n1 npz\n1 npz\n", fromSix},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := rig.Local(t)
			for _, name := range []string{"first.safetensors", "first.pt", "first.npz"} {
				save(r, name, tensor(6))
			}
			s := r.Status(r.Submit(command+"federate:\n  rounds: 1\n  "+c.init, "--wait"))
			rig.Equal(t, "the turns", c.turns, r.Read("turns"))
			rig.Equal(t, "the model", c.want, values(t, s.Model)[:2], cmpopts.EquateApprox(1e-6, 0))
			rig.Equal(t, "its format", "."+string(c.format), filepath.Ext(s.Model))
			rig.Equal(t, "it is a zip archive", c.format != weights.Safetensors, strings.HasPrefix(r.Read(s.Model), "PK"))
		})
	}
}

func TestBadFirstModelIsRefused(t *testing.T) {
	r := rig.Local(t)
	r.Write("junk.safetensors", "this is no model")
	for _, name := range []string{"junk.safetensors", "absent.pt"} {
		result := r.Expect(2, "submit", r.Write("job.yaml", "command: toy\nfederate: {rounds: 1, init: "+name+"}"))
		rig.Mentions(t, result.Stderr, name)
		runs, _ := filepath.Glob(r.Home + "/runs/*")
		rig.Equal(t, "what was submitted", "", result.Stdout+strings.Join(runs, " "))
	}
}

func TestStorageHoldsOnlyTheLastModels(t *testing.T) {
	r := rig.Local(t)
	const size = 1 << 16
	storage := filepath.Join(r.Root, "scratch")
	r.Configure(rig.SlowBeats + "storage: " + storage)
	s := r.Status(r.Submit(fmt.Sprintf("count: 2\ncommand: toy\nenv: {TOY_SIZE: %d}\nfederate: {rounds: 6}", size), "--wait"))
	r.CheckModel(s, toy.Everyone(2, 6))
	large := func(dir string) (paths []string) {
		rig.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			if info, err := entry.Info(); err == nil && info.Size() >= 4*size {
				paths = append(paths, path)
			}
			return nil
		}))
		return paths
	}
	rig.Equal(t, "weights in the home", nil, large(filepath.Join(r.Home, "runs")))
	if kept := large(storage); len(kept) != 2 || !slices.Contains(kept, s.Model) {
		t.Errorf("storage holds %q, and the model is %s", kept, s.Model)
	}
	rig.Equal(t, "the models", []string{"5", "6"}, modelsOnDisk(t, s))

	// The run keeps its place when the setting changes.
	r.Configure(rig.SlowBeats)
	r.Expect(0, "resume", s.ID, "--rounds", "7", "--wait")
	s = r.Status(s.ID)
	r.CheckModel(s, toy.Everyone(2, 7))
	rig.Mentions(t, s.Model, storage)
}

func TestFilesDoNotGrowWithRounds(t *testing.T) {
	r := rig.Local(t)
	files := func(rounds string) (n int) {
		id := r.Submit("count: 2\ncommand: toy\nfederate: {strategy: fedadam, clients: 3, rounds: "+rounds+"}", "--wait")
		rig.Must(t, filepath.WalkDir(r.Open(id).Path(), func(path string, _ fs.DirEntry, err error) error {
			if !strings.HasSuffix(path, ".usage.json") { // an attempt has one only if it lasts some seconds
				n++
			}
			return err
		}))
		return n
	}
	if few, many := files("5"), files("35"); many > few {
		t.Errorf("%d files after 5 rounds, and %d after 35", few, many)
	}
}
