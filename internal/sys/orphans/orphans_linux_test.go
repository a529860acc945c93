package orphans

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// Adoption applies to the whole process, so these tests are not parallel.
func TestMain(m *testing.M) {
	Adopt()
	os.Exit(m.Run())
}

func runCommand(cmd *exec.Cmd) error {
	wait, err := StartCommand(cmd)
	if err != nil {
		return err
	}
	return wait()
}

// leave runs a script that leaves a process behind, which writes its id to the file "pid".
func leave(t *testing.T, run func(*exec.Cmd) error, script string) (pid int, dir string) {
	t.Helper()
	dir = t.TempDir()
	cmd := exec.Command("sh", "-c", script+" & until [ -s pid ]; do sleep 0.01; done")
	cmd.Dir, cmd.SysProcAttr = dir, &syscall.SysProcAttr{Setpgid: true}
	if err := run(cmd); err != nil {
		t.Fatal(err)
	}
	text, _ := os.ReadFile(filepath.Join(dir, "pid"))
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil {
		t.Fatal(err)
	}
	return pid, dir
}

// exists counts a zombie too.
func exists(pid int) bool { return syscall.Kill(pid, 0) == nil }

const daemon = `setsid sh -c 'echo $$ >pid; exec sleep 600'`

func TestEndLeavesNoOrphan(t *testing.T) {
	for name, script := range map[string]string{
		"in a session of its own": daemon,
		"with no environment":     "env -i " + daemon,
		"that ignores SIGTERM":    `setsid sh -c 'trap "" TERM; echo $$ >pid; exec sleep 600'`,
		"under another":           `setsid sh -c "setsid sh -c 'echo \$\$ >pid; exec sleep 600' & wait"`,
	} {
		pid, _ := leave(t, runCommand, script)
		End(syscall.SIGTERM, 50*time.Millisecond, time.Minute)
		if exists(pid) {
			_ = syscall.Kill(pid, syscall.SIGKILL)
			t.Errorf("a process %s is left", name)
		}
	}
}

func TestAnOrphanHasTimeToActOnTheSignal(t *testing.T) {
	_, dir := leave(t, runCommand, `setsid sh -c 'trap "touch saved; exit" TERM; echo $$ >pid; while :; do sleep 0.01; done'`)
	End(syscall.SIGTERM, time.Minute, time.Minute)
	if _, err := os.Stat(filepath.Join(dir, "saved")); err != nil {
		t.Error(err)
	}
}

func TestAnOrphanThatExitsIsReaped(t *testing.T) {
	pid, _ := leave(t, runCommand, daemon)
	_ = syscall.Kill(pid, syscall.SIGKILL)
	testenv.Await(t, "the zombie to go", func() bool { return !exists(pid) })
}

func TestEndSparesWhatIsNotACommands(t *testing.T) {
	mail, _ := leave(t, RunUnadopted, daemon)
	job, _ := leave(t, runCommand, `ln -s "$(command -v sh)" fedsub; setsid ./fedsub -c 'echo $$ >pid; sleep 600; :'`)
	helper := exec.Command("sleep", "600")
	if err := helper.Start(); err != nil {
		t.Fatal(err)
	}
	End(syscall.SIGKILL, 0, time.Minute)
	for name, pid := range map[string]int{"a notification's child": mail, "a detached job": job, "a helper": helper.Process.Pid} {
		if !exists(pid) {
			t.Errorf("%s was ended", name)
		}
	}
	_, _, _ = syscall.Kill(mail, syscall.SIGKILL), syscall.Kill(-job, syscall.SIGKILL), helper.Process.Kill()
	_ = helper.Wait()
}
