// Package batch runs batch jobs, gangs and ticks through the real program, as a user would.
package batch

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestMain(m *testing.M) { rig.Main(m) }

// cluster starts a parallel test with a cluster of its own. Each conf is a line of slurm.conf.
func cluster(t *testing.T, conf ...string) *lab.Lab {
	t.Parallel()
	return lab.Start(t, conf...)
}

// sharing starts a parallel subtest on a cluster that others use too.
func sharing(t *testing.T, l *lab.Lab) *rig.Rig {
	t.Parallel()
	return rig.Guest(t, l, 0)
}

// everywhere runs a test on this machine, and on a cluster.
func everywhere(t *testing.T, test func(*testing.T, *rig.Rig)) {
	t.Parallel()
	t.Run("local", func(t *testing.T) { test(t, rig.Local(t)) })
	t.Run("slurm", func(t *testing.T) {
		r, _ := rig.Alone(t)
		test(t, r)
	})
}

// wrap puts a script in front of one of Slurm's commands, for the user and for jobs. It runs in the
// project folder, and $real is the command.
func wrap(r *rig.Rig, program, script string) {
	r.T.Helper()
	real, err := exec.LookPath(program)
	rig.Must(r.T, err)
	path := r.Write("site/"+program, fmt.Sprintf("#!/bin/bash\nreal='%s'\ncd '%s'\n%s\n", real, r.Dir, script))
	r.Env = append(r.Env, "PATH="+filepath.Dir(path)+":"+rig.Bin(r.T)+":"+os.Getenv("PATH"))
}

// unattended waits for a run to end, with no fedsub process of its own.
func unattended(r *rig.Rig, id string, want record.Phase) *view.Status {
	r.T.Helper()
	s := r.Await(id, "the end, with nobody waiting", rig.Ended)
	if s.State != want {
		r.T.Fatalf("the run has %s, not %s: %s", s.State, want, s.Reason)
	}
	return s
}

// queued lists the jobs of a run that Slurm has not ended.
func queued(t *testing.T, l *lab.Lab, id string) []string {
	return slices.DeleteFunc(strings.Fields(l.Run(t, "squeue", "-arh", "-o", "%j")), func(name string) bool { return !strings.HasPrefix(name, id) })
}

func submissions(t *testing.T, l *lab.Lab) int { return l.RPCs(t, "REQUEST_SUBMIT_BATCH_JOB") }

func awaitLines(r *rig.Rig, name string, n int) {
	r.T.Helper()
	testenv.Await(r.T, fmt.Sprint(n, " lines in ", name), func() bool { return len(lines(r, name)) >= n })
}

// lines returns a file's lines, sorted.
func lines(r *rig.Rig, name string) (all []string) {
	for line := range strings.Lines(r.Read(name)) {
		all = append(all, strings.TrimSuffix(line, "\n"))
	}
	slices.Sort(all)
	return all
}

// outcomes gives each worker's state, and how each of its attempts ended.
func outcomes(s *view.Status) (all []string) {
	for _, w := range s.Workers {
		text := fmt.Sprintf("%s %s:", w, w.State)
		for _, a := range w.Attempts {
			text += " " + string(a.Cause)
		}
		all = append(all, text)
	}
	return all
}

func asJSON(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}
