package watch_test

import (
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestRunsFromPython(t *testing.T) {
	python := testenv.Python(t)
	t.Parallel()
	r := rig.New(t)
	r.Expect(0, "init", "library")
	script, err := filepath.Abs("testdata/notebook.py")
	rig.Must(t, err)
	cmd := exec.Command(python, script)
	cmd.Dir, cmd.Env = r.Dir, append(r.Env, "PYTHONPATH="+r.Dir)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	contains(t, "the progress", string(out), "fedsub: round 3/3")
}
