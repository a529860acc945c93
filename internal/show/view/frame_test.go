package view

import (
	"math"
	"os"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
	"github.com/fedsub/fedsub/internal/store"
)

// busy is a run in which all that can be shown is going on.
func busy(t *testing.T, count string) *world {
	w := newWorld(t, "count: "+count+"\nretries: 5\nprogress: ['step (?P<step>\\d+)']\nfederate: {rounds: 20}")
	w.commit(8)
	w.attempt(0, record.Attempt{Backend: "slurm", JobID: "4810;cluster", Host: "a1\x1b[2J"}, "step 7\n")
	w.attempt(1, record.Attempt{Backend: "slurm", JobID: "4810", Host: "a2", Cause: record.Failed, Reason: "the command exited with code 7", ExitCode: new(7)}, "10%\r100%\n\x1b[31mout of memory\n")
	w.attempt(1, record.Attempt{Backend: "slurm", JobID: "4810", Host: "a2"}, "")
	w.attempt(2, record.Attempt{Backend: "vast", JobID: "77", Host: "vast-77", Job: 2}, "")
	w.must(os.WriteFile(w.Models("inbox", "0.0.done"), nil, 0o600))
	var queued []int
	for n := 3; n < w.Spec.Groups[0].Count; n++ {
		queued = append(queued, n)
	}
	w.change(func(s *record.State) {
		s.Budget, s.Rounds.Fallback = 25, "fell back to round 3"
		s.Troubles = map[string]string{"Slurm": "squeue does not answer"}
		s.Jobs = []*record.Job{
			{N: 2, Backend: "vast", ID: "77", Parts: []record.Part{{Group: "main", Ranks: []int{2}}}, Remote: &record.Remote{Doing: "uploading 120 MB of 1.1 GB"}},
			{N: 3, Backend: "slurm", ID: "4811", Parts: []record.Part{{Group: "main", Ranks: queued}}, Wait: "it needs 8 GPUs in partition main, and only 3 are free there"},
		}
	})
	ledger := rental.LedgerCell(w.Home, "")
	w.must(ledger.Init())
	_, err := ledger.Update(func(l *money.Ledger) error {
		l.Rentals = []*money.Rental{{Run: w.ID, Job: 2, Rate: 0.5, From: w.clock.now.Add(-10 * time.Hour), Until: w.clock.now.Add(time.Hour)}}
		return nil
	})
	w.must(err)
	return w
}

func TestFrame(t *testing.T) {
	w := busy(t, "6")
	got := text(w.status().Frame(tty.Style{Width: 103, Height: 30, Unicode: true}, w.clock.now.Add(8*time.Minute)))
	got = got[:strings.Index(got, "  log: ")]
	want := `job-abcde  running · slurm · 8m00s
round  ━━━━━━━━━━━━──────────────────  8/20 · about 12m00s left · 1 of 6 reported
loss   █▄▃▂▂▁▁▁                        0.125
spend  ━━━━━━────────────────────────  $5.00 of $25.00 · $0.50/h · $20.00 left (1d16h) · $0.50 reserved
trouble: squeue does not answer
fell back to round 3

WORKER    STATE     WHERE             LATEST
main.0    idle      a1 slurm 4810     step=7 loss=0
main.1    training  a2 slurm 4810 #2  loss=0.125
main.2    running   vast 77           uploading 120 MB of 1.1 GB loss=0.25
main.3-5  pending
  Slurm job 4811 is queued: it needs 8 GPUs in partition main, and only 3 are free there

main.1, attempt 1: the command exited with code 7
  │ 100%
  │ out of memory
`
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestFramesFitAnyTerminal(t *testing.T) {
	w := busy(t, "64")
	for n := 3; n < 60; n++ {
		w.attempt(n, record.Attempt{Backend: "slurm", Host: "日本語の計算機"}, "")
	}
	status := w.status()
	rapid.Check(t, func(t *rapid.T) {
		style := tty.Style{Width: rapid.IntRange(1, 200).Draw(t, "width"), Height: rapid.IntRange(2, 90).Draw(t, "height")}
		runs := make([]*Status, rapid.IntRange(2, 100).Draw(t, "runs"))
		for i := range runs {
			runs[i] = status
		}
		for _, lines := range [][]tty.Line{status.Frame(style, w.clock.now), overview(style, runs, w.clock.now)} {
			if len(lines) >= style.Height {
				t.Fatalf("%d lines:\n%s", len(lines), text(lines))
			}
			for _, line := range lines {
				if line.Width() > style.Width || strings.ContainsFunc(line.String(), unicode.IsControl) {
					t.Fatalf("%q is %d wide", line, line.Width())
				}
			}
		}
	})
	got := text(status.Frame(tty.Style{Width: 80, Height: 24}, w.clock.now))
	for _, want := range []string{"64 workers: 4 pending, 60 running", "main.60-63", "needs 8 GPUs", "uploading 120 MB", " more\n", "out of memory"} {
		if !strings.Contains(got, want) {
			t.Errorf("the summary lacks %q:\n%s", want, got)
		}
	}
}

func TestPageShowsADeadJobAndCleaning(t *testing.T) {
	w := newWorld(t, "")
	w.must(store.MkdirAll(w.Home.FS, w.JobPath(3)))
	w.must(os.WriteFile(w.JobLog(3), []byte("execve(): no such file\n"), 0o600))
	w.change(func(s *record.State) {
		s.LastJob, s.Groups["main"].FalseStarts = 4, map[string]int{"slurm": 3}
		s.Jobs = []*record.Job{{N: 4, Backend: "slurm"}}
		s.Enter(w.clock.now, record.Errored, "3 jobs in a row ended")
	})
	got := text(w.status().Page(tty.Style{}, w.clock.now))
	for _, want := range []string{"3 jobs in a row ended\n", "cleaning up: 1 job yet", "job 3: it ended before a worker started\n  | execve(): no such file\n"} {
		if !strings.Contains(got, want) {
			t.Errorf("it lacks %q:\n%s", want, got)
		}
	}
}

func TestOnlyARehearsalIsPretend(t *testing.T) {
	w := busy(t, "6")
	for market, want := range map[string]bool{"": false, "https://gateway.example": false, "http://127.0.0.1:4000": true, "http://localhost:4000": true} {
		w.Market = market
		status := w.status()
		status.Cost = 5
		summary, err := Summarize(w.Run, nil)
		w.must(err)
		page, list := text(status.Page(tty.Style{}, w.clock.now)), text(overview(tty.Style{}, []*Status{status}, w.clock.now))
		if summary.Pretend != want || strings.Contains(page, "pretend spend  $5.00") != want || strings.Contains(list, "$5.00 pretend") != want {
			t.Errorf("at %q, pretend should be %v:\n%+v\n%s%s", market, want, summary, page, list)
		}
	}
}

func TestSparkline(t *testing.T) {
	for want, values := range map[string][]float64{
		"":     {1},
		"▁▁▁":  {2, 2, 2},
		"▁█▅":  {-math.MaxFloat64, math.MaxFloat64, 1e300},
		"█▆▃▁": {8, 7, 6, 5, 4, 3, 2, 1},
	} {
		if got := sparkline(tty.Style{Unicode: true}, values, 4); got != want {
			t.Errorf("%v gave %q, want %q", values, got, want)
		}
	}
}
