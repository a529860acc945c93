// Package remote tests runs on rentals and on the user's own machines, which are real SSH servers
// that cannot see the state or the project.
package remote

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/box"
	standin "github.com/fedsub/fedsub/internal/testing/market"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func TestMain(m *testing.M) { rig.Main(m) }

// brisk notices a silent machine within seconds, yet holds on a loaded one.
const brisk = rig.Quick + "heartbeat_timeout: 12s\n"

func slow(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("starts SSH servers")
	}
	box.Need(t)
	t.Parallel()
}

var (
	market, rentals       = standin.Start, standin.Rentals
	host, listed, outside = box.Host, box.Listed, box.Outside
)

// noDoubles checks, for a run of one worker, that it never had two rentals at once.
func noDoubles(t *testing.T, server *vasttest.Server) {
	t.Helper()
	history := slices.DeleteFunc(server.History(), func(i vasttest.Instance) bool { return i.Foreign })
	for i := 1; i < len(history); i++ {
		if before := history[i-1]; before.Destroyed.IsZero() || before.Destroyed.After(history[i].Created) {
			t.Errorf("%s was rented while %s existed", history[i].Label, before.Label)
		}
	}
}

// processes lists the user's processes that run one of fedsub's hidden commands.
func processes(r *rig.Rig, command string) []int {
	return slices.DeleteFunc(r.Processes(), func(pid int) bool {
		argv := strings.Split(r.Read(fmt.Sprintf("/proc/%d/cmdline", pid)), "\x00")
		return len(argv) < 2 || argv[1] != command
	})
}

func runningOn(backend string, n int) func(*view.Status) bool {
	return func(s *view.Status) bool {
		count := 0
		for _, w := range s.Workers {
			if w.State == record.Running && w.Attempts[len(w.Attempts)-1].Backend == backend {
				count++
			}
		}
		return count == n
	}
}

func backends(w view.Worker) (names []string) {
	for _, a := range w.Attempts {
		names = append(names, a.Backend)
	}
	return names
}

// allLocal returns the bytes of the model that a toy run gives on this machine alone.
func allLocal(t *testing.T, count, rounds, size int) string {
	t.Helper()
	r := rig.New(t)
	id := r.Submit(fmt.Sprintf("{command: toy, count: %d, env: {TOY_SIZE: %d}, federate: {rounds: %d}}", count, size, rounds))
	return r.Read(r.Wait(0, id).Model)
}

// holding lists the files under dir that contain the text.
func holding(dir, text string) (paths []string) {
	_ = filepath.WalkDir(dir, func(path string, entry os.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			if data, _ := os.ReadFile(path); bytes.Contains(data, []byte(text)) {
				paths = append(paths, path)
			}
		}
		return nil
	})
	return paths
}

func touch(t *testing.T, path string) {
	t.Helper()
	if err := os.WriteFile(path, nil, 0o644); err != nil {
		t.Fatal(err)
	}
}

// until is a shell line that waits for a file.
func until(path string) string { return fmt.Sprintf("until [ -e %s ]; do sleep 0.05; done", path) }
