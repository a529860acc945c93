package view

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys"
)

func TestCursor(t *testing.T) {
	for input, want := range map[string]string{
		"a\n\nb\nb\n":                  "a\n\nb\nb\n",
		"dos\r\nno end":                "dos\nno end\n",
		"\r 10%\r 50%\r100%\r\nnext\n": "100%\nnext\n",
		"\x1b[1mbold\x1b[0m \xff\n":    "bold \ufffd\n",
		"0123456789abcde日本\nnext\n":    "0123456789abcde... [5 more bytes]\nnext\n",
	} {
		// However the writes fall, the lines are the same.
		for _, step := range []int{1, len(input)} {
			c := &cursor{path: filepath.Join(t.TempDir(), "log"), widest: 16}
			var got strings.Builder
			for end := step; end <= len(input); end += step {
				if err := os.WriteFile(c.path, []byte(input[:end]), 0o600); err != nil {
					t.Fatal(err)
				}
				if _, err := c.advance(t.Context(), &got, time.Unix(1, 0), end == len(input)); err != nil {
					t.Fatal(err)
				}
			}
			if got.String() != want {
				t.Errorf("%q in steps of %d gave %q, want %q", input, step, got.String(), want)
			}
		}
	}
}

func TestTailSpansAttempts(t *testing.T) {
	w := newWorld(t, "")
	w.attempt(0, record.Attempt{Cause: record.Failed}, strings.Repeat("x", 100<<10)+"\n1\n2\n")
	w.attempt(0, record.Attempt{Cause: record.Failed}, "")
	w.attempt(0, record.Attempt{}, "3\n4")
	for tail, want := range map[int]string{0: "", 1: "4\n", 2: "3\n4\n", 4: "1\n2\n3\n4\n", 9: strings.Repeat("x", 100<<10) + "\n1\n2\n3\n4\n"} {
		var got strings.Builder
		if _, err := (Logs{Run: w.Run, Workers: w.Workers(), Tail: tail}).Print(t.Context(), &got); err != nil || got.String() != want {
			t.Errorf("--tail %d gave %.40q, %v", tail, got.String(), err)
		}
	}
}

// scriptedClock takes a step of a test in place of each sleep.
type scriptedClock struct {
	sys.Clock
	steps []func()
}

func (c *scriptedClock) Sleep(context.Context, time.Duration) error {
	if len(c.steps) == 0 {
		return context.DeadlineExceeded
	}
	c.steps[0]()
	c.steps = c.steps[1:]
	return nil
}

func TestFollowShowsBarsAndWaitsForAFerry(t *testing.T) {
	w := newWorld(t, "")
	w.attempt(0, record.Attempt{Job: 1, Cause: record.Done}, "\r10%")
	w.change(func(s *record.State) { s.Jobs = []*record.Job{{N: 1, Remote: &record.Remote{}}} })
	add := func(text string) { w.must(w.Home.FS.Append(w.Run.Log(rank(0), 1), []byte(text))) }
	w.Home.Clock = &scriptedClock{w.clock, []func(){
		func() { add("\r20%") },
		func() { add("\r30%"); w.clock.now = w.clock.now.Add(partialLineInterval) },
		func() { add("\n"); w.change(func(s *record.State) { s.Enter(w.clock.now, record.Finished, "") }) },
		func() { add("late\n"); w.change(func(s *record.State) { s.Jobs = nil }) },
	}}
	var got strings.Builder
	if _, err := (Logs{Run: w.Run, Workers: w.Workers(), Tail: -1, Follow: true}).Print(t.Context(), &got); err != nil || got.String() != "30%\nlate\n" {
		t.Errorf("got %q, %v", got.String(), err)
	}
}

func TestAPipeInALogsPlaceBlocksNothing(t *testing.T) {
	path := filepath.Join(t.TempDir(), "log")
	if err := syscall.Mkfifo(path, 0o600); err != nil {
		t.Fatal(err)
	}
	if lines := LastLines(path, 5); len(lines) != 0 {
		t.Errorf("got %q", lines)
	}
}
