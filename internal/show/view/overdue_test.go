package view

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/show/tty"
)

func TestAnOverdueWorkerIsNamedInPlaceOfTheTimeLeft(t *testing.T) {
	for name, c := range map[string]struct {
		rounds   int // of a minute each
		reported []int
		open     time.Duration
		restarts bool
		want     string
	}{
		"a slow round":              {4, []int{0}, 3 * time.Minute, false, ""},
		"one worker hangs":          {4, []int{0, 1, 3, 4}, 4 * time.Minute, false, "main.2 is overdue: round 5 has been open for 4m00s, and most take 1m00s"},
		"all hang":                  {4, nil, time.Hour, false, "main.0, main.1, main.2 and 2 more are overdue: round 5 has been open for 1h00m, and most take 1m00s"},
		"it has only just started":  {4, []int{0, 1, 3, 4}, time.Hour, true, ""},
		"a long first round":        {0, nil, time.Hour, false, ""},
		"the others were done long": {0, []int{0, 1, 3, 4}, time.Hour, false, "main.2 is overdue: round 1 has been open for 1h00m"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, "count: 5\nfederate: {rounds: 20}")
			w.change(func(s *record.State) { s.Rounds.Models = []*record.Model{{File: "first"}} })
			w.commit(c.rounds)
			for _, client := range c.reported {
				w.must(os.WriteFile(w.Models("inbox", fmt.Sprint(client, ".0.done")), nil, 0o600))
			}
			start := w.clock.now
			w.clock.now = start.Add(c.open)
			for n := range 5 {
				w.attempt(n, record.Attempt{Backend: "slurm"}, "")
				_, err := w.Worker(rank(n)).Update(func(worker *record.Worker) error {
					if !c.restarts {
						worker.Last().Start = start
					}
					return nil
				})
				w.must(err)
			}
			status := w.status()
			page := text(status.Page(tty.Style{}, w.clock.now))
			expectsTimeLeft := c.want == "" && c.rounds > 0
			if status.Reason != c.want || !strings.Contains(page, c.want) || strings.Contains(page, " left") != expectsTimeLeft {
				t.Errorf("the reason is %q, and the page:\n%s", status.Reason, page)
			}
			if (len(status.Overdue) > 0) != (c.want != "") {
				t.Errorf("overdue: %v", status.Overdue)
			}
		})
	}
}
