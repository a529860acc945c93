package batch

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func TestThirtySubmitsRacingWithTicks(t *testing.T) {
	r, l := rig.Alone(t)
	var submitting, ticking sync.WaitGroup
	var over atomic.Bool
	for range 2 {
		ticking.Go(func() {
			for !over.Load() {
				if result := r.Run("tick"); result.Code != 0 {
					t.Errorf("a tick gave %+v", result)
				}
			}
		})
	}
	ids := make([]string, 30)
	for i := range ids {
		submitting.Go(func() {
			result := r.Run("submit", "--gpus", "1", "--", "sh", "-c", "echo $FEDSUB_RUN >>ran")
			ids[i] = strings.TrimSpace(result.Stdout)
			if result.Code != 0 {
				t.Errorf("a submit gave %+v", result)
			}
		})
	}
	submitting.Wait()
	over.Store(true)
	ticking.Wait()
	r.Expect(0, append([]string{"wait", "--timeout", "4m"}, ids...)...)
	slices.Sort(ids)
	rig.Equal(t, "the commands run", ids, lines(r, "ran"))
	rig.Equal(t, "the submissions", 30, submissions(t, l))
}

// team is two accounts that share a lock, each through a path of its own.
type team struct {
	alice, bob *rig.Rig
	lockDir    string
}

func newTeam(t *testing.T, l *lab.Lab, mounted bool) team {
	m := team{rig.Guest(t, l, 0), rig.Guest(t, l, 1), l.TempDir(t)}
	for name, r := range map[string]*rig.Rig{"alice": m.alice, "bob": m.bob} {
		dir := m.lockDir
		if mounted {
			dir = mount(t, l, dir)
		}
		r.Env = append(r.Env, "USER="+name)
		r.Configure(rig.SlowBeats + "lock_dir: " + filepath.Join(dir, "team"))
		r.Write("job.yaml", noteGPU+"name: secret\nenv: {TOKEN: secret}\ncount: 4\nresources: {gpus: 1, gpu_type: a100}\nslurm: {placement: pack}")
	}
	return m
}

// mount shows a folder as another host of a shared filesystem sees it: a little stale, and with
// flocks that no other mount knows of.
func mount(t *testing.T, l *lab.Lab, dir string) string {
	testenv.Need(t, "bindfs")
	point := l.TempDir(t)
	if out, err := exec.Command("bindfs", "-o", "attr_timeout=1,entry_timeout=1,negative_timeout=1", dir, point).CombinedOutput(); err != nil {
		testenv.Missing(t, fmt.Sprintf("needs to mount with bindfs: %s", out))
	}
	t.Cleanup(func() { _ = exec.Command("umount", "-l", point).Run() })
	return point
}

// stallInLock stops the user's next submit at the node query that it makes while it holds the lock.
// When the file "release" appears, its shell lines run.
func (m team) stallInLock(r *rig.Rig) {
	wrap(r, "scontrol", `if grep -rqs "\"pid\":$PPID," `+m.lockDir+` && mkdir holding 2>/dev/null; then ./gate release; . ./release; fi; exec $real "$@"`)
}

// startWaiter starts bob's submit, and returns once it has said who holds the lock.
func (m team) startWaiter(t *testing.T) (waiter *exec.Cmd, told string) {
	remarks, err := os.Create(m.bob.Path("remarks"))
	rig.Must(t, err)
	defer remarks.Close()
	waiter = m.bob.Command("submit", "job.yaml")
	waiter.Stderr = remarks
	rig.Must(t, waiter.Start())
	testenv.Await(t, "bob's remark", func() bool { return m.bob.Read("remarks") != "" })
	return waiter, m.bob.Read("remarks")
}

func TestTeamNeverPlansTheSameGPUs(t *testing.T) {
	t.Parallel()
	for name, mounted := range map[string]bool{"one host": false, "two mounts": true} {
		t.Run(name, func(t *testing.T) {
			l := cluster(t)
			m := newTeam(t, l, mounted)
			m.stallInLock(m.alice)
			// Slurm hears of alice's job only after bob has planned, so only the ledger can tell him.
			wrap(m.alice, "sbatch", `./gate submit; exec $real "$@"`)
			holder := m.alice.Start("submit", "job.yaml")
			m.alice.AwaitFile("holding")
			waiter, told := m.startWaiter(t)
			host, _ := os.Hostname()
			rig.Mentions(t, told, "alice", host, fmt.Sprint("pid ", holder.Process.Pid))
			rig.Equal(t, "the submissions while alice holds the lock", 0, submissions(t, l))
			m.alice.Write("release", "")
			rig.Must(t, waiter.Wait())
			m.alice.Write("submit", "")
			rig.Must(t, holder.Wait())
			rig.Equal(t, "bob's nodes", "a2 a2 a2 a2", nodes(m.bob, m.bob.Status("secret").ID, 4))
			rig.Equal(t, "alice's nodes", "a1 a1 a1 a1", nodes(m.alice, m.alice.Status("secret").ID, 4))
			rig.Equal(t, "the submissions", 2, submissions(t, l))
			m.checkPrivacy(t)
		})
	}
}

func (m team) checkPrivacy(t *testing.T) {
	rig.Must(t, filepath.WalkDir(m.lockDir, func(path string, _ fs.DirEntry, _ error) error {
		if strings.Contains(path+m.bob.Read(path), "secret") {
			t.Errorf("%s tells of a spec: %s", path, m.bob.Read(path))
		}
		return nil
	}))
	for r, want := range map[*rig.Rig]bool{m.alice: true, m.bob: false} {
		grep := exec.Command("grep", "-rqs", "TOKEN", m.alice.Home)
		grep.SysProcAttr = &syscall.SysProcAttr{Credential: r.As}
		rig.Equal(t, "alice's spec can be read", want, grep.Run() == nil)
	}
	m.bob.Expect(2, "status", m.alice.Status("secret").ID)
}

func TestDeadHoldersLockIsRecovered(t *testing.T) {
	t.Parallel()
	for _, where := range []string{"here", "on another host"} {
		t.Run(where, func(t *testing.T) {
			l := cluster(t)
			m := newTeam(t, l, where == "here")
			m.stallInLock(m.alice)
			holder := m.alice.Command("submit", m.alice.Path("job.yaml"))
			host, _ := os.Hostname()
			if where != "here" {
				testenv.Need(t, "setpriv")
				as := []string{"setpriv", fmt.Sprint("--reuid=", m.alice.As.Uid), fmt.Sprint("--regid=", m.alice.As.Gid), "--clear-groups", "env", "-i"}
				host, holder = "c1", l.On("c1", slices.Concat(as, m.alice.Env, holder.Args)...)
			}
			rig.Must(t, holder.Start())
			m.alice.AwaitFile("holding")
			waiter, told := m.startWaiter(t)
			rig.Mentions(t, told, "alice on "+host)
			rig.Must(t, os.Rename(m.alice.Write("die", "kill -KILL $PPID"), m.alice.Path("release")))
			if holder.Wait() == nil {
				t.Fatal("the holder did not die")
			}
			rig.Must(t, waiter.Wait())
			for _, r := range []*rig.Rig{m.bob, m.alice} {
				r.Write("go", "")
				if r == m.alice {
					r.Expect(0, "tick") // her run was recorded before she took the lock
				}
				id := r.Status("secret").ID
				unattended(r, id, record.Finished)
				rig.Equal(t, "the commands run", 4, len(lines(r, "gpus."+id)))
			}
		})
	}
}

func TestUnusableLockDirSubmitsNothing(t *testing.T) {
	r := rig.Local(t)
	r.Configure(rig.SlowBeats + "lock_dir: " + r.Path("absent/team"))
	result := r.Run("submit", "--", "true")
	if result.Code != 1 && result.Code != 2 || result.Stdout != "" {
		t.Errorf("submit gave %+v", result)
	}
	rig.Mentions(t, result.Stderr, "lock_dir", "absent")
}
