package round

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
)

// sharedSums is sums in parts. It notes which parts this process does, and calls during in the first.
type sharedSums struct {
	*sums
	did    []int
	during func()
}

func (*sharedSums) PrepareParts(_ context.Context, _ aggregate.Request, most int) (int, error) {
	return most, nil
}

func (s *sharedSums) RunPart(_ context.Context, _ aggregate.Request, part aggregate.Part, _ []aggregate.PartResult) (aggregate.PartResult, error) {
	if part.Index == 0 {
		s.during()
	}
	s.did = append(s.did, part.Index)
	return aggregate.PartResult{Part: part}, s.failure
}

func (s *sharedSums) FinishParts(ctx context.Context, r aggregate.Request, _, done []aggregate.PartResult) (aggregate.Result, error) {
	for index, result := range done {
		if result.Part != (aggregate.Part{Index: index, Of: 3}) {
			return aggregate.Result{}, fmt.Errorf("part %d is %+v", index, result.Part)
		}
	}
	return s.Run(ctx, r)
}

// Sleep lets the time pass at once.
func (c *aheadClock) Sleep(ctx context.Context, d time.Duration) error {
	if d > time.Second { // a lock's renewal
		return c.Clock.Sleep(ctx, d)
	}
	c.ahead.Add(int64(d))
	return ctx.Err()
}

func TestTheCloserDoesThePartsThatOthersDoNot(t *testing.T) {
	help := func(f *fixture, rank int, failure error) {
		helper := f.Closer
		helper.Weights = &sharedSums{sums: &sums{failure: failure}}
		if err := helper.Help(f.Context(), f.state().Rounds, rank); (err == nil) != (failure == nil) {
			f.Errorf("rank %d: %v", rank, err)
		}
	}
	for name, c := range map[string]struct {
		others func(*fixture)
		did    []int
	}{
		"both help":    {func(f *fixture) { help(f, 0, nil); help(f, 2, nil); help(f, 4, nil) }, []int{0}},
		"nobody comes": {func(*fixture) {}, []int{0, 1, 2}},
		"one fails":    {func(f *fixture) { help(f, 0, context.Canceled); help(f, 1, nil) }, []int{0, 1}},
		"one dies": {func(f *fixture) {
			f.must((&folder{run: f.Run, Name: f.state().Rounds.Call}).publish("2.take", 1))
			help(f, 1, nil)
		}, []int{0, 2}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, "")
			closer := &sharedSums{sums: f.sums, during: func() { c.others(f) }}
			f.Weights, f.mayHelp = closer, true
			f.deliver(1, 0, 1, 2)
			f.expect(1, "111")
			if !slices.Equal(closer.did, c.did) || f.state().Rounds.Call != "" {
				t.Errorf("the closer did %v, and the call is %q", closer.did, f.state().Rounds.Call)
			}
		})
	}
}

// trainAsync takes a rank's next task, and delivers an update of that value, or with none an empty report.
func (f *fixture) trainAsync(rank int, value string) *Task {
	source, err := Open(f.Run, f.state().Rounds)
	f.must(err)
	task, err := source.Take(Taker{Rank: rank, Attempt: 1, Place: clients.Anywhere})
	f.must(err)
	if task == nil {
		return nil
	}
	source, err = Open(f.Run, f.state().Rounds)
	f.must(err)
	if held, err := source.Held(Taker{Rank: rank, Attempt: 1}); err != nil || held.Key() != task.Key() || !source.Awaits(task) {
		f.Errorf("rank %d holds %+v, not %s: %v", rank, held, task.Key(), err)
	}
	path := ""
	if value != "" {
		path = f.Run.Data("work", "output")
		f.must(os.WriteFile(path, []byte(value), 0o600))
	}
	f.must(task.Deliver(&Update{Contribution: record.Contribution{Client: task.Client, Rank: rank}}, path, ""))
	return task
}

func TestABufferUsesNoUpdateTwiceAndDoesNotGrowForEver(t *testing.T) {
	f := newFixture(t, "async: 2")
	f.trainAsync(2, "")
	if f.trainAsync(2, "") != nil {
		t.Error("a client without samples was trained again at once")
	}
	tasks := 0
	for f.trainAsync(0, "0") != nil {
		tasks++
	}
	if tasks != 2+3 {
		t.Errorf("%d updates wait for a buffer of 2 with 3 workers", tasks)
	}
	before := f.state()
	f.expect(1, "0")
	if late, err := f.Close(t.Context(), before); err != nil || late.State != nil {
		t.Errorf("a closer that slept: %+v, %v", late, err)
	}
	f.expect(2, "0")
	f.expect(2, "0")
	f.must(Tidy(f.Run, f.state()))
	names, err := f.Run.Home.FS.List(f.Run.Models(f.state().Rounds.Inbox))
	f.must(err)
	names = slices.DeleteFunc(names, func(name string) bool { return strings.HasSuffix(name, ".update") })
	if got := strings.Join(names, " "); got != "0.4.0.0.done 0.5.0.0.done 0.5.0.0.take 2.1.2.0.empty" {
		t.Errorf("the buffer has %s", got)
	}
	if next := f.trainAsync(0, "0"); next.Round != 3 || next.Seed != clients.AsyncSeed(&f.Run.Spec, 0, 6) {
		t.Errorf("the next task is %+v", next)
	}
}
