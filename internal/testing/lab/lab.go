// Package lab gives a test its own real Slurm cluster, through scripts/slurm-lab.
//
// The nodes are a1 and a2 (16 CPUs, 64,000 MiB, 4 a100, feature ib), v1 (8 CPUs, 32,000 MiB, 2 v100)
// and c1 (4 cores of 2 threads, 16,000 MiB). The partitions are main (the default, one day) and
// scavenge (four hours, preempted by main).
package lab

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// script is found before any test can change directory.
var script = findScript()

func findScript() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		path := filepath.Join(dir, "scripts", "slurm-lab")
		if _, err := os.Stat(path); err == nil {
			return path
		}
	}
	return "slurm-lab"
}

// Lab is a running cluster. Any number can run side by side.
type Lab struct {
	// Dir holds slurm.conf and log/. Every user can read it.
	Dir string
}

// Start boots a cluster that lasts until the test ends or its process dies. Each conf is an extra
// line of slurm.conf, such as "MinJobAge=2". The cluster has no accounting.
func Start(t testing.TB, conf ...string) *Lab {
	t.Helper()
	return start(t, "LAB_ACCT=0", conf)
}

// StartAccounting is Start with slurmdbd and MariaDB, for sacct, sacctmgr and --clusters=lab.
// It takes several seconds longer.
func StartAccounting(t testing.TB, conf ...string) *Lab {
	t.Helper()
	needDaemons(t, "slurmdbd", "mariadbd")
	return start(t, "LAB_ACCT=1", conf)
}

// StartFiltered is Start with a submit filter, which is the text of job_submit.lua.
func StartFiltered(t testing.TB, filter string, conf ...string) *Lab {
	t.Helper()
	return start(t, "LAB_LUA="+filter, conf)
}

// StartMixed is Start with c1 as a node of another architecture. It says that it is an i686, to Slurm
// and to uname, though it can still run this machine's programs.
func StartMixed(t testing.TB, conf ...string) *Lab {
	t.Helper()
	if runtime.GOARCH != "amd64" {
		t.Skip("only an x86-64 machine can pass for an i686")
	}
	return start(t, "LAB_I686=c1", conf)
}

// needDaemons also looks in /usr/sbin, as the script does.
func needDaemons(t testing.TB, names ...string) {
	t.Helper()
	for _, name := range names {
		if _, err := os.Stat("/usr/sbin/" + name); err != nil {
			testenv.Need(t, name)
		}
	}
}

// start takes one of the variables that the script reads.
func start(t testing.TB, setting string, conf []string) *Lab {
	t.Helper()
	if testing.Short() {
		t.Skip("starts a cluster")
	}
	testenv.Root(t)
	testenv.Need(t, "bash", "sbatch", "unshare", "nsenter", "ps")
	needDaemons(t, "slurmctld", "slurmd", "munged")
	if exec.Command("unshare", "--pid", "--uts", "--mount-proc", "--fork", "true").Run() != nil {
		testenv.Missing(t, "needs the right to create namespaces")
	}
	var failure error
	for range 4 { // ports follow from the folder's name, so a new folder cures a clash
		dir, err := os.MkdirTemp(parentFolder(), "lab")
		if err != nil {
			t.Fatal(err)
		}
		if err := os.Chmod(dir, 0o755); err != nil {
			t.Fatal(err)
		}
		guard(t, dir)
		up := exec.Command(script, "up", dir)
		up.Env = append(os.Environ(), "LAB_ACCT=0", setting, "LAB_CONF="+strings.Join(conf, "\n"))
		out, err := up.CombinedOutput()
		if err == nil {
			return &Lab{Dir: dir}
		}
		log, _ := os.ReadFile(filepath.Join(dir, "log", "ctl.log"))
		failure = fmt.Errorf("%w\n%s%s", err, out, log)
	}
	t.Fatalf("start the lab: %v", failure)
	return nil
}

// parentFolder is where labs go. That is TMPDIR, which may be in memory, if its path is short enough
// for sockets, has no character that the script refuses, and is open to other users.
func parentFolder() string {
	dir := filepath.Clean(os.TempDir())
	if !regexp.MustCompile(`^/[A-Za-z0-9/._-]{1,24}$`).MatchString(dir) {
		return "/tmp"
	}
	for above := dir; above != "/"; above = filepath.Dir(above) {
		info, err := os.Stat(above)
		if err != nil || info.Mode()&0o005 != 0o005 {
			return "/tmp"
		}
	}
	return dir
}

// guard starts a process that removes the lab when a pipe from this one closes, which also
// happens if this one is killed.
func guard(t testing.TB, dir string) {
	t.Helper()
	cmd := exec.Command(script, "guard", dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	pipe, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		pipe.Close()
		if err := cmd.Wait(); err != nil {
			t.Errorf("stop the lab in %s: %v", dir, err)
		}
		os.Remove(dir) // still there, and empty, if the lab never started
	})
}

// Env returns the variables to add to an environment so that Slurm's commands reach this cluster.
func (l *Lab) Env() []string {
	return []string{"SLURM_CONF=" + filepath.Join(l.Dir, "slurm.conf")}
}

// Run runs a command against the cluster as root, and returns its trimmed standard output.
// The test fails if the command does.
func (l *Lab) Run(t testing.TB, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH")}, l.Env()...)
	cmd.Dir, cmd.Stderr = l.Dir, &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", args, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

// Occupy has a stranger's job take GPUs of a node, and returns its id once it runs.
func (l *Lab) Occupy(t testing.TB, node, gpus string) string {
	t.Helper()
	job := l.Run(t, "sbatch", "--parsable", "-o", "/dev/null", "-w", node, "--gres=gpu:"+gpus, "--wrap", "sleep 600")
	testenv.Await(t, "the stranger's job", func() bool { return l.Run(t, "squeue", "-h", "-j", job, "-o", "%T") == "RUNNING" })
	return job
}

// KillNode cuts a node's power: its daemon and every job process on it die at once.
func (l *Lab) KillNode(t testing.TB, node string) {
	t.Helper()
	l.Run(t, script, "kill-node", l.Dir, node)
}

// StartNode boots a killed node.
func (l *Lab) StartNode(t testing.TB, node string) {
	t.Helper()
	l.Run(t, script, "start-node", l.Dir, node)
}

// StopCtl stops the controller. Running jobs go on.
func (l *Lab) StopCtl(t testing.TB) {
	t.Helper()
	l.Run(t, script, "stop-ctl", l.Dir)
}

// StartCtl starts a stopped controller.
func (l *Lab) StartCtl(t testing.TB) {
	t.Helper()
	l.Run(t, script, "start-ctl", l.Dir)
}

// Freeze hangs the controller. Requests time out, and are still carried out after Thaw.
func (l *Lab) Freeze(t testing.TB) {
	t.Helper()
	l.Run(t, script, "freeze-ctl", l.Dir)
}

// Thaw lets a frozen controller go on.
func (l *Lab) Thaw(t testing.TB) {
	t.Helper()
	l.Run(t, script, "thaw-ctl", l.Dir)
}

// On returns a command that runs as root inside a node, with its host name, processes and mounts.
func (l *Lab) On(node string, args ...string) *exec.Cmd {
	return exec.Command(script, append([]string{"on", l.Dir, node}, args...)...)
}

// RPCs returns how many requests of a type the controller has served. An squeue is a REQUEST_JOB_INFO
// if root runs it and a REQUEST_JOB_USER_INFO otherwise. A node query is a REQUEST_NODE_INFO,
// and an sbatch a REQUEST_SUBMIT_BATCH_JOB.
func (l *Lab) RPCs(t testing.TB, messageType string) int {
	t.Helper()
	row := regexp.MustCompile(`(?m)^\s*` + regexp.QuoteMeta(messageType) + `\s+\(\s*\d+\) count:(\d+)`)
	match := row.FindStringSubmatch(l.Run(t, "sdiag"))
	if match == nil {
		return 0
	}
	count, err := strconv.Atoi(match[1])
	if err != nil {
		t.Fatal(err)
	}
	return count
}
