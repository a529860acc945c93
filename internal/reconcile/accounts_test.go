package reconcile

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// account gives the world a ledger in which a job's lease ends after that long.
func (w *world) account(job *record.Job, left time.Duration) *money.Rental {
	account := &money.Rental{Run: "run", Job: job.N, Submission: "run", Rate: 1, From: ago(time.Hour), Until: now.Add(left)}
	w.Accounts = &Accounts{Ledger: &money.Ledger{Rentals: []*money.Rental{account}}}
	return account
}

func TestRenewingLeases(t *testing.T) {
	for name, c := range map[string]struct {
		left    time.Duration
		budget  float64
		change  func(*record.Job)
		want    time.Duration
		refused bool
	}{
		"a fresh lease":      {left: 21 * time.Minute, budget: 10, want: 21 * time.Minute},
		"a third is used":    {left: 19 * time.Minute, budget: 10, want: 30 * time.Minute},
		"the budget is near": {left: 6 * time.Minute, budget: 1.25, want: 15 * time.Minute, refused: true},
		"it has run out":     {left: -time.Minute, budget: 10, want: -time.Minute},
		"it is stopped":      {left: time.Minute, budget: 10, want: time.Minute, change: func(job *record.Job) { job.Halt(now, "why") }},
	} {
		w := newWorld(t, rented)
		job := w.running(spec.Vast, "main.0")
		if c.change != nil {
			c.change(job)
		}
		account := w.account(job, c.left)
		due, refusal := w.snapshot().RenewLeases(w.Accounts.Ledger, money.Limits{Budget: c.budget}, now)
		got := account.Until.Sub(now).Round(time.Second)
		if got != c.want || due != (c.want != c.left) || errors.Is(refusal, money.ErrSpent) != c.refused || !w.HasRental() {
			t.Errorf("%s: %s is left; due %t, refusal %v", name, got, due, refusal)
		}
	}
}

func TestTimeBeyondALeaseIsCharged(t *testing.T) {
	w := newWorld(t, rented)
	account := w.account(w.running(spec.Vast, "main.0"), -time.Minute)
	if !w.snapshot().ChargeOverruns(w.Accounts.Ledger) || !account.Until.Equal(ago(time.Second)) || w.snapshot().ChargeOverruns(w.Accounts.Ledger) {
		t.Errorf("it is charged until %v, or twice", account.Until)
	}
}

func TestFollowingAccounts(t *testing.T) {
	check(t, []row{
		{"a renewal reaches the job", rented, func(w *world) { w.account(w.running(spec.Vast, "main.0"), 30*time.Minute) }, lines("lease 1 30m0s", "notice")},
		{"a refusal stops it near the end, and is told", rented, func(w *world) {
			job := w.running(spec.Vast, "main.0")
			job.Remote.Lease = now
			w.account(job, 3*time.Minute)
			w.Accounts.Refusal, w.Run.Notify = errors.New("no money"), true
		}, lines("job 1 stopping: no money", "notice run has started renting: 1 x A100 at $1.00 an hour", "notice run has spent $1.00 of its $10.00")},
		{"a ledger that cannot be read stops nothing", rented, func(w *world) {
			w.running(spec.Vast, "main.0")
			w.Accounts = &Accounts{Unreadable: errors.New("EIO")}
		}, lines("trouble no lease can be renewed: EIO", "job 1 started")},
	})
}

func TestOnlyTheAccountsOfJobsThatAreGoneAreClosed(t *testing.T) {
	s := &record.State{LastJob: 3, Jobs: []*record.Job{{N: 1}}}
	l := &money.Ledger{Rentals: []*money.Rental{{Run: "other", Job: 2, Until: now.Add(time.Hour)}}}
	for job := 1; job <= 4; job++ {
		l.Rentals = append(l.Rentals, &money.Rental{Run: "run", Job: job, Until: now.Add(time.Hour)})
	}
	action := CloseAccounts{Run: "run", State: s, BilledUntil: map[int]time.Time{2: ago(time.Minute)}}
	if !action.In(l, now) || action.In(l, now) {
		t.Error("they are not due exactly once")
	}
	var got []time.Duration
	for _, account := range l.Rentals {
		got = append(got, account.Until.Sub(now))
	}
	if want := []time.Duration{time.Hour, time.Hour, -time.Minute, 0, time.Hour}; !slices.Equal(got, want) {
		t.Errorf("they end in %v", got)
	}
}
