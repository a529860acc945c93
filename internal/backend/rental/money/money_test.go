package money

import (
	"errors"
	"flag"
	"math"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/fedsub/fedsub/internal/record"
)

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

// The test keeps a meter of its own, which bills every rental to the end of its lease or its close.
func TestNoSequenceOfCallsPassesABudget(t *testing.T) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		t.Fatal(err)
	}
	rapid.Check(t, func(t *rapid.T) {
		limits := Limits{Budget: rapid.Float64Range(0.5, 40).Draw(t, "budget"), Daily: rapid.Float64Range(1, 20).Draw(t, "daily")}
		type bill struct {
			at         time.Time
			submission string
			dollars    float64
		}
		var l Ledger
		var bills []bill
		var all []*Rental
		now := epoch
		for job := range rapid.IntRange(1, 80).Draw(t, "steps") {
			var open *Rental
			if len(all) > 0 {
				open = rapid.SampledFrom(all).Draw(t, "rental")
				if open.Closed || !open.Until.After(now) {
					open = nil
				}
			}
			dollars := rapid.Float64Range(0, 2).Draw(t, "dollars")
			switch step := rapid.IntRange(0, 4).Draw(t, "step"); {
			case step == 0:
				r := &Rental{Run: "r", Job: job, Submission: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "submission"), Rate: dollars + 0.1}
				if l.Reserve(r, dollars/10, time.Minute, 3*time.Hour, limits, now) == nil {
					all, bills = append(all, r), append(bills, bill{now, r.Submission, dollars / 10})
				}
			case step == 1 && open != nil:
				_ = l.Renew(open, now.Add(5*time.Hour), limits, now)
			case step == 2 && open != nil && l.Charge(open, dollars, limits, now) == nil:
				bills = append(bills, bill{now, open.Submission, dollars})
			case step == 3 && open != nil:
				open.Close(now)
			default:
				for range rapid.IntRange(1, 60).Draw(t, "tens of minutes") {
					for _, r := range all {
						billed := min(max(r.Until.Sub(now), 0), 10*time.Minute)
						bills = append(bills, bill{now, r.Submission, r.Rate * billed.Hours()})
					}
					now = now.Add(10 * time.Minute)
				}
			}
			totals, today := map[string]float64{}, 0.0
			for _, b := range bills {
				totals[b.submission] += b.dollars
				if !b.at.Before(now.Add(-day)) {
					today += b.dollars
				}
			}
			if max(totals["a"], totals["b"]) > limits.Budget+1e-6 || today > limits.Daily+1e-6 {
				t.Fatalf("billed %v, and $%v in a day", totals, today)
			}
			if counted := l.Spend(&record.Run{Submission: "a"}, now).Submission; math.Abs(counted-totals["a"]) > 1e-6 {
				t.Fatalf("the ledger counts $%v of $%v", counted, totals["a"])
			}
		}
	})
}

func TestClosingGivesTheRestOfALeaseBack(t *testing.T) {
	var l Ledger
	limits, first := Limits{Budget: 1}, &Rental{Submission: "s", Rate: 1}
	if err := l.Reserve(first, 0, time.Minute, 2*time.Hour, limits, epoch); err != nil || first.Until != epoch.Add(time.Hour) {
		t.Fatalf("a dollar bought until %s, %v", first.Until, err)
	}
	if err := l.Reserve(&Rental{Submission: "s", Rate: 1}, 0, time.Minute, time.Hour, limits, epoch); !errors.Is(err, ErrSpent) {
		t.Errorf("a second rental on the same dollar: %v", err)
	}
	first.Close(epoch.Add(15 * time.Minute))
	if left, _ := l.Left("s", limits, epoch.Add(time.Hour)); left != 0.75 {
		t.Errorf("$%v left", left)
	}
}
