// Package links tests what travels to and from other machines when that is large, slow, or has no room.
// Its machines are real SSH servers behind throttled links.
package links

import (
	"fmt"
	"os"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/box"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

func newUser(t *testing.T) *rig.Rig {
	t.Helper()
	box.Need(t)
	t.Parallel()
	return rig.New(t)
}

// until is a shell line that waits for a file.
func until(path string) string { return fmt.Sprintf("until [ -e %s ]; do sleep 0.05; done", path) }

func touch(t testing.TB, path string) {
	t.Helper()
	rig.Must(t, os.WriteFile(path, nil, 0o644))
}
