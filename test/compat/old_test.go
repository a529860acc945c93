package compat

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// oldCommit is the last one that knew only format 1.
const oldCommit = "6ec2d6b"

var oldBuild struct {
	once    sync.Once
	program string
	err     error
}

// oldProgram returns the path of the fedsub that oldCommit builds.
func oldProgram(t *testing.T) string {
	t.Helper()
	if testing.Short() {
		t.Skip("builds an old commit")
	}
	testenv.Need(t, "git", "tar")
	if git("cat-file", "-e", oldCommit+"^{commit}").Run() != nil {
		testenv.Missing(t, "needs commit "+oldCommit+" in git's history; `git fetch --unshallow` gets it")
	}
	bin := rig.Bin(t)
	oldBuild.once.Do(func() {
		oldBuild.program = filepath.Join(bin, "fedsub-"+oldCommit)
		oldBuild.err = buildOld(oldBuild.program)
	})
	rig.Must(t, oldBuild.err)
	return oldBuild.program
}

// git runs at the top of the repository, which may belong to another user when tests run as root.
func git(args ...string) *exec.Cmd {
	top, _ := filepath.Abs(filepath.Join("..", ".."))
	return exec.Command("git", append([]string{"-C", top, "-c", "safe.directory=" + top}, args...)...)
}

func buildOld(program string) error {
	source, err := os.MkdirTemp("", "fedsub-old-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(source)
	archive := filepath.Join(source, "source.tar")
	// With -trimpath the folder's name is no part of the build cache's keys.
	build := exec.Command("go", "build", "-C", source, "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", program, "./cmd/fedsub")
	build.Env = append(os.Environ(), "CGO_ENABLED=0")
	for _, step := range []*exec.Cmd{git("archive", "-o", archive, oldCommit), exec.Command("tar", "-xf", archive, "-C", source), build} {
		if out, err := step.CombinedOutput(); err != nil {
			return fmt.Errorf("%s: %w\n%s", step, err, out)
		}
	}
	return nil
}

// beforeUpgrade returns the same user, whose commands run the old program.
func beforeUpgrade(t *testing.T, r *rig.Rig) *rig.Rig {
	t.Helper()
	old := *r
	old.Program = oldProgram(t)
	return &old
}

// processesOf lists the user's processes that run one of fedsub's hidden commands for a run.
func processesOf(r *rig.Rig, id, command string) (pids []int) {
	for _, pid := range r.Processes() {
		argv := strings.Split(r.Read(fmt.Sprintf("/proc/%d/cmdline", pid)), "\x00")
		if len(argv) > 3 && argv[1] == command && argv[3] == id {
			pids = append(pids, pid)
		}
	}
	return pids
}

// checkOld fails the test unless there are that many such processes, and each runs the old program.
func checkOld(t *testing.T, r *rig.Rig, id, command string, count int) {
	t.Helper()
	var pids []int
	testenv.Await(t, fmt.Sprintf("%d processes of `fedsub %s`", count, command), func() bool {
		pids = processesOf(r, id, command)
		return len(pids) == count
	})
	want := r.Read(oldProgram(t))
	for _, pid := range pids {
		if r.Read(fmt.Sprintf("/proc/%d/exe", pid)) != want {
			t.Errorf("process %d, a `fedsub %s` of %s, is not the old program", pid, command, id)
		}
	}
}
