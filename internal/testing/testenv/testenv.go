// Package testenv tells tests what this machine has. A test that needs more than Go skips with a
// reason, or fails when FEDSUB_TEST_ALL=1, so that CI cannot pass by skipping.
package testenv

import (
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

// Missing ends a test that cannot run here.
func Missing(t testing.TB, why string) {
	t.Helper()
	if os.Getenv("FEDSUB_TEST_ALL") == "1" {
		t.Fatalf("FEDSUB_TEST_ALL is set, but this test %s", why)
	}
	t.Skip(why)
}

// Need ends the test unless every program is on PATH.
func Need(t testing.TB, programs ...string) {
	t.Helper()
	for _, program := range programs {
		if _, err := exec.LookPath(program); err != nil {
			Missing(t, "needs "+program+" on PATH")
		}
	}
}

// Root ends the test unless it runs as root.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "needs root")
	}
}

// Python returns the path of a python3 that has the modules, or ends the test.
func Python(t testing.TB, modules ...string) string {
	t.Helper()
	Need(t, "python3")
	python, _ := exec.LookPath("python3")
	const probe = "import importlib.util as u, sys; sys.exit(any(u.find_spec(m) is None for m in sys.argv[1:]))"
	if exec.Command(python, append([]string{"-c", probe}, modules...)...).Run() != nil {
		Missing(t, "needs python3 with "+strings.Join(modules, ", "))
	}
	return python
}

// Await polls until done reports true. The limit only turns a hang into a failure.
func Await(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(3 * time.Minute)
	for pause := 5 * time.Millisecond; !done(); pause = min(2*pause, 200*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}
