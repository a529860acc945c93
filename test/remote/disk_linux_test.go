package remote

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/vast/vasttest"
)

func TestRentalsAreDestroyedOnAFullDisk(t *testing.T) {
	slow(t)
	testenv.Root(t)
	root, tally := outside(t), outside(t)
	mountSmallDisk(t, root)
	r := rig.At(t, root, nil)
	r.Configure("vast: {poll_interval: 300ms, lease: 20s}")
	server := market(t, r, vasttest.Config{})
	id := r.Submit(once(tally, "sleep 600"))
	testenv.Await(t, "the command to start", func() bool { return r.Read(tally+"/ran") != "" })
	stop := keepFull(t, root)
	testenv.Await(t, "the rental to be destroyed", func() bool { return len(server.Instances()) == 0 })
	if server.History()[0].SelfDestroyed {
		t.Error("it was left to the rental")
	}
	stop()
	r.Expect(0, "cancel", id)
}

func mountSmallDisk(t *testing.T, dir string) {
	t.Helper()
	if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=64m"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = syscall.Unmount(dir, syscall.MNT_DETACH) })
}

// keepFull takes whatever room there is or comes free, until stop is called.
func keepFull(t *testing.T, dir string) (stop func()) {
	t.Helper()
	filler, err := os.Create(filepath.Join(dir, "filler"))
	if err != nil {
		t.Fatal(err)
	}
	done, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for page := make([]byte, 4096); ; {
			if _, err := filler.Write(page); err == nil {
				continue
			}
			select {
			case <-done:
				return
			case <-t.Context().Done():
				return
			case <-time.After(time.Millisecond):
			}
		}
	}()
	return func() {
		close(done)
		<-stopped
		_ = filler.Close()
		_ = os.Remove(filler.Name())
	}
}
