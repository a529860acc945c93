package view

import (
	"cmp"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

func TestGoodputAndItsAdvice(t *testing.T) {
	type efforts = [2]record.Effort
	for name, c := range map[string]struct {
		federate spec.Federate
		efforts  efforts
		taken    record.Taken
		trained  float64
		advice   string
	}{
		"busy workers":     {efforts: efforts{{Training: 90}, {Training: 90}}, trained: 180},
		"a slow link":      {efforts: efforts{{Training: 20}, {Training: 20, Transfer: 78}}, trained: 40, advice: "main.1 spends 78% of its time moving models; federate.compress: int4"},
		"even with int4":   {federate: spec.Federate{Compress: "int4"}, efforts: efforts{{Training: 20}, {Training: 20, Transfer: 78}}, trained: 40, advice: "a longer federate.pace"},
		"a slow worker":    {efforts: efforts{{Training: 95}, {Training: 10}}, trained: 105, advice: "the others wait for main.0; federate.pace"},
		"an old heartbeat": {efforts: efforts{{Training: 19, Elapsed: 20}, {Training: 2, Elapsed: 20}}, trained: 105, advice: "the others wait for main.0"},
		"a pace ignored":   {federate: spec.Federate{Pace: 1}, efforts: efforts{{Training: 95}, {Training: 10}}, trained: 105, advice: "task.due()"},
		"short rounds":     {efforts: efforts{{Training: 10}, {Training: 10}}, trained: 20, advice: "closing rounds"},
		"much scoring":     {efforts: efforts{{Training: 30, Scoring: 60}, {Training: 30, Scoring: 60}}, trained: 60, advice: "evaluate.every"},
		"one missed round": {efforts: efforts{{Training: 90}, {Training: 90, Missed: 9, MissedInARow: 1}}, trained: 170},
		"all missed":       {efforts: efforts{{Training: 90}, {Training: 99, Missed: 42, MissedInARow: 42}}, trained: 90, advice: "the last 42 tasks of main.1 were not used"},
		"often too stale": {federate: spec.Federate{Async: &spec.Async{}}, efforts: efforts{{Training: 98}, {Training: 95}}, taken: record.Taken{Dropped: 9, InARow: 1},
			trained: 110, advice: "9 tasks of main.1 went unused, since they were too stale"},
		"often late": {efforts: efforts{{Training: 90}, {Training: 99, Missed: 20, MissedInARow: 1}}, trained: 110, advice: "20 tasks of main.1 went unused"},
		"async, on a slow link": {federate: spec.Federate{Async: &spec.Async{}, Compress: "int4"}, efforts: efforts{{Training: 99}, {Training: 10, Transfer: 80}},
			trained: 109, advice: "main.1 spends 80% of its time moving models; longer tasks"},
		"async, with short tasks": {federate: spec.Federate{Async: &spec.Async{}}, efforts: efforts{{Training: 95}, {Training: 10}}, trained: 105, advice: "federate.async.buffer"},
		"three clients":           {federate: spec.Federate{Clients: 3}, efforts: efforts{{Training: 90}, {Training: 45}}, trained: 135, advice: "2 workers cannot share a round's 3 clients evenly"},
		"many clients":            {federate: spec.Federate{Clients: 31}, efforts: efforts{{Training: 90}, {Training: 45}}, trained: 135, advice: "the others wait for main.0"},
		"always too stale":        {federate: spec.Federate{Async: &spec.Async{}}, taken: record.Taken{Dropped: 3, InARow: 3}, trained: 190, advice: "max_staleness"},
	} {
		t.Run(name, func(t *testing.T) {
			start := time.Unix(1000, 0)
			c.federate.Group, c.federate.Fraction = "main", 1
			w := Watch(&store.Run{Run: record.Run{Spec: spec.Spec{Federate: &c.federate, Groups: []spec.Group{{Name: "main", Count: 2}}}}})
			for rank, effort := range c.efforts {
				effort.Elapsed = cmp.Or(effort.Elapsed, 100)
				w.workers[record.WorkerID{Group: "main", Rank: rank}] = &record.Worker{Attempts: []*record.Attempt{
					{Start: start.Add(-time.Hour), End: start.Add(10*time.Second - time.Hour), Cause: record.Lost}, {Start: start, Effort: effort},
				}}
			}
			var status Status
			w.addGoodput(&status, &record.Rounds{
				Opened: start.Add(90 * time.Second), Models: []*record.Model{{Round: 5, Trained: c.trained}}, Taken: map[int]record.Taken{1: c.taken},
			})
			if *status.Goodput != c.trained/200 || !strings.Contains(status.GoodputAdvice, c.advice) || c.advice == "" && status.GoodputAdvice != "" {
				t.Errorf("goodput %g: %q", *status.Goodput, status.GoodputAdvice)
			}
		})
	}
}
