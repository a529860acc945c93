// Package shelltest holds `fedsub shell` to one contract on every backend.
package shelltest

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/testing/rig"
)

// describe prints where a process runs, and with what. The variables that are left out are the shell's own.
const describe = `hostname; pwd; cat /proc/self/cgroup; grep Cpus_allowed_list /proc/self/status; env | grep -Ev '^(_|SHLVL|OLDPWD)=' | sort`

// Start submits workers that describe themselves and then wait, with more keys of a spec. It returns once they all do.
func Start(r *rig.Rig, more map[string]any) (id string) {
	r.T.Helper()
	spec := map[string]any{
		"command": "{ " + describe + "; } >seen.$FEDSUB_RANK; echo waiting; until [ -e stop.$FEDSUB_RANK ]; do sleep 0.1; done",
		"setup":   "export FROM_SETUP=yes", "env": map[string]string{"OWN": `a "b" $c`}, "retries": 0,
	}
	maps.Copy(spec, more)
	text, err := json.Marshal(spec)
	rig.Must(r.T, err)
	id = r.Submit(string(text))
	r.Start("wait", id)
	r.Await(id, "the workers to wait", func(s *view.Status) bool {
		return !slices.ContainsFunc(s.Workers, func(w view.Worker) bool {
			return w.State != record.Running || !strings.Contains(r.Read(w.Attempts[len(w.Attempts)-1].Log), "waiting")
		})
	})
	return id
}

// Worker is one of the workers of Start.
type Worker struct {
	*rig.Rig
	ID   string
	Rank int
	// Under is a command that runs fedsub, as on another host.
	Under []string
}

// Check tries all that a shell does. The worker has finished afterwards.
func (w Worker) Check(t *testing.T) {
	w.CheckSurroundings(t)
	w.checkPipes(t)
	w.checkTerminal(t)
	w.checkHangUp(t)
	w.checkEnd(t)
}

// CheckSurroundings compares what a command sees with what the worker saw, and returns that.
func (w Worker) CheckSurroundings(t *testing.T) string {
	t.Helper()
	want := w.Shell(nil, "sh", "-c", "cat seen.$FEDSUB_RANK")
	if !strings.Contains(want.Stdout, "\nFEDSUB_RANK="+strconv.Itoa(w.Rank)+"\n") {
		t.Fatalf("rank %d described itself as %+v", w.Rank, want)
	}
	rig.Equal(t, "what a command sees", want, w.Shell(nil, "bash", "--norc", "-c", describe))
	return want.Stdout
}

func (w Worker) checkPipes(t *testing.T) {
	rig.Equal(t, "outputs and status", rig.Result{Stdout: "--rank|a $b\xff|", Stderr: "err\n", Code: 7},
		w.Shell(nil, "sh", "-c", `printf '%s|' "$@"; echo err >&2; exit 7`, "sh", "--rank", "a $b\xff"))
	rig.Equal(t, "a shell that reads a pipe", rig.Result{Stdout: "a \"b\" $c\n", Code: 3}, w.Shell([]byte("echo \"$OWN\"; exit 3\n")))
	rig.Equal(t, "the status of a missing program", 127, w.Shell(nil, "no-such-program").Code)

	data := make([]byte, 2<<20)
	_, _ = rand.Read(data)
	if got := w.Shell(data, "cat"); got.Stdout != string(data) || got.Code != 0 {
		t.Errorf("cat gave %d of %d bytes, or changed them, with status %d: %s", len(got.Stdout), len(data), got.Code, got.Stderr)
	}
}

func (w Worker) checkTerminal(t *testing.T) {
	s := w.OpenTerminal(t)
	s.Await(`\(main\.` + strconv.Itoa(w.Rank) + `\) `)
	s.Type("echo $TERM $(stty size)\r")
	s.Await("vt100 24 80")
	s.Resize(30, 100)
	s.Type(`until [ "$(stty size)" = '30 100' ]; do sleep 0.1; done; sh -c 'echo sleeping$?; exec sleep 600'` + "\r")
	s.Await("sleeping0")
	s.Type("\x03")
	s.Await(`\^C[^$#]*[$#] `)
	s.Type("echo status$?; exit 5\r")
	s.Await("status130")
	rig.Equal(t, "the shell's status", 5, s.Wait())
}

var pidLine = regexp.MustCompile(`pid (\d+)`)

func (w Worker) checkHangUp(t *testing.T) {
	s := w.OpenTerminal(t, "sh", "-c", "echo pid $$.; exec sleep 600")
	pid := pidLine.FindStringSubmatch(s.Await(`pid \d+\.`))[1]
	s.Terminate()
	rig.Equal(t, "fedsub's status after SIGTERM", 130, s.Wait())
	gone := w.Shell(nil, "timeout", "60", "sh", "-c", "while kill -0 "+pid+" 2>/dev/null; do sleep 0.1; done")
	rig.Equal(t, "the wait for the command to be gone", rig.Result{}, gone)
}

func (w Worker) checkEnd(t *testing.T) {
	got := w.Shell(nil, "sh", "-c", "touch stop.$FEDSUB_RANK; exec sleep 600")
	// A job's end may cut the connection before the worker's last word arrives.
	if got.Code != 1 || !strings.Contains(got.Stderr, "worker has ended") {
		t.Errorf("a shell that outlasts its worker: %+v", got)
	}
	w.Await(w.ID, "the worker to finish", func(s *view.Status) bool { return s.Workers[w.Rank].Attempts[0].Cause == record.Done })
	if got := w.Shell(nil, "true"); got.Code != 1 || !strings.Contains(got.Stderr, "is not running") {
		t.Errorf("a shell beside a worker that has finished: %+v", got)
	}
}

// Shell runs `fedsub shell` to its end, with pipes.
func (w Worker) Shell(input []byte, argv ...string) rig.Result {
	var stdout, stderr bytes.Buffer
	cmd := w.command(argv)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(input), &stdout, &stderr
	_ = cmd.Run() // The status tells.
	// On a busy machine fedsub remarks that it waits.
	return rig.Result{Stdout: stdout.String(), Stderr: waitRemark.ReplaceAllString(stderr.String(), ""), Code: cmd.ProcessState.ExitCode()}
}

var waitRemark = regexp.MustCompile(`(?m)^.*waiting for .* to answer\n`)
