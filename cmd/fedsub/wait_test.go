package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/testing/rig"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

func create(t *testing.T, path string) *os.File {
	f, err := os.Create(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = f.Close() })
	return f
}

// terminal is a real tmux, with a server of its own.
type terminal struct{ *rig.Rig }

// inTerminal runs a shell line in a window of that size, which then shows the exit code.
func inTerminal(r *rig.Rig, width, height, line string) terminal {
	term := terminal{r}
	term.tmux("new-session", "-d", "-x", width, "-y", height, "sh", "-c", "trap : INT; "+line+"; echo exit $?; read _")
	r.T.Cleanup(func() { term.tmux("kill-server") })
	return term
}

func (term terminal) tmux(args ...string) string {
	term.T.Helper()
	cmd := exec.Command("tmux", append([]string{"-u", "-f", os.DevNull, "-S", filepath.Join(term.Root, "tmux")}, args...)...)
	cmd.Dir, cmd.Env = term.Dir, term.Env
	out, err := cmd.CombinedOutput()
	if err != nil {
		term.T.Fatalf("tmux %v: %v\n%s", args, err, out)
	}
	return string(out)
}

// await returns the screen and its history once they match.
func (term terminal) await(pattern string) (screen string) {
	term.T.Helper()
	defer func() {
		if term.T.Failed() {
			term.T.Logf("the screen:\n%s", screen)
		}
	}()
	testenv.Await(term.T, pattern, func() bool {
		screen = term.tmux("capture-pane", "-p", "-S", "-")
		return regexp.MustCompile("(?m)" + pattern).MatchString(screen)
	})
	return screen
}

func (term terminal) coloured() bool {
	return strings.Contains(term.tmux("capture-pane", "-p", "-e"), "\x1b[")
}

// gated holds rank 1 in round 4 until there is a gate, and writes escapes to its log.
const gated = `
name: toy
count: 2
command: toy
progress: ['epoch (?P<epoch>\S+)']
env:
  TOY_BEFORE: |
    printf 'epoch 7\033]2;stolen\007\033[2J\n'
    until [ $FEDSUB_ROUND.$FEDSUB_RANK != 4.1 -o -e gate ]; do sleep 0.05; done
federate: {rounds: 5}`

func TestLiveView(t *testing.T) {
	testenv.Need(t, "tmux")
	t.Parallel()
	r := rig.New(t)
	r.Write("job.yaml", gated)
	term := inTerminal(r, "90", "24", "echo before; fedsub submit job.yaml --wait > id")
	term.await(`^round +━+─+ +3/5 · about \w+ left · 1 of 2 reported\nloss +▁▅█ +3\ngoodput +[━─]+ +\d+%\n\nWORKER.*\n` +
		`main.0 +idle +local +epoch=7 loss=3\b.*\nmain.1 +training +local +epoch=7 loss=3\b.*\n`)
	if !term.coloured() {
		t.Error("there is no colour")
	}
	r.Write("gate", "")
	screen := term.await(`^exit 0`)
	contains(t, screen, "before\n", "finished · local", "5/5")
	if strings.Count(screen, "WORKER") != 1 || strings.Contains(term.tmux("display", "-p", "#{pane_title}"), "stolen") {
		t.Errorf("a frame was left behind, or a worker's escape got through:\n%s", screen)
	}
	if !regexp.MustCompile(`^toy-\w+\n$`).MatchString(r.Read("id")) {
		t.Errorf("stdout was %q", r.Read("id"))
	}
}

func TestSmallTerminalWithoutColour(t *testing.T) {
	testenv.Need(t, "tmux")
	t.Parallel()
	r := rig.New(t)
	id := r.Submit(gated, "--count", "8")
	term := inTerminal(r, "40", "10", "NO_COLOR=1 LC_ALL=C fedsub wait "+id)
	// The one that holds the round up is the one that stays in view.
	screen := term.await(`^round +3/5.*\n(.*\n)*8 workers: 8 running\nWORKER.*\nmain.1 +training.*\nmain.0 +idle.*\nand 6 more\n`)
	if term.coloured() || strings.Count(screen, "\n") != 10 || regexp.MustCompile(`[^\n -~]`).MatchString(screen) {
		t.Errorf("it has colour, has scrolled, or is not ASCII:\n%s", screen)
	}
	term.tmux("send-keys", "C-c")
	contains(t, term.await(`^exit 130`), "the run goes on")
	r.Write("gate", "")
	r.Wait(0, id)
}

func TestDumbTerminalGetsLines(t *testing.T) {
	testenv.Need(t, "tmux")
	t.Parallel()
	r := rig.New(t)
	id := r.Submit(gated)
	term := inTerminal(r, "100", "50", "TERM=dumb fedsub wait "+id)
	term.await(`round 3/5: 2 clients`)
	r.Write("gate", "")
	if screen := term.await(`round 4/5(.*\n)+.*round 5/5(.*\n)+exit 0`); term.coloured() || strings.Contains(screen, "WORKER") {
		t.Errorf("it was drawn on:\n%s", screen)
	}
}
