package desk

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"sync/atomic"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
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

// countingMachine returns a connection to a machine that only counts the slots that it is told to empty.
func countingMachine(t *testing.T) (*transport.Conn, *atomic.Int64) {
	var emptied atomic.Int64
	fromDesk, toMachine := io.Pipe()
	fromMachine, toDesk := io.Pipe()
	root, done := t.TempDir(), make(chan struct{})
	go func() {
		defer close(done)
		_ = transport.Serve(t.Context(), fromDesk, toDesk, root, func(_ context.Context, method string, _ json.RawMessage) (any, error) {
			if method == runner.MethodEnter {
				emptied.Add(1)
			}
			return false, nil
		})
	}()
	conn := transport.NewConn(fromMachine, toMachine)
	t.Cleanup(func() {
		_ = conn.Close()
		<-done
	})
	return conn, &emptied
}

func TestOnlySlotsThatAreSurelyUnusedAreEmptied(t *testing.T) {
	for _, c := range []struct {
		name, missing string
		emptied       int64
	}{
		{"the job has one of the two slots", "nothing", 1},
		{"the run's record does not show", "run.json", 0},
		{"the run's state does not show", "state", 0},
		{"the run has been deleted", "", 2},
	} {
		t.Run(c.name, func(t *testing.T) {
			home, err := store.Create(sys.Real(), t.TempDir())
			must(t, err)
			run := &store.Run{Run: record.Run{ID: "run", Spec: spec.Spec{Groups: []spec.Group{{Name: "main", Count: 1}}}}}
			must(t, home.Add(run, nil, func(s *record.State) error {
				s.Add(&record.Job{Backend: spec.SSH, Remote: &record.Remote{Host: "attic"}}, home.Now())
				return nil
			}))
			conn, emptied := countingMachine(t)
			d := &Desk{Home: home, Conn: conn, cell: home.Machine("attic")}
			must(t, d.cell.Init())
			_, err = d.cell.Update(func(m *record.Machine) error {
				m.Slots, m.Jobs = 2, []record.JobRef{{Run: run.ID, N: 1}}
				return nil
			})
			must(t, err)
			must(t, os.RemoveAll(run.Path(c.missing)))

			d.emptyUnusedSlots(t.Context())
			if emptied.Load() != c.emptied {
				t.Errorf("%d slots were emptied, want %d", emptied.Load(), c.emptied)
			}
		})
	}
}
