// Package rounds runs federated training through the real program, as a user would.
package rounds

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/testenv"
	"github.com/fedsub/fedsub/internal/testenv/lab"
	"github.com/fedsub/fedsub/internal/testenv/rig"
	"github.com/fedsub/fedsub/internal/testenv/toy"
	"github.com/fedsub/fedsub/internal/view"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more of them than there are cores run at once. -parallel overrules this.
	_ = flag.Set("test.parallel", "6")
	rig.Main(m)
}

// local starts a parallel test on a machine without Slurm.
func local(t *testing.T) *rig.Rig {
	t.Parallel()
	return equip(rig.New(t))
}

// onLab starts a parallel test as an ordinary user of a cluster of its own.
func onLab(t *testing.T) (*rig.Rig, *lab.Lab) {
	if testing.Short() {
		t.Skip("starts a Slurm cluster")
	}
	t.Parallel()
	l := lab.Start(t)
	return equip(rig.OnLab(t, l, lab.User(t, 0))), l
}

// Agents also look round at each heartbeat. With these configurations that is so rare that
// whatever is left to it hangs the test, and with slowPolls so does what is left to a poll.
const (
	slowBeats = "heartbeat_timeout: 2h\n"
	quick     = slowBeats + rig.Quick
	slowPolls = slowBeats + "slurm: {poll_interval: 1h}\n"
)

// equip sets the quick configuration, and adds ./gate FILE, which waits until that file exists.
func equip(r *rig.Rig) *rig.Rig {
	r.Configure(quick)
	r.Write("gate", "#!/bin/sh\nuntil [ -e \"$1\" ]; do sleep 0.1; done\n")
	return r
}

func awaitFile(r *rig.Rig, name string) {
	r.T.Helper()
	testenv.Await(r.T, name, func() bool { return exists(r.Path(name)) })
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, want, got T, options ...cmp.Option) {
	t.Helper()
	if diff := cmp.Diff(want, got, options...); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func mentions(t testing.TB, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from %q", want, text)
		}
	}
}

// records returns the journal's records of one kind, "round" or "score", without round 0.
func records(r *rig.Rig, id, kind string) (all []store.RoundRecord) {
	r.T.Helper()
	run := r.Open(id)
	v, err := run.State().Read()
	must(r.T, err)
	entries, err := run.Journal(v.Value)
	must(r.T, err)
	for _, entry := range entries {
		if entry.Kind == kind && entry.Round.Round > 0 {
			all = append(all, *entry.Round)
		}
	}
	return all
}

// participants lists the clients of each round.
func participants(r *rig.Rig, id string) (rounds [][]int) {
	r.T.Helper()
	for _, record := range records(r, id, "round") {
		var clients []int
		for _, c := range record.Clients {
			clients = append(clients, c.Client)
		}
		rounds = append(rounds, clients)
	}
	return rounds
}

// causes says how each of a worker's attempts ended.
func causes(w view.Worker) string {
	var all []string
	for _, a := range w.Attempts {
		all = append(all, string(a.Cause))
	}
	return strings.Join(all, " ")
}

func values(t testing.TB, path string) []float64 {
	t.Helper()
	w, err := toy.Read(path)
	must(t, err)
	return w
}

// tensor is a toy model's one tensor, with these values first and zeros after.
func tensor(first ...float64) weights.Array {
	w := make([]float64, toy.Size)
	copy(w, first)
	return weights.Array{Name: "w", DType: weights.F32, Shape: []int{toy.Size}, Values: w}
}

func save(r *rig.Rig, name string, arrays ...weights.Array) {
	r.T.Helper()
	must(r.T, weights.Write(r.Path(name), weights.Format(filepath.Ext(name)[1:]), arrays))
}

// modelsOnDisk lists the rounds whose models lie beside the newest one.
func modelsOnDisk(t testing.TB, s *view.Status) (rounds []string) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Dir(s.Model))
	must(t, err)
	for _, entry := range entries {
		if _, after, ok := strings.Cut(entry.Name(), ".round"); ok {
			rounds = append(rounds, strings.TrimSuffix(after, ".safetensors"))
		}
	}
	return rounds
}
