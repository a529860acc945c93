package money

import (
	"errors"
	"math"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

// rentedForAnHour has one account: an hour at $1, of which a tenth was the boot, and $0.50 assumed for the image.
func rentedForAnHour(t *testing.T) *Ledger {
	l := &Ledger{}
	if err := l.Reserve(&Rental{Run: "run", Job: 1, Submission: "run", Rate: 1}, 0.5, time.Hour, time.Hour, Limits{Budget: 2}, epoch); err != nil {
		t.Fatal(err)
	}
	return l
}

var theRun = &record.Run{ID: "run", Submission: "run"}

func TestSettling(t *testing.T) {
	ended := epoch.Add(time.Hour)
	for name, c := range map[string]struct {
		open  bool
		after time.Duration
		bill  Bill
		want  float64
	}{
		"a whole bill":                   {bill: Bill{Time: 0.9, Traffic: 0.1, Rounding: 0.01}, want: 1.01},
		"one that lacks the last minute": {bill: Bill{Time: 0.88, Traffic: 0.1}, want: 1},
		"one that lacks counted traffic": {bill: Bill{Time: 0.9}, want: 0.92},
		"one that is far behind":         {bill: Bill{Time: 0.4}, want: 1.5},
		"the same one, hours later":      {after: 3 * time.Hour, bill: Bill{Time: 0.4}, want: 0.4},
		"one above the worst case":       {bill: Bill{Time: 0.9, Traffic: 2}, want: 2.9},
		"a rental that may still exist":  {open: true, bill: Bill{Time: 0.9}, want: 1.5},
	} {
		l, now := rentedForAnHour(t), ended.Add(c.after)
		if !c.open {
			l.Rentals[0].Close(ended)
		}
		seen := Unsettled{Run: "run", Job: 1, From: epoch, Ended: ended, Time: 0.9, Traffic: 0.02}
		l.Settle(seen, c.bill, now)
		if got := l.Spend(theRun, now).Run; math.Abs(got-c.want) > 1e-9 || l.Settle(seen, c.bill, now) {
			t.Errorf("%s: $%v, want $%v and no change from the same bill again", name, got, c.want)
		}
	}
}

func TestABillIsAskedForEverLessOftenAndForADay(t *testing.T) {
	waiting, asked, last := []Unsettled{{Ended: epoch}}, 0, epoch
	for now := epoch; now.Sub(epoch) < 2*day; now = now.Add(time.Minute) {
		var due []Unsettled
		due, waiting = BookDue(waiting, time.Minute, now)
		if len(due) > 0 {
			asked, last = asked+1, now
		}
	}
	if asked > 15 || last.Sub(epoch) < billsLag || len(waiting) > 0 {
		t.Errorf("asked %d times, the last after %v; %d are left", asked, last.Sub(epoch), len(waiting))
	}
}

func TestReservedAndSpentAreApart(t *testing.T) {
	if spend := rentedForAnHour(t).Spend(theRun, epoch.Add(15*time.Minute)); spend.Run != 0.75 || spend.Reserved != 0.75 {
		t.Errorf("%+v", spend)
	}
}

func TestCountedTrafficIsChargedOnceAndBeyondTheBudget(t *testing.T) {
	l := rentedForAnHour(t)
	for _, step := range []struct {
		counted, want float64
		refused       bool
	}{{0.25, 0.5, false}, {0.75, 0.75, false}, {0.75, 0.75, false}, {2, 2, true}} {
		err := l.RaiseTraffic(l.Rentals[0], step.counted, Limits{Budget: 2}, epoch)
		if got := l.Rentals[0].TrafficCost(); got != step.want || errors.Is(err, ErrSpent) != step.refused {
			t.Errorf("after $%v were counted: $%v, %v", step.counted, got, err)
		}
	}
}
