package shelltest

import (
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/term"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func (w Worker) command(argv []string) *exec.Cmd {
	cmd := w.Command(slices.Concat([]string{"shell", w.ID, "--rank", strconv.Itoa(w.Rank), "--"}, argv)...)
	if len(w.Under) > 0 {
		under := exec.Command(w.Under[0], slices.Concat(w.Under[1:], cmd.Args)...)
		cmd.Path, cmd.Args = under.Path, under.Args
	}
	return cmd
}

// Terminal is `fedsub shell` on a terminal of 24 by 80.
type Terminal struct {
	t           *testing.T
	cmd         *exec.Cmd
	master, tty *os.File
	modes       *term.State

	mu     sync.Mutex
	screen []byte
}

// OpenTerminal starts a shell, or a command, that lasts until the test ends at the latest.
func (w Worker) OpenTerminal(t *testing.T, argv ...string) *Terminal {
	t.Helper()
	s := &Terminal{t: t, cmd: w.command(argv)}
	var err error
	s.master, s.tty, err = pty.Open()
	rig.Must(t, err)
	s.Resize(24, 80)
	s.modes, err = term.GetState(int(s.tty.Fd()))
	rig.Must(t, err)
	s.cmd.Env = append(slices.Clone(s.cmd.Env), "TERM=vt100")
	s.cmd.Stdin, s.cmd.Stdout, s.cmd.Stderr = s.tty, s.tty, s.tty
	s.cmd.SysProcAttr.Setsid, s.cmd.SysProcAttr.Setctty = true, true
	rig.Must(t, s.cmd.Start())
	t.Cleanup(func() {
		_ = s.cmd.Process.Kill()
		_, _ = s.tty.Close(), s.master.Close()
		if t.Failed() {
			t.Logf("the terminal shows %q", s.shown())
		}
	})
	go s.record()
	return s
}

func (s *Terminal) record() {
	piece := make([]byte, 4096)
	for {
		n, err := s.master.Read(piece)
		if err != nil {
			return
		}
		s.mu.Lock()
		s.screen = append(s.screen, piece[:n]...)
		s.mu.Unlock()
	}
}

func (s *Terminal) shown() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(s.screen)
}

// Await waits until the terminal has shown a match of the pattern, and returns that.
func (s *Terminal) Await(pattern string) (match string) {
	s.t.Helper()
	compiled := regexp.MustCompile(pattern)
	testenv.Await(s.t, "the terminal to show "+pattern, func() bool {
		match = compiled.FindString(s.shown())
		return match != ""
	})
	return match
}

// Type presses keys.
func (s *Terminal) Type(keys string) {
	_, err := s.master.WriteString(keys)
	rig.Must(s.t, err)
}

// Resize changes the window.
func (s *Terminal) Resize(rows, columns uint16) {
	rig.Must(s.t, pty.Setsize(s.master, &pty.Winsize{Rows: rows, Cols: columns}))
}

// Terminate sends fedsub SIGTERM.
func (s *Terminal) Terminate() { rig.Must(s.t, s.cmd.Process.Signal(syscall.SIGTERM)) }

// Wait returns fedsub's exit status, and checks that it has left the terminal as it found it.
func (s *Terminal) Wait() int {
	s.t.Helper()
	_ = s.cmd.Wait() // The status tells.
	modes, err := term.GetState(int(s.master.Fd()))
	rig.Must(s.t, err)
	if *modes != *s.modes {
		s.t.Error("the terminal's modes were not restored")
	}
	return s.cmd.ProcessState.ExitCode()
}
