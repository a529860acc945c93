package batch

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/provenance"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// gatedGroups holds the group main back until the test writes the file gate/open.
const gatedGroups = "groups: {gate: {command: 'touch gate/started; until test -e gate/open; do sleep 0.05; done'}, main: {after: gate}}\n"

func TestASweepAndItsResumeRunTheCodeOfSubmit(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Write(".gitignore", "gate/")
	r.Write("gate/closed", "")
	r.Write("train.sh", `test $N = 1 || test -e gate/mended || exit 1; echo old >results/$N; echo old >draft$N; mv draft$N model$N; echo x >stray`)
	ids := strings.Fields(r.Submit(gatedGroups + "command: sh train.sh\nsnapshot: true\nretries: 0\nsweep: {N: [1, 2]}\nsync: train.sh\noutputs: [results/, model1, model2]"))
	r.Write("train.sh", "echo new >results/$N")
	r.Write("gate/open", "")
	first := r.Wait(0, ids[0])
	r.Wait(3, ids[1])

	r.Expect(0, "gc", "--all", ids[0])
	r.Write("gate/mended", "")
	r.Expect(0, "resume", ids[1])
	second := r.Wait(0, ids[1])
	rig.Equal(t, "the outputs", strings.Repeat("old\n", 4), r.Read("results/1")+r.Read("results/2")+r.Read("model1")+r.Read("model2"))
	stray := filepath.Join(first.Code.Snapshot, "stray")
	rig.Equal(t, "the second run's code", view.Code{Snapshot: first.Code.Snapshot, Written: []string{stray}}, second.Code)
	rig.Equal(t, "the format", 2, r.Open(ids[1]).Format)
	rig.Mentions(t, r.Expect(0, "status", ids[1]).Stdout, first.Code.Snapshot, "wrote  stray there")

	rig.Mentions(t, r.Expect(0, "gc", "--all", ids[1]).Stderr, "is left alone", stray)
	rig.Equal(t, "the file that only the copy has", "x\n", r.Read(stray))
}

func TestGCFreesACodeSnapshotWithItsLastRun(t *testing.T) {
	t.Parallel()
	r := rig.New(t)
	r.Configure(rig.Quick + "storage: " + r.Path("scratch"))
	s := r.Wait(0, r.Submit("{command: 'echo x >out', outputs: out, snapshot: true}"))
	r.Expect(0, "gc", "--models", s.ID)
	if !strings.HasPrefix(s.Code.Snapshot, r.Path("scratch")) || !r.Exists(s.Code.Snapshot) {
		t.Fatalf("the copy is not in the storage: %s", s.Code.Snapshot)
	}
	rig.Mentions(t, r.Expect(0, "gc", "--all", s.ID).Stdout, "a code snapshot")
	if r.Exists(s.Spec.Snapshot.Root) || r.Read("out") != "x\n" {
		t.Error("the copy is left, or the output is not")
	}
}

func TestAnOrdinaryRunRecordsItsCommitAndWhatChanged(t *testing.T) {
	t.Parallel()
	testenv.Need(t, "git")
	r := rig.New(t)
	git := func(args ...string) string {
		cmd := exec.Command("git", append([]string{"-c", "user.name=test", "-c", "user.email=test@localhost"}, args...)...)
		cmd.Dir, cmd.Env = r.Dir, append(os.Environ(), "GIT_CONFIG_GLOBAL="+os.DevNull)
		out, err := cmd.Output()
		rig.Must(t, err)
		return strings.TrimSpace(string(out))
	}
	for _, name := range []string{"src/edited", "src/removed", "src/saved"} {
		r.Write(name, "old")
	}
	r.Write("gate/closed", "")
	git("init")
	git("add", "src")
	git("commit", "-m", "first")
	commit := git("rev-parse", "HEAD")
	id := r.Submit(gatedGroups + "command: 'true'\nsync: src")
	r.AwaitFile("gate/started")
	r.Write("src/edited", "edited")
	r.Write("src/saved", "old")
	rig.Must(t, os.Remove(r.Path("src/removed")))
	r.Write("gate/open", "")
	r.Wait(0, id)

	var status view.Status
	rig.Must(t, json.Unmarshal([]byte(r.Expect(0, "status", id, "--json").Stdout), &status))
	rig.Equal(t, "the code", view.Code{
		Git:     &provenance.Git{Commit: commit, Dirty: new(false)},
		Changed: &provenance.Change{Worker: "main.0", Files: []string{"src/edited", "src/removed"}, Count: 2},
	}, status.Code)
	rig.Equal(t, "the format", 1, r.Open(id).Format)
	rig.Mentions(t, r.Expect(0, "status", id).Stdout, "changed between submit and the start of main.0: src/edited, src/removed")
	dirty := r.Wait(0, r.Submit("command: 'true'"))
	rig.Mentions(t, r.Expect(0, "status", dirty.ID).Stdout, commit[:12]+", with uncommitted changes")
}

func TestACodeSnapshotInAContainer(t *testing.T) {
	testenv.Need(t, "apptainer")
	l := cluster(t)
	// Apptainer cannot bind a folder under the /dev that it makes itself.
	root, err := os.MkdirTemp("/tmp", "apptainer-")
	rig.Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	r := rig.At(t, root, lab.User(t, 0))
	r.UseCluster(l)
	image(r)
	r.Write(".gitignore", "data\nimage")
	r.Write("data/x", "data\n")
	r.Write("sub/.keep", "")
	r.Write("train.sh", "test -e /inside && cat ../data/x >../results/x")
	r.Wait(0, r.Submit(`{snapshot: true, retries: 0, workdir: sub, command: sh ../train.sh, outputs: results/,
		container: {image: image, options: [--containall], mounts: ["/usr:/usr:ro"]}}`))
	rig.Equal(t, "the output", "data\n", r.Read("results/x"))
}
