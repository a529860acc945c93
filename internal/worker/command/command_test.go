package command

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/testing/testenv"
)

const oddText = `a b 'c' "d" $HOME $(touch ran) ` + "`touch ran`" + ` %j \n,e=f; é世界 *`

// idle keeps a script alive without a child that a signal could kill in its place.
const idle = "while :; do sleep 0.01 & wait; done"

func sh(text string) spec.Command      { return spec.Command{Shell: text} }
func list(argv ...string) spec.Command { return spec.Command{Argv: argv} }

// bench is a Setup in a folder of its own.
type bench struct {
	testing.TB
	Setup
}

// As an agent does: under nohup, a SIGHUP that is not caught here is ignored by every command.
func init() { signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP) }

func newBench(t testing.TB, command spec.Command) *bench {
	dir := t.TempDir()
	return &bench{t, Setup{
		Command: command, Workdir: dir, Log: filepath.Join(dir, "log"), Grace: time.Minute,
		Env: []string{"PATH=" + os.Getenv("PATH")},
	}}
}

func (b *bench) runner() *Runner {
	r := New(b.Setup, nil)
	b.Cleanup(func() { r.Close(b.Context()) })
	return r
}

func (b *bench) run() Outcome { return b.runner().Run(b.Context(), nil) }

func (b *bench) read(name string) string {
	text, _ := os.ReadFile(filepath.Join(b.Workdir, name))
	return string(text)
}

func (b *bench) write(name, text string, mode os.FileMode) {
	b.Helper()
	syscall.ForkLock.RLock() // a child that inherits the descriptor would make the file busy
	defer syscall.ForkLock.RUnlock()
	if err := os.WriteFile(filepath.Join(b.Workdir, name), []byte(text), mode); err != nil {
		b.Fatal(err)
	}
}

func (b *bench) log() string {
	text, _ := os.ReadFile(b.Setup.Log)
	return string(text)
}

// background runs a task until the log says "ready".
func (b *bench) background(ctx context.Context, r *Runner, env map[string]string) <-chan Outcome {
	b.Helper()
	ended := make(chan Outcome, 1)
	go func() { ended <- r.Run(ctx, env) }()
	testenv.Await(b.TB, "the command to be ready", func() bool { return strings.Contains(b.log(), "ready") || len(ended) > 0 })
	return ended
}

func (b *bench) expect(out Outcome, failure, log string) {
	b.Helper()
	if !strings.Contains(out.Failure, failure) || failure == "" && out.Failure != "" || !strings.Contains(b.log(), log) {
		b.Fatalf("got the failure %q and the log\n%s\nwant %q and %q", out.Failure, b.log(), failure, log)
	}
}

func (b *bench) expectCode(out Outcome, code int) {
	b.Helper()
	if out.ExitCode == nil || *out.ExitCode != code {
		got, _ := json.Marshal(out)
		b.Fatalf("got %s, want code %d; the log:\n%s", got, code, b.log())
	}
}

// alive reports whether the process whose pid is in a file still runs.
func (b *bench) alive(name string) bool {
	b.Helper()
	pid := strings.TrimSpace(b.read(name))
	if _, err := strconv.Atoi(pid); err != nil {
		b.Fatalf("%s holds %q, not a pid; the log:\n%s", name, pid, b.log())
	}
	if runtime.GOOS != "linux" {
		return exec.Command("kill", "-0", pid).Run() == nil
	}
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func TestOutcomes(t *testing.T) {
	for _, c := range []struct {
		command spec.Command
		code    int
		failure string
	}{
		{sh("true"), 0, ""},
		{sh("exit 3"), 3, "exited with code 3"},
		{sh("kill -KILL $$"), 137, "was killed by SIGKILL (often: out of memory)"},
		{sh("sh -c 'kill -KILL $$'; exit"), 137, "exited with code 137 (often: out of memory)"},
		{list("sh", "-c", "kill -TERM $$"), 143, "was killed by SIGTERM"},
		{sh("no-such-program"), 127, "not found"},
	} {
		b := newBench(t, c.command)
		b.Rounds = true
		out := b.run()
		b.expect(out, c.failure, "")
		b.expectCode(out, c.code)
	}
}

func TestCouldNotStart(t *testing.T) {
	for want, command := range map[string]spec.Command{
		"not found on PATH":  list("no-such-program"),
		"an item of its own": list("python train.py"),
		"write ./crlf":       list("crlf"),
		"absent was not":     list("./absent"),
		"chmod +x":           list("./text"),
		"Windows line ends":  list("./crlf"),
		"needs a first line": list("./bare"),
		"too long":           list("true", strings.Repeat("x", 8<<20)),
		"empty":              {},
	} {
		b := newBench(t, command)
		b.write("text", "", 0o644)
		b.write("crlf", "#!/bin/sh\r\n", 0o755)
		b.write("bare", "true\n", 0o755)
		if out := b.run(); out.ExitCode != nil || !strings.HasPrefix(out.Failure, "could not start: ") || !strings.Contains(out.Failure, want) {
			t.Errorf("got %+v, want %q", out, want)
		}
	}
	b := newBench(t, sh("true"))
	b.Workdir += "/absent"
	b.expect(b.run(), "workdir", "")
}

func TestOddTextArrivesUnchanged(t *testing.T) {
	const show = `printf '%s|' "$A" "$B" "$PWD" "$@"`
	for _, lines := range []string{"", "set -- other arguments # a comment"} {
		b := newBench(t, list("sh", "-c", show, "sh", oddText, "", "two\nlines\xff"))
		b.Setup.Setup, b.Workdir = lines, filepath.Join(b.Workdir, oddText)
		b.Env = append(b.Env, "A=first", "A="+oddText, "B=first")
		if err := os.Mkdir(b.Workdir, 0o755); err != nil {
			t.Fatal(err)
		}
		out := b.runner().Run(t.Context(), map[string]string{"B": oddText})
		b.expect(out, "", strings.Join([]string{oddText, oddText, b.Workdir, oddText, "", "two\nlines\xff", ""}, "|"))
	}
}

func TestOnlyEnvIsSeenAndSearched(t *testing.T) {
	t.Setenv("LEAK", "agent")
	b := newBench(t, list("tool"))
	b.write("tool", "#!/bin/sh\necho \"out$LEAK$FEDSUB_AGENT\"; echo err >&2", 0o755)
	b.write("log", "before\n", 0o644)
	b.Env = []string{"PATH=/absent:.", "FEDSUB_AGENT=@outer"}
	b.expect(b.run(), "", "before\nout\nerr\n")
}

func TestBashReadsNoStartupFile(t *testing.T) {
	b := newBench(t, sh("echo command"))
	b.write(".bashrc", "exit 9", 0o644)
	b.Env = append(b.Env, "HOME="+b.Workdir, "SSH_CLIENT=127.0.0.1 1 22")
	b.expect(b.run(), "", "command")
}

func TestSetup(t *testing.T) {
	testenv.Need(t, "bash")
	for _, c := range []struct{ lines, failure, log string }{
		{"export A=1\nPATH=.:$PATH", "", "tool 1"},
		{"PATH=.:$PATH\ntest -f absent && . ./absent", "", "tool"},
		{"PATH=.:$PATH\n. ./sloppy\nload", "", "tool 2"},
		{"ls absent\nPATH=.:$PATH", "exited with code", "ls absent"},
		{"load() { return 4; }\nload\nPATH=.:$PATH", "code 4", "setup failed"},
		{"PATH=.:$PATH\necho 'open", "code 2", "setup failed"},
	} {
		for _, command := range []spec.Command{sh("false; tool"), list("tool")} {
			b := newBench(t, command)
			b.Setup.Setup = c.lines
			b.write("tool", "#!/bin/sh\necho tool $A", 0o755)
			b.write("sloppy", "false\nload() { false; export A=2; }", 0o644)
			b.expect(b.run(), c.failure, c.log)
			if c.failure != "" && strings.Contains(b.log(), "tool") {
				t.Errorf("the command ran after %q", c.lines)
			}
		}
	}
}

func TestSetupWithoutBash(t *testing.T) {
	for lines, want := range map[string]string{"A=1": "1\n", "false\nA=1": ""} {
		if out, _ := exec.Command("/bin/sh", "-c", warningTraps+shSetup(lines)+"false; echo $A").Output(); string(out) != want {
			t.Errorf("%q gave %q, want %q", lines, out, want)
		}
	}
}

func TestTheGroupEndsWithTheCommand(t *testing.T) {
	b := newBench(t, sh("trap '' TERM; sleep 600 & echo $! >child; echo $$; exit 1"))
	b.Grace = 10 * time.Millisecond
	var groups []int
	out := New(b.Setup, func(pgid int) { groups = append(groups, pgid) }).Run(t.Context(), nil)
	b.expectCode(out, 1)
	leader, _ := strconv.Atoi(strings.TrimSpace(b.log()))
	if b.alive("child") || !slices.Equal(groups, []int{leader, 0}) {
		t.Errorf("child alive: %v; watched %v, want %d and 0", b.alive("child"), groups, leader)
	}
}

func TestTheLogIsWhole(t *testing.T) {
	// The last command keeps the output open after the task, as a daemon does.
	b := newBench(t, sh("echo first; echo second >/dev/stderr; seq 50000 >/dev/stdout; mkfifo gate; set -m; cat gate &"))
	b.expect(b.run(), "", "first\nsecond\n1\n")
	if log := b.log(); !strings.HasSuffix(log, "\n50000\n") {
		t.Errorf("the log ends with %q", log[max(len(log)-20, 0):])
	}
	if err := os.WriteFile(filepath.Join(b.Workdir, "gate"), []byte("later\n"), 0); err != nil {
		t.Fatal(err)
	}
	testenv.Await(t, "the daemon's output", func() bool { return strings.HasSuffix(b.log(), "later\n") })
}

func TestStop(t *testing.T) {
	// The child takes its time, and outlives the shell above it.
	const child = "trap 'sleep 0.05; echo term; exit' TERM; trap 'sleep 0.05; echo hup; exit' HUP; echo ready; " + idle
	for want, cause := range map[string]error{"term": context.Canceled, "hup": Stop{Signal: syscall.SIGHUP, Spare: true}} {
		b := newBench(t, sh("sh -c "+quote(child)+"; echo next"))
		b.Rounds = true
		ctx, stop := context.WithCancelCause(t.Context())
		ended := b.background(ctx, b.runner(), nil)
		stop(cause)
		out := <-ended
		b.expect(out, "was stopped", want)
		if !out.Stopped || strings.Contains(b.log(), "next") {
			t.Errorf("got %+v and %q", out, b.log())
		}
	}
}

func TestStopKillsAfterGrace(t *testing.T) {
	script := "trap '' TERM; sleep 600 & echo $! >child; echo ready; wait"
	if runtime.GOOS == "linux" {
		script = "set -m; " + script // the child has a group of its own
	}
	b := newBench(t, sh(script))
	b.Grace = 10 * time.Millisecond
	ctx, stop := context.WithCancel(t.Context())
	ended := b.background(ctx, b.runner(), nil)
	stop()
	b.expectCode(<-ended, 137)
	if b.alive("child") {
		t.Error("the child lives on")
	}
}

func TestNothingStartsOnceStopped(t *testing.T) {
	b := newBench(t, sh("true"))
	ctx, stop := context.WithCancel(t.Context())
	stop()
	if out := New(b.Setup, func(int) { t.Error("it started") }).Run(ctx, nil); !out.Stopped {
		t.Errorf("got %+v", out)
	}
}

// This is what `scancel --signal` does.
func TestSIGUSR1ToTheWholeGroup(t *testing.T) {
	handles := "sh -c " + quote("trap 'sleep 0.05; echo saved; exit 0' USR1; echo ready; "+idle)
	died := signalBase + int(syscall.SIGUSR1)
	for _, c := range []struct {
		script string
		code   int
		log    string
	}{
		{handles + "; echo next", 0, "saved\nnext"},
		{handles + " & wait", died, "saved"},
		{"trap 'echo own; exit 7' USR1; echo ready; " + idle, 7, "own"},
		{"sh -c 'echo ready; exec sleep 600'; true", died, ""},
	} {
		b := newBench(t, sh(c.script))
		r := b.runner()
		ended := b.background(t.Context(), r, nil)
		r.starting.Lock()
		signalGroup(r.current.Load().pid, syscall.SIGUSR1)
		r.starting.Unlock()
		out := <-ended
		if out.Stopped || !strings.Contains(b.log(), c.log) {
			t.Errorf("%s: got %+v and %q", c.script, out, b.log())
		}
		if !strings.HasSuffix(c.script, "& wait") { // there, the signal may also come before the wait
			b.expectCode(out, c.code)
		}
	}
}

func TestTheCommandDiesWithItsRunner(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has a parent-death signal")
	}
	b := newBench(t, list("sh", "-c", "echo $$ >pid; echo ready; exec sleep 600"))
	if dir := os.Getenv("RUNNER_DIR"); dir != "" {
		b.Workdir, b.Setup.Log = dir, filepath.Join(dir, "log")
		b.run()
		return
	}
	agent := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	agent.Env = append(os.Environ(), "RUNNER_DIR="+b.Workdir, "TMPDIR="+b.Workdir)
	if err := agent.Start(); err != nil {
		t.Fatal(err)
	}
	testenv.Await(t, "the command", func() bool { return b.log() != "" })
	_ = agent.Process.Kill()
	_ = agent.Wait()
	testenv.Await(t, "its death", func() bool { return !b.alive("pid") })
}

func TestSetupTravels(t *testing.T) {
	want := Setup{
		Command: list("a", oddText), Setup: "b", Workdir: "/c", Env: []string{"D=e"}, Container: &spec.Container{Image: "f"},
		Mounts: []string{"/g"}, Forward: []string{"D"}, GPUs: true, Log: "/h", Grace: time.Second, Rounds: true,
	}
	var got Setup
	text, _ := json.Marshal(want)
	if err := json.Unmarshal(text, &got); err != nil || !cmp.Equal(got, want) {
		t.Errorf("%v\n%s", err, cmp.Diff(want, got))
	}
}

func BenchmarkStart(b *testing.B) {
	b.Run("floor", func(b *testing.B) {
		for b.Loop() {
			if err := exec.Command("/usr/bin/true").Run(); err != nil {
				b.Fatal(err)
			}
		}
	})
	for name, command := range map[string]spec.Command{"list": list("/usr/bin/true"), "string": sh("/usr/bin/true")} {
		b.Run(name, func(b *testing.B) {
			bench := newBench(b, command)
			bench.Rounds = true
			for r := bench.runner(); b.Loop(); {
				bench.expect(r.Run(b.Context(), nil), "", "")
			}
		})
	}
}
