// Package sites runs fedsub at sites with filters, limits and machines of their own.
package sites

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }

// wrap puts a script in front of one of Slurm's commands, for the user and for jobs. It runs in the
// project folder, and $real is the command.
func wrap(r *rig.Rig, program, script string) {
	r.T.Helper()
	real, err := exec.LookPath(program)
	rig.Must(r.T, err)
	path := r.Write("site/"+program, fmt.Sprintf("#!/bin/bash\nreal='%s'\ncd '%s'\n%s\n", real, r.Dir, script))
	r.Env = append(r.Env, "PATH="+filepath.Dir(path)+":"+rig.Bin(r.T)+":"+os.Getenv("PATH"))
}

// finishAlone waits for a run to finish, with no fedsub process of its own.
func finishAlone(r *rig.Rig, id string) *view.Status {
	r.T.Helper()
	status := r.Await(id, "the end, with nobody waiting", rig.Ended)
	if status.State != record.Finished {
		r.T.Fatalf("the run has %s: %s", status.State, status.Reason)
	}
	return status
}

// words returns those of a file, sorted.
func words(r *rig.Rig, name string) []string {
	return slices.Sorted(slices.Values(strings.Fields(r.Read(name))))
}
