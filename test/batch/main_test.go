// Package batch runs batch jobs, gangs and ticks through the real program, as a user would.
package batch

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/testenv"
	"github.com/fedsub/fedsub/internal/testenv/lab"
	"github.com/fedsub/fedsub/internal/testenv/rig"
	"github.com/fedsub/fedsub/internal/view"
)

func TestMain(m *testing.M) {
	// These tests mostly wait, so more of them than there are cores run at once. -parallel overrules this.
	_ = flag.Set("test.parallel", "8")
	rig.Main(m)
}

// local starts a parallel test on a machine without Slurm.
func local(t *testing.T) *rig.Rig {
	t.Parallel()
	return equip(rig.New(t))
}

// cluster starts a parallel test with a cluster of its own. Each conf is a line of slurm.conf.
func cluster(t *testing.T, conf ...string) *lab.Lab {
	slow(t)
	return lab.Start(t, conf...)
}

func slow(t *testing.T) {
	if testing.Short() {
		t.Skip("starts a Slurm cluster")
	}
	t.Parallel()
}

// guest is an ordinary user of a cluster. Several share an account, each with a home of its own.
func guest(t *testing.T, l *lab.Lab) *rig.Rig { return equip(rig.OnLab(t, l, lab.User(t, 0))) }

// onLab starts a parallel test as the only user of a cluster.
func onLab(t *testing.T, conf ...string) (*rig.Rig, *lab.Lab) {
	l := cluster(t, conf...)
	return guest(t, l), l
}

// sharing starts a parallel subtest on a cluster that others use too.
func sharing(t *testing.T, l *lab.Lab) *rig.Rig {
	t.Parallel()
	return guest(t, l)
}

// everywhere runs a test on this machine, and on a cluster.
func everywhere(t *testing.T, test func(*testing.T, *rig.Rig)) {
	t.Parallel()
	t.Run("local", func(t *testing.T) { test(t, local(t)) })
	t.Run("slurm", func(t *testing.T) {
		r, _ := onLab(t)
		test(t, r)
	})
}

// Agents also look round at each heartbeat. With these configurations that is so rare that
// whatever is left to it hangs the test, and with slowPolls so does what is left to a poll.
const (
	slowBeats = "heartbeat_timeout: 2h\n"
	quick     = slowBeats + rig.Quick
	slowPolls = slowBeats + "slurm: {poll_interval: 1h}\n"
)

// equip sets the quick configuration, and adds ./gate FILE, which waits until that file exists.
func equip(r *rig.Rig) *rig.Rig {
	r.Configure(quick)
	r.Write("gate", "#!/bin/sh\nuntil [ -e \"$1\" ]; do sleep 0.1; done\n")
	return r
}

// wrap puts a script in front of one of Slurm's commands, for the user and for jobs. It runs in the
// project folder, and $real is the command.
func wrap(r *rig.Rig, program, script string) {
	r.T.Helper()
	real, err := exec.LookPath(program)
	must(r.T, err)
	path := r.Write("site/"+program, fmt.Sprintf("#!/bin/bash\nreal='%s'\ncd '%s'\n%s\n", real, r.Dir, script))
	r.Env = append(r.Env, "PATH="+filepath.Dir(path)+":"+rig.Bin(r.T)+":"+os.Getenv("PATH"))
}

// unattended waits for a run to end, with no fedsub process of its own.
func unattended(r *rig.Rig, id string, want store.Phase) *view.Status {
	r.T.Helper()
	s := r.Await(id, "the end, with nobody waiting", rig.Ended)
	if s.State != want {
		r.T.Fatalf("the run has %s, not %s: %s", s.State, want, s.Reason)
	}
	return s
}

// occupy has a stranger's job take GPUs of a node, and returns its id.
func occupy(t *testing.T, l *lab.Lab, node, gpus string) string {
	job := l.Run(t, "sbatch", "--parsable", "-o", "/dev/null", "-w", node, "--gres=gpu:"+gpus, "--wrap", "sleep 600")
	testenv.Await(t, "the stranger's job", func() bool { return l.Run(t, "squeue", "-h", "-j", job, "-o", "%T") == "RUNNING" })
	return job
}

// queued lists the jobs of a run that Slurm has not ended.
func queued(t *testing.T, l *lab.Lab, id string) []string {
	return slices.DeleteFunc(strings.Fields(l.Run(t, "squeue", "-ah", "-o", "%j")), func(name string) bool { return !strings.HasPrefix(name, id) })
}

func submissions(t *testing.T, l *lab.Lab) int { return l.RPCs(t, "REQUEST_SUBMIT_BATCH_JOB") }

func awaitFile(r *rig.Rig, names ...string) {
	r.T.Helper()
	for _, name := range names {
		testenv.Await(r.T, name, func() bool { return exists(r.Path(name)) })
	}
}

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

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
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

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func mentions(t testing.TB, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from %q", want, text)
		}
	}
}
