package reconcile

import (
	"slices"
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

func TestStrays(t *testing.T) {
	s := &record.State{LastJob: 3, Jobs: []*record.Job{{N: 1, ID: "own;lab"}, {N: 2}}}
	for _, c := range []struct {
		name, backend string
		stage         listing.Stage
		job           int
		id            string
		stray         bool
	}{
		{"the job itself", spec.Slurm, listing.Held, 1, "own;lab", false},
		{"the job, in a listing of this machine's cluster", spec.Slurm, listing.Held, 1, "own", false},
		{"its number on another cluster", spec.Slurm, listing.Held, 1, "own;far", true},
		{"its double", spec.Slurm, listing.Held, 1, "other", true},
		{"one that is being looked for", spec.Slurm, listing.Held, 2, "any", false},
		{"one that was given up", spec.Slurm, listing.Held, 3, "any", true},
		{"one that was released", spec.Slurm, listing.Running, 3, "any", false},
		{"a rental that was given up", spec.Vast, listing.Running, 3, "any", true},
		{"one that is newer than the state", spec.Vast, listing.Running, 4, "any", false},
	} {
		seen := listing.Seen{ID: c.id, Stage: c.stage}
		if got := MayBeStray(kind.Of(c.backend), seen) && Disowns(s, c.job, seen); got != c.stray {
			t.Errorf("%s is a stray: %t", c.name, got)
		}
	}
}

func TestLapsedLeases(t *testing.T) {
	l := &money.Ledger{Rentals: []*money.Rental{
		{Run: "run", Job: 1, Until: now.Add(time.Hour)},
		{Run: "run", Job: 2, Until: now.Add(59 * time.Second)},
		{Run: "run", Job: 3, Until: ago(time.Minute)},
		{Run: "run", Job: 4, Until: ago(time.Minute)},
	}}
	rentals := listing.NewIndex(listing.Listing{Began: now, Jobs: []listing.Seen{{Name: record.JobName("home", "run", 3)}}})
	if !CloseLapsedAccounts(l, rentals, "home", now) {
		t.Error("no account is due")
	}
	for _, account := range l.Rentals {
		lapsed := LeaseHasLapsed(l, "run", account.Job, spec.DefaultConfig(), now)
		if lapsed != (account.Job > 1) || account.Closed != (account.Job == 4) {
			t.Errorf("job %d: lapsed %t, closed %t", account.Job, lapsed, account.Closed)
		}
	}
	if LeaseHasLapsed(l, "run", 5, spec.DefaultConfig(), now) {
		t.Error("a job with no account has lapsed")
	}
}

func TestALifeIsRetiredOnceItsNoticesAreOut(t *testing.T) {
	for name, c := range map[string]struct {
		state  record.State
		retire []int
		notify bool
	}{
		"live":      {record.State{Life: 1}, []int{0}, false},
		"clean":     {record.State{Life: 1, Clean: true, Notices: []*record.Notice{{Done: true}}}, []int{0, 1}, false},
		"to tell":   {record.State{Life: 1, Clean: true, Notices: []*record.Notice{{Next: now}}}, []int{0}, true},
		"to repeat": {record.State{Life: 1, Clean: true, Notices: []*record.Notice{{Next: now.Add(1)}}}, []int{0}, false},
	} {
		retire, notify := LivesToRetire(&c.state, []int{0, 1, 2}), NoticeIsDue(&c.state, now)
		if !slices.Equal(retire, c.retire) || notify != c.notify {
			t.Errorf("%s: retire %v, notify %t", name, retire, notify)
		}
	}
}
