// Package rounds runs federated training through the real program, as a user would.
package rounds

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

func TestMain(m *testing.M) { rig.Main(m) }

// participants lists the clients of each round.
func participants(r *rig.Rig, id string) (rounds [][]int) {
	r.T.Helper()
	for _, record := range r.Records(id, "round") {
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
	rig.Must(t, err)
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
	rig.Must(r.T, weights.Write(r.Path(name), weights.Format(filepath.Ext(name)[1:]), arrays))
}

// modelsOnDisk lists the rounds whose models lie beside the newest one.
func modelsOnDisk(t testing.TB, s *view.Status) (rounds []string) {
	t.Helper()
	entries, err := os.ReadDir(filepath.Dir(s.Model))
	rig.Must(t, err)
	for _, entry := range entries {
		if _, after, ok := strings.Cut(entry.Name(), ".round"); ok {
			rounds = append(rounds, strings.TrimSuffix(after, ".safetensors"))
		}
	}
	return rounds
}
