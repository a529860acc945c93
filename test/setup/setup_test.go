// Package setup tests, through the real program, the commands that take a user from an archive to
// an unattended run.
package setup

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/worker/executor"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func TestMain(m *testing.M) { rig.Main(m) }

// slow marks a test that takes many seconds and has nothing for the race detector.
func slow(t *testing.T) {
	t.Helper()
	if testing.Short() {
		t.Skip("is slow")
	}
	t.Parallel()
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

// run runs another program as the rig's user would, and returns all that it printed.
func run(r *rig.Rig, program string, args ...string) string {
	r.T.Helper()
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Env = r.Dir, r.Env
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.T.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return string(out)
}

// shadow puts a script in front of a program on the rig's PATH, and returns its path.
func shadow(r *rig.Rig, program, script string) string {
	path := r.Write("../shadows/"+program, "#!/bin/sh\n"+script+"\n")
	r.Env = append(r.Env, "PATH="+filepath.Dir(path)+":"+executor.Getenv(r.Env, "PATH"))
	return path
}

// serveVast points the rig at a stand-in, without giving it the key.
func serveVast(r *rig.Rig, c vasttest.Config) *vasttest.Server {
	r.T.Helper()
	server, err := vasttest.Start(c)
	if err != nil {
		r.T.Fatal(err)
	}
	r.T.Cleanup(func() { _ = server.Close() })
	r.Env = append(r.Env, "VAST_URL="+server.URL)
	return server
}

// with returns the same user with more variables.
func with(r *rig.Rig, env ...string) *rig.Rig {
	other := *r
	other.Env = slices.Concat(r.Env, env)
	return &other
}
