//go:build linux

package survive

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

// cache gives a node a view of the home with caches of its own for names, sizes and "no such
// file". Locks do not leave that node.
func (s *site) cache(node string) {
	s.t.Helper()
	testenv.Need(s.t, "bindfs")
	s.must(os.MkdirAll(s.Home, 0o700))
	s.must(os.Chown(s.Home, int(s.As.Uid), int(s.As.Gid)))
	if out, err := s.lab.On(node, "bindfs", "-o", "attr_timeout=3,entry_timeout=3,negative_timeout=3", s.Home, s.Home).CombinedOutput(); err != nil {
		testenv.Missing(s.t, fmt.Sprintf("needs FUSE: %v: %s", err, out))
	}
}

func TestStaleViews(t *testing.T) {
	parallel(t)
	s := newSite(t, watchful)
	s.cache("a1")
	s.cache("a2")
	spec := func(top string) string { return toySpec(3, 8, top, "clients: 5, strategy: fedadam") }
	_, want := undisturbed(t, spec(""))
	fourth := s.shut("before.4")
	s.id = s.Submit(spec("resources: {gpus: 2}\nslurm: {placement: spread}"))
	s.Start("wait", s.id)
	hosts := map[string]view.Worker{}
	for _, w := range fourth.await(1).Workers {
		hosts[last(w).Host] = w
	}
	if len(hosts) != 3 {
		t.Fatalf("the workers are on %d nodes, not on both stale ones and a fresh one", len(hosts))
	}
	agent, _ := s.processesOf(hosts["a1"])
	s.must(syscall.Kill(agent, syscall.SIGKILL))
	fourth.open()

	status := s.end(0)
	s.checkBytes(status, want)
	s.checkRounds(status, 5)
	checkCauses(t, status.Workers[hosts["a2"].Rank], record.Done)
	for _, entry := range s.journal("trouble") {
		if !strings.Contains(entry.Text, "round 4 again: rank") { // the killed agent's client
			t.Errorf("a late file was taken for a fault: %s", entry.Text)
		}
	}
}

func TestStaleFileHandles(t *testing.T) {
	parallel(t)
	f := interpose(t, fileCalls)
	s := newSite(t, watchful)
	spec := func(top string) string { return toySpec(3, 6, top, "clients: 4, strategy: fedadam") }
	_, want := undisturbed(t, spec(""))
	s.id = s.Submit(spec(spread))
	chance := rand.New(rand.NewPCG(seed(t), 0))
	f.fail(s.Home, func(call) syscall.Errno {
		if chance.IntN(30) == 0 {
			return syscall.ESTALE
		}
		return 0
	})
	s.await("the last round", func(status *view.Status) bool { return status.Round == 6 })
	f.mend()

	status := s.Wait(0, s.id)
	s.checkBytes(status, want)
	s.checkRounds(status, 4)
	s.checkNothingLeft()
	if n := f.failed.Load(); n < 15 {
		t.Errorf("only %d calls failed", n)
	}
}

// Lustre without its flock option has no locks at all.
func TestFilesystemWithoutFlock(t *testing.T) {
	parallel(t)
	f := interpose(t, fileCalls)
	s := newSite(t, patient)
	f.fail(s.Home, func(c call) syscall.Errno {
		if c.number == unix.SYS_FLOCK {
			return syscall.ENOSYS
		}
		return 0
	})
	// Waiters race to queue a run whose first job is lost.
	second := s.shut("before.2")
	s.id = s.Submit(toySpec(2, 3, "", ""))
	for range 3 {
		s.Start("wait", s.id)
	}
	for _, w := range second.await(1).Workers {
		s.lose(w)
	}
	second.await(2)
	second.open()

	s.finish(2)
	if jobs := s.squeue("JobID", "-t", "all"); len(jobs) != 2 || f.failed.Load() == 0 {
		t.Errorf("Slurm has had jobs %v, after %d calls of flock; want one job and one replacement", jobs, f.failed.Load())
	}
}
