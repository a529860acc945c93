//go:build linux

package scale

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

// newUser returns a user with the default configuration, on a tmpfs so that no disk is measured.
// Its project has model.safetensors, with that many values.
func newUser(t testing.TB, values int) *rig.Rig {
	t.Helper()
	root, err := os.MkdirTemp("/dev/shm", "scale-")
	if err != nil {
		testenv.Missing(t, "needs /dev/shm")
	}
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	r := rig.At(t, root, nil)
	r.Configure("{}")
	// The programs in a home must be able to run, and many machines mount /dev/shm with noexec.
	if exec.Command(r.Write("probe", "#!/bin/sh\n")).Run() != nil {
		rig.Must(t, os.Mkdir(r.Home, 0o700))
		rig.Must(t, os.Symlink(t.TempDir(), r.Home+"/bin"))
	}
	array := weights.Array{Name: "w", DType: weights.F32, Shape: []int{values}, Values: make([]float64, values)}
	for i := range array.Values {
		array.Values[i] = float64(i%1000) / 1000
	}
	rig.Must(t, weights.Write(r.Path("model.safetensors"), weights.Safetensors, []weights.Array{array}))
	return r
}

// doNothing is a worker that hands the model back.
const doNothing = `exec cp "$FEDSUB_PARAMS" "$FEDSUB_OUTPUT"`

func federated(workers, rounds int, script string) string {
	return fmt.Sprintf("command: [sh, -c, %q]\nretries: 0\ncount: %d\nfederate: {rounds: %d, init: model.safetensors}\n", script, workers, rounds)
}

// train runs a spec to its end under `fedsub wait`, and returns its rounds.
func train(t testing.TB, r *rig.Rig, spec string) []*record.RoundRecord {
	t.Helper()
	id := r.Submit(spec)
	r.Expect(0, "wait", id)
	return roundsOf(t, r, id)
}

// roundsOf returns a finished run's rounds, each of which must have had every worker's update.
func roundsOf(t testing.TB, r *rig.Rig, id string) (rounds []*record.RoundRecord) {
	t.Helper()
	run := r.Open(id)
	v, err := run.State().Read()
	rig.Must(t, err)
	entries, err := run.Journal(v.Value)
	rig.Must(t, err)
	for _, entry := range entries {
		if entry.Kind == "round" && len(entry.Round.Clients) == len(run.Workers()) {
			rounds = append(rounds, entry.Round)
		}
	}
	if len(rounds) != run.Spec.Federate.Rounds {
		t.Fatalf("%d of %d rounds were whole", len(rounds), run.Spec.Federate.Rounds)
	}
	return rounds
}

func seconds(rounds []*record.RoundRecord) (each []float64) {
	for _, round := range rounds {
		each = append(each, round.Seconds)
	}
	return each
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// count returns how many lines have any of the texts.
func count(lines []string, texts ...string) (n int) {
	for _, line := range lines {
		if slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(line, text) }) {
			n++
		}
	}
	return n
}
