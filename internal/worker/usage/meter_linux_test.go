package usage

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/sys/orphans"
	"github.com/fedsub/fedsub/internal/testing/testenv"
	"github.com/fedsub/fedsub/internal/worker/command"
)

const (
	heldMiB  = 200
	burnTime = 300 * time.Millisecond
)

// TestMain lets a command run this program to use a known amount of something.
func TestMain(m *testing.M) {
	switch os.Getenv("ACT") {
	case "":
		orphans.Adopt()
		m.Run()
	case "burn":
		burn()
	case "hold":
		hold(-1, syscall.MAP_PRIVATE|syscall.MAP_ANON)
	case "share":
		file, _ := os.OpenFile("shared", os.O_RDWR|os.O_CREATE, 0o600)
		_ = file.Truncate(heldMiB << 20)
		hold(int(file.Fd()), syscall.MAP_SHARED)
	}
}

func burn() {
	for used := (syscall.Rusage{}); time.Duration(used.Utime.Nano()+used.Stime.Nano()) < burnTime; {
		_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used)
	}
}

func hold(fd, flags int) {
	pages, err := syscall.Mmap(fd, 0, heldMiB<<20, syscall.PROT_READ|syscall.PROT_WRITE, flags)
	if err != nil {
		panic(err)
	}
	for i := 0; i < len(pages); i += os.Getpagesize() {
		pages[i] = 1
	}
	_ = os.WriteFile(fmt.Sprint("holds.", os.Getpid()), nil, 0o600)
	time.Sleep(time.Hour)
}

// measured is a script under a meter. In it, $SELF is this program.
type measured struct {
	*Meter
	t   *testing.T
	dir string
	// end stops the script, and waits for that.
	end func()
}

func measure(t *testing.T, script string) measured {
	self, _ := os.Executable()
	m := measured{t: t, dir: t.TempDir()}
	env := []string{"PATH=" + m.dir + ":/usr/bin:/bin", "SELF=" + self, "MARK=" + m.dir}
	m.Meter = NewMeter(Options{File: filepath.Join(m.dir, "usage"), Env: env, Mark: "MARK=" + m.dir})
	runner := command.New(command.Setup{Command: spec.Command{Shell: script}, Workdir: m.dir, Env: env}, nil)
	runner.Meter = m.Meter
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		runner.Run(ctx, nil)
	}()
	m.end = func() {
		stop()
		<-ended
		m.Finish()
	}
	t.Cleanup(m.end)
	return m
}

func (m measured) awaitFiles(pattern string, n int) {
	testenv.Await(m.t, pattern, func() bool {
		found, _ := filepath.Glob(filepath.Join(m.dir, pattern))
		return len(found) == n
	})
}

func (m measured) saved() Figures {
	data, _ := os.ReadFile(m.options.File)
	figures, _ := Parse(data)
	return figures
}

// nextFigures waits for a sample that was begun after now.
func (m measured) nextFigures() Figures {
	m.mu.Lock()
	age := time.Since(m.start)
	m.mu.Unlock()
	testenv.Await(m.t, "new figures", func() bool { return m.saved().Seconds > age.Seconds()+0.5 })
	return m.saved()
}

func within(t *testing.T, what string, got, least, below float64) {
	t.Helper()
	if got < least || got >= below {
		t.Errorf("%s: got %v, want at least %v and under %v", what, got, least, below)
	}
}

// The ticks of /proc round each of a process's four times down.
const burnSeconds, tickError = 0.3, 0.06

func TestEveryProcessOfTheCommandCountsOnce(t *testing.T) {
	m := measure(t, `ACT=burn $SELF; (ACT=burn setsid $SELF &) | cat
		ACT=hold $SELF & (ACT=hold setsid $SELF &); ACT=share $SELF & ACT=share $SELF & wait`)
	m.awaitFiles("holds.*", 4)
	live := m.nextFigures()
	within(t, "the peak", live.PeakMemoryMiB, 3*heldMiB, 4*heldMiB)
	within(t, "the CPU time so far", live.CPUSeconds, 2*burnSeconds-tickError, live.Seconds*4)
	m.end()
	if last := m.saved(); last.PeakMemoryMiB < live.PeakMemoryMiB || last.CPUSeconds < live.CPUSeconds || last.Seconds <= live.Seconds {
		t.Errorf("%+v came after %+v", last, live)
	}
}

func TestCPUTimeIsTheKernels(t *testing.T) {
	m := measure(t, `ACT=burn $SELF; (ACT=burn setsid $SELF &) | cat; ACT=burn $SELF; touch burnt; sleep 600`)
	m.awaitFiles("burnt", 1)
	within(t, "the CPU time so far", m.nextFigures().CPUSeconds, 3*burnSeconds-tickError, 4*burnSeconds)
	m.end()
	within(t, "the CPU time", m.saved().CPUSeconds, 3*burnSeconds, 4*burnSeconds)
}

func TestAPeakBetweenSamplesIsFound(t *testing.T) {
	m := measure(t, `ACT=hold $SELF & until [ -e holds.$! ]; do sleep 0.01; done; kill $!; wait; touch freed; exec sleep 600`)
	m.awaitFiles("freed", 1)
	m.nextFigures()
	m.end()
	within(t, "the peak", m.saved().PeakMemoryMiB, heldMiB, 2*heldMiB)
}

func TestAShortAttemptGetsNoFile(t *testing.T) {
	file := filepath.Join(t.TempDir(), "usage")
	m := NewMeter(Options{File: file})
	m.Finish()
	before := time.Now()
	m.Started(os.Getpid())
	m.Finish()
	if _, err := os.Stat(file); err == nil && time.Since(before) < Shortest {
		t.Error("there is a file")
	}
}

func TestBothWaysToListChildren(t *testing.T) {
	child := exec.Command("sleep", "600")
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = child.Process.Kill(), child.Wait() }()
	for name, childrenOf := range map[string]func(int) []int{"the best": childLister(), "a scan": scannedChildren()} {
		if children := childrenOf(os.Getpid()); !slices.Contains(children, child.Process.Pid) {
			t.Errorf("%s gave %v", name, children)
		}
	}
}
