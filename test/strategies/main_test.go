// Package strategies runs, through the real program, what lets users change the algorithm: their own
// strategies, clients' states, scoring on clients, stopping, pace and async.
package strategies

import (
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

func TestMain(m *testing.M) { rig.Main(m) }

// withPython returns a user whose python3 has those modules.
func withPython(t *testing.T, modules ...string) *rig.Rig {
	testenv.Python(t, modules...)
	r := rig.Local(t)
	r.Env = append(r.Env, "OMP_NUM_THREADS=1")
	return r
}

func values(t testing.TB, path string) []float64 {
	t.Helper()
	w, err := toy.Read(path)
	rig.Must(t, err)
	return w
}

func clientsOf(rounds []record.RoundRecord) (all [][]int) {
	for _, round := range rounds {
		var clients []int
		for _, part := range round.Clients {
			clients = append(clients, part.Client)
		}
		all = append(all, clients)
	}
	return all
}
