package agent

import (
	"fmt"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func TestWhenASlotIsOpen(t *testing.T) {
	seen := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		name       string
		asked, age time.Duration
		job        record.Job
		want       bool
	}{
		{"early", time.Hour, 3 * time.Minute, record.Job{Backend: spec.Slurm}, true},
		{"later", time.Hour, 4 * time.Minute, record.Job{Backend: spec.Slurm}, false},
		{"under the site's limit", 0, 4 * time.Minute, record.Job{Backend: spec.Slurm, Running: seen, Time: spec.Duration(time.Hour)}, false},
		{"before that is known", 0, 20 * time.Second, record.Job{Backend: spec.Slurm}, true},
		{"but not for long", 0, time.Minute, record.Job{Backend: spec.Slurm}, false},
		{"with no limit", 0, time.Hour, record.Job{Backend: spec.Slurm, Running: seen}, true},
		{"on this machine", 0, time.Hour, record.Job{Backend: spec.Local}, true},
	} {
		equal(t, c.name, c.want, slotIsOpen(&spec.Group{Time: spec.Duration(c.asked)}, &c.job, c.age))
	}
}

func TestTheSearchFindsTheFirstRankAfterThoseThatStarted(t *testing.T) {
	const count = 1000
	for _, from := range []int{0, 1, 7, 999, count} {
		for started := from; started <= count; started++ {
			looks := 0
			got := firstWithout(from, count, func(rank int) bool {
				looks++
				return rank < started
			})
			equal(t, fmt.Sprint("from ", from), started, got)
			if looks > 21 {
				t.Fatalf("finding rank %d took %d looks", started, looks)
			}
		}
	}
}

func TestWhenLeavingAnOwnJobNeedsATick(t *testing.T) {
	job := func(n int, state string) *record.Job {
		j := &record.Job{N: n, Parts: []record.Part{{Group: "main", Ranks: []int{n}}}}
		if state != "queued" {
			j.Start(time.Unix(1, 0))
		}
		if state == "left" {
			j.Left = []int{n}
		}
		return j
	}
	done, failed := ending{cause: record.Done}, ending{cause: record.Failed}
	for _, c := range []struct {
		name   string
		group  spec.Group
		others []string
		end    ending
		ranOut bool
		want   bool
	}{
		{"the last", spec.Group{}, []string{"left"}, done, false, true},
		{"one of many", spec.Group{}, []string{"running"}, done, false, false},
		{"a failure that changes nothing", spec.Group{OnFailure: "continue"}, []string{"running"}, failed, false, false},
		{"one that may be retried", spec.Group{OnFailure: "continue", Retries: 1}, []string{"running"}, failed, false, true},
		{"a time limit", spec.Group{}, []string{"running"}, ending{cause: record.Limit}, false, true},
		{"the first to find no rank", spec.Group{Slots: true}, []string{"running", "queued"}, done, true, true},
		{"the second", spec.Group{Slots: true}, []string{"running", "queued", "left"}, done, true, false},
		{"a closed slot with none behind it", spec.Group{Slots: true}, []string{"running"}, done, false, true},
		{"or with one", spec.Group{Slots: true}, []string{"running", "queued"}, done, false, false},
	} {
		jobs := []*record.Job{job(1, "left")}
		for i, state := range c.others {
			jobs = append(jobs, job(i+2, state))
		}
		c.group.Name = "main"
		equal(t, c.name, c.want, leavingNeedsTick(&c.group, jobs, 1, c.end, c.ranOut))
	}
}

func TestShortRanksAreTakenInStretches(t *testing.T) {
	// Other slots have begun the first three stretches, and are at ranks 5, 20 and 33.
	taken := func(rank int) bool { return rank < 5 || 16 <= rank && rank < 20 || rank == 32 }
	for name, c := range map[string]struct{ from, count, want int }{
		"its own stretch goes on":          {from: 5, count: 100, want: 5},
		"another slot is in it":            {from: 4, count: 100, want: 48},
		"the next stretch is another's":    {from: 16, count: 100, want: 48},
		"the last stretch is a short one":  {from: 16, count: 50, want: 48},
		"every stretch has been begun":     {from: 16, count: 40, want: 40},
		"it has come to the group's count": {from: 40, count: 40, want: 40},
	} {
		if got := nextFreeRank(c.from, c.count, true, taken); got != c.want {
			t.Errorf("%s: got rank %d, want %d", name, got, c.want)
		}
	}
}
