//go:build linux

package scale

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/fedsub/fedsub/internal/testing/lab"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

const (
	stuckRuns = 1000
	// stuckFor is long enough for two of the longest pauses between ticks.
	stuckFor = 7 * time.Minute
)

// newStuckSweep submits a sweep whose jobs may not begin until tomorrow. So many are queued in Slurm,
// and max_jobs holds the rest.
func newStuckSweep(t testing.TB, inSlurm int) *rig.Rig {
	t.Helper()
	l, r := lab.Start(t), newUser(t, 1)
	r.Env = append(append(r.Env, l.Env()...), "PATH="+os.Getenv("PATH"), "TERM=xterm")
	r.Configure(fmt.Sprintf("slurm: {max_jobs: %d}\n", inSlurm))
	values := make([]string, stuckRuns)
	for i := range values {
		values[i] = strconv.Itoa(i)
	}
	r.Submit("name: stuck\ncommand: [sleep, '1']\nslurm: {begin: now+1day}\nsweep: {N: [" + strings.Join(values, ", ") + "]}\n")
	// A submit that takes over a minute leaves the last jobs to later ticks.
	for deadline := time.Now().Add(5 * time.Minute); len(strings.Fields(l.Run(t, "squeue", "-h", "-o", "%i"))) < inSlurm; {
		if time.Now().After(deadline) {
			t.Fatalf("Slurm never had %d jobs", inSlurm)
		}
		time.Sleep(5 * time.Second)
		r.Expect(0, "tick")
	}
	return r
}

// twin returns the same user with a copy of the home, so that two waits do not share their work.
func twin(t testing.TB, r *rig.Rig) *rig.Rig {
	t.Helper()
	other := *r
	other.Home = r.Home + "2"
	other.Env = append(slices.Clone(r.Env), "FEDSUB_HOME="+other.Home)
	rig.Must(t, exec.Command("cp", "-a", r.Home, other.Home).Run())
	return &other
}

// startOnTerminal starts a command in the foreground of a new terminal. The function that it returns
// gives what was drawn, once the command has ended.
func startOnTerminal(t testing.TB, cmd *exec.Cmd) (drawn func() string) {
	t.Helper()
	screen, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	rig.Must(t, err)
	t.Cleanup(func() { _ = screen.Close() })
	fd := int(screen.Fd())
	rig.Must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	rig.Must(t, unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: 50, Col: 120}))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	rig.Must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	rig.Must(t, err)
	defer terminal.Close()
	cmd.Stdin, cmd.Stderr = terminal, terminal
	cmd.SysProcAttr.Setsid, cmd.SysProcAttr.Setctty = true, true
	rig.Must(t, cmd.Start())
	output := make(chan string, 1)
	go func() {
		var text bytes.Buffer
		_, _ = io.Copy(&text, screen) // it ends with an error once the command has left
		output <- text.String()
	}()
	return func() string { return <-output }
}

// BenchmarkStuckWait gives the processor time of a whole `fedsub wait`, with its start and the Slurm
// commands that it runs, as a share of the time that it waited.
func BenchmarkStuckWait(b *testing.B) {
	users := map[string]*rig.Rig{"queued": newStuckSweep(b, stuckRuns), "held": newStuckSweep(b, 100)}
	twins := map[string]*rig.Rig{"queued": twin(b, users["queued"]), "held": twin(b, users["held"])}
	args := []string{"wait", "stuck", "--sweep", "--timeout", stuckFor.String()}
	for b.Loop() {
		waits := map[string]*exec.Cmd{}
		var screens []func() string
		for name, r := range users {
			waits[name] = r.Start(args...)
			waits[name+"-terminal"] = twins[name].Command(args...)
			screens = append(screens, startOnTerminal(b, waits[name+"-terminal"]))
		}
		for name, cmd := range waits {
			const timedOut = 5
			if err := cmd.Wait(); cmd.ProcessState.ExitCode() != timedOut {
				b.Fatalf("%s: the wait did not last until its timeout: %v", name, err)
			}
			used := cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime()
			b.ReportMetric(100*used.Seconds()/stuckFor.Seconds(), "%core-"+name)
		}
		for _, drawn := range screens {
			if frames := strings.Count(drawn(), "1000 runs"); frames < 2 {
				b.Fatalf("the terminal got %d frames", frames)
			}
		}
	}
	b.ReportMetric(0, "ns/op")
}
