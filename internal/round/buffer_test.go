package round

import (
	"testing"

	"github.com/fedsub/fedsub/internal/record"
)

func TestALateUpdateCountsFromItsOwnModelOrIsDropped(t *testing.T) {
	for _, c := range []struct {
		name         string
		roundsMissed int
		used         bool
	}{{"fresh", 0, true}, {"as stale as allowed", 2, true}, {"too stale", 3, false}} {
		t.Run(c.name, func(t *testing.T) {
			f := newFixture(t, "async: {buffer: 1, max_staleness: 2}")
			slow, first := f.take(2), f.Run.Models(f.state().Rounds.Newest().File)
			for range c.roundsMissed {
				f.train("")
				f.tryClose()
				f.tidy()
			}
			held, err := f.source().Held(taker(2))
			f.must(err)
			equal(t, "that the task is still held", c.used, held != nil && held.Key() == slow.Key())

			f.handIn(slow, 7, "")
			f.tryClose()
			f.tryClose() // which must not use it again
			if !c.used {
				equal(t, "the rounds", c.roundsMissed, f.state().Rounds.Committed())
				return
			}
			equal(t, "the rounds", c.roundsMissed+1, f.state().Rounds.Committed())
			if c.roundsMissed > 0 {
				equal(t, "the update's base", first, f.sums.last.Inputs[0].Base)
			}
		})
	}
}

func TestNoTaskIsHandedOutWhileTheClosingIsBehind(t *testing.T) {
	f := newFixture(t, "async: 1")
	keys := map[string]bool{}
	for range 4 {
		task := f.take(0)
		keys[task.Key()] = true
		f.handIn(task, 1, "")
	}
	equal(t, "the distinct tasks", 4, len(keys))
	equal(t, "that there is a fifth", false, f.take(0) != nil)
	f.tryClose()
	f.tidy()
	if task := f.take(0); task == nil || keys[task.Key()] || task.Round != 2 {
		t.Errorf("after a round, the next task is %+v", task)
	}
}

func TestADamagedReportIsLeftOutOfTheBuffer(t *testing.T) {
	f := newFixture(t, "async: 2")
	f.train("", "")
	f.damage("*/0.*.done")
	f.expect(0, "0")
	reported, wanted := f.source().Progress()
	equal(t, "the progress", []int{1, 2}, []int{reported, wanted})
	f.handIn(f.take(2), 1, "")
	f.tryClose()
	equal(t, "the rounds", 1, f.state().Rounds.Committed())
}

func TestAsyncEndsOnceEveryClientIsKnownToBeEmpty(t *testing.T) {
	f := newFixture(t, "async: 2")
	for rank := range 3 {
		f.expect(0, "0")
		f.must(f.take(rank).Deliver(&Update{Contribution: record.Contribution{Client: rank, Samples: new(int64(0))}}, "", ""))
	}
	f.tryClose()
	equal(t, "the phase", record.Errored, f.state().Phase)
}

func TestTheClientOfAnEndedAttemptIsTrainedByOthers(t *testing.T) {
	f := newFixture(t, "clients: 2, async: {buffer: 1, max_staleness: 100}")
	held := f.take(2).Client
	trainsIt := func() (trained bool) {
		f.must(FreeClients(f.Run, f.state().Rounds))
		for range 4 {
			task := f.take(0)
			trained = trained || task.Client == held
			f.handIn(task, 1, "")
			f.tryClose()
			f.tidy()
		}
		return trained
	}
	equal(t, "that it is trained beside a live attempt", false, trainsIt())
	f.setAttempt(2, record.Lost)
	equal(t, "that it is trained after that has ended", true, trainsIt())
}
