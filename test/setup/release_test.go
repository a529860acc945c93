package setup

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// build runs a program in the developer's own environment, which has Go's caches.
func build(t *testing.T, dir string, env []string, args ...string) {
	t.Helper()
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = dir, append(os.Environ(), env...)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%q: %v\n%s", args, err, out)
	}
}

func demoRuns(t *testing.T, r *rig.Rig, fedsub string) {
	t.Helper()
	run(r, "sh", "-c", `PATH=/usr/bin:/bin "$0" demo --json >status.json`, fedsub)
	if s := decode[view.Status](t, r.Read("status.json")); s.State != "finished" || s.Metrics["accuracy"] < 0.95 {
		t.Errorf("the demo %s with %v", s.State, s.Metrics)
	}
}

func TestInstalledOutsideTheCheckout(t *testing.T) {
	slow(t)
	testenv.Need(t, "bash", "tar", "gzip", "sha256sum", "git")
	root, _ := filepath.Abs("../..")
	t.Run("archive", func(t *testing.T) {
		r := rig.New(t)
		build(t, r.Dir, nil, root+"/scripts/release", "-o", ".", "-t", runtime.GOOS+"/"+runtime.GOARCH, "v9.8.7")
		name := "fedsub-v9.8.7-" + runtime.GOOS + "-" + runtime.GOARCH
		rig.Mentions(t, run(r, "sha256sum", "-c", "SHA256SUMS"), name+".tar.gz: OK")
		files := run(r, "tar", "-xvzf", name+".tar.gz")
		rig.Mentions(t, files, "/README.md", "/docs/spec.md", "/man/man1/fedsub.1", "/completions/_fedsub", "/fedsub.schema.json", "/examples/batch/primes.yaml")
		if strings.Contains(files, "_test.go") {
			t.Errorf("tests are in the archive:\n%s", files)
		}
		fedsub := r.Path(name + "/fedsub")
		rig.Mentions(t, run(r, fedsub, "version"), "v9.8.7")
		if runtime.GOOS == "linux" {
			rig.Mentions(t, run(r, fedsub, "doctor"), ", static")
		}
		demoRuns(t, r, fedsub)
	})
	t.Run("clone", func(t *testing.T) {
		if _, err := os.Stat(root + "/.git"); err != nil {
			testenv.Missing(t, "needs to run in a clone")
		}
		r := rig.New(t)
		build(t, r.Dir, nil, "git", "clone", "--quiet", "--depth=1", "file://"+root, "clone")
		build(t, r.Path("clone"), []string{"CGO_ENABLED=0", "GOBIN=" + r.Path("bin")}, "go", "install", "-trimpath", "./cmd/fedsub")
		if err := os.RemoveAll(r.Path("clone")); err != nil {
			t.Fatal(err)
		}
		demoRuns(t, r, r.Path("bin/fedsub"))
	})
}
