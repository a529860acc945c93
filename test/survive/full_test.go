//go:build linux

package survive

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/testing/toy"
)

// onSmallDisk returns a site whose home is on a tmpfs, and a function that fills that but for
// some bytes until the function it returns is called.
func onSmallDisk(t *testing.T) (*site, func(leave int64) (free func())) {
	disk, err := os.MkdirTemp("", "disk")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.Remove(disk) })
	// Nodes see only the mounts that were there when they started.
	if err := syscall.Mount("tmpfs", disk, "tmpfs", 0, "size=64m,mode=777"); err != nil {
		testenv.Missing(t, "needs the right to mount a tmpfs: "+err.Error())
	}
	t.Cleanup(func() { _ = syscall.Unmount(disk, syscall.MNT_DETACH) })
	s := newSite(t, watchful)
	s.Home = filepath.Join(disk, "state")
	s.Env = append(s.Env, "FEDSUB_HOME="+s.Home, "TOY_SIZE=250000")
	return s, func(leave int64) func() {
		filler := filepath.Join(disk, "filler")
		if err := os.WriteFile(filler, make([]byte, 64<<20), 0o600); err == nil {
			t.Fatal("the disk did not fill")
		}
		info, err := os.Stat(filler)
		s.must(err)
		s.must(os.Truncate(filler, info.Size()-leave))
		return func() { s.must(os.Remove(filler)) }
	}
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, gate string
		leave      int64
		// says is what the agents log once they have met the full disk, if they have room to.
		says string
	}{
		{"with room for state but not for an update", "before.3", 300 << 10, "no room"},
		{"with room for state but not for the average", "after.3", 300 << 10, "closing rounds"},
		{"before the command writes", "before.3", 0, ""},
		{"before the update is delivered", "after.3", 0, ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			parallel(t)
			s, fill := onSmallDisk(t)
			third := s.shut(c.gate)
			s.id = s.Submit(toySpec(2, 4, "", ""))
			third.await(1)
			testenv.Await(t, "old models to go", func() bool {
				names, _ := os.ReadDir(s.Open(s.id).Models())
				return len(names) == 3 // two models and an inbox
			})
			free := fill(c.leave)
			third.open()
			s.await("the reason", func(status *view.Status) bool {
				return strings.Contains(status.Reason, "no space left") && strings.Contains(status.Reason, c.says)
			})
			// Ticks go on meanwhile, for longer than a heartbeat may be missing.
			s.Expect(5, "wait", s.id, "--timeout", "15s")
			status := s.Status(s.id)
			s.CheckModel(status, toy.Everyone(2, status.Round))
			if status.Round < 2 || status.Round == 4 {
				t.Errorf("the run is at round %d", status.Round)
			}
			free()
			s.finish(2)
		})
	}
}

func TestBatchCommandOnFullDisk(t *testing.T) {
	parallel(t)
	s, fill := onSmallDisk(t)
	finishing := s.shut("after.")
	s.id = s.Submit("command: echo ran >>runs; ./hook after\nretries: 0")
	finishing.await(1)
	free := fill(0)
	finishing.open()
	s.Expect(5, "wait", s.id, "--timeout", "15s")
	free()
	checkCauses(t, s.end(0).Workers[0], record.Done)
	if runs := s.Read("runs"); runs != "ran\n" {
		t.Errorf("the command wrote %q", runs)
	}
}

func TestBatchCommandThatFailsForLackOfRoomSpendsNoRetry(t *testing.T) {
	parallel(t)
	s, fill := onSmallDisk(t)
	starting := s.shut("before.")
	s.id = s.Submit("command: ./hook before; echo saved >$FEDSUB_STATE/checkpoint\nretries: 0")
	starting.await(1)
	free := fill(0)
	starting.open()
	s.Expect(5, "wait", s.id, "--timeout", "10s")
	free()
	checkCauses(t, s.end(0).Workers[0], record.Lost, record.Done)
}

func TestSubmitOnFullDiskLeavesNothing(t *testing.T) {
	parallel(t)
	s, fill := onSmallDisk(t)
	s.id = s.Submit(toySpec(1, 1, "", ""))
	model := s.finish(1).Model
	spec := s.Write("next.yaml", toySpec(1, 1, "", fmt.Sprintf("init: %q", model)))
	for _, leave := range []int64{0, 4 << 10, 300 << 10} {
		free := fill(leave)
		rig.Mentions(t, s.Expect(1, "submit", spec).Stderr, "no space left")
		if runs, _ := s.Open(s.id).Home.Runs(); len(runs) != 1 {
			t.Errorf("with %d bytes free, submit left runs %v", leave, runs)
		}
		free()
	}
	s.checkNothingLeft()
}

// A quota is not seen in the disk's free room.
func TestQuotaIsShown(t *testing.T) {
	parallel(t)
	f := interpose(t, fileCalls)
	s := newSite(t, watchful)
	second := s.shut("before.2")
	s.id = s.Submit(toySpec(2, 3, "", ""))
	second.await(1)
	f.fail(s.Home, func(c call) syscall.Errno {
		if c.grows {
			return syscall.EDQUOT
		}
		return 0
	})
	second.open()
	s.await("the reason", func(*view.Status) bool { return strings.Contains(s.Status(s.id).Reason, "quota exceeded") })
	s.CheckModel(s.Status(s.id), toy.Everyone(2, 1))
	f.mend()
	s.finish(2)
}

// This quota runs out again and again, at any write.
func TestQuotaAtAnyWrite(t *testing.T) {
	parallel(t)
	f := interpose(t, fileCalls)
	s := newSite(t, watchful)
	spec := toySpec(2, 8, "", "clients: 3, strategy: fedadam")
	_, want := undisturbed(t, spec)
	s.id = s.Submit(spec)
	const refusals = 4
	chance := rand.New(rand.NewPCG(seed(t), 0))
	left := 0
	f.fail(s.Home, func(c call) syscall.Errno {
		if !c.grows {
			return 0
		}
		left--
		if left < -refusals {
			left = chance.IntN(80)
		}
		if left < 0 {
			return syscall.EDQUOT
		}
		return 0
	})
	s.await("the last round", func(status *view.Status) bool { return status.Round == 8 })
	f.mend()

	status := s.Wait(0, s.id)
	s.checkBytes(status, want)
	s.checkRounds(status, 3)
	s.checkNothingLeft()
	if n := f.failed.Load(); n < 3*refusals {
		t.Errorf("only %d writes failed", n)
	}
}
