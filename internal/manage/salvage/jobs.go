package salvage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/array"
	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

const (
	// The pause between two listings doubles from the first to the longest, which keeps a whole
	// stop to a handful of queries.
	firstPause, longestPause = 500 * time.Millisecond, 16 * time.Second
	// mostFailures is how many listings in a row may fail before the stop gives up on a backend.
	mostFailures = 3
)

// search is a backend in whose listing the run's jobs may be.
type search struct {
	*kind.Kind
	scopes []string
	// unreachable says why this process cannot ask it.
	unreachable string
}

// searches picks the backends to ask. One that cannot be reached is left out only if nothing
// suggests that the run has a job there.
func (s *stop) searches() []search {
	var searches []search
	for i := range kind.All {
		k := &kind.All[i]
		if !k.SharesListing() {
			continue
		}
		ids := s.knownJobIDs(k)
		suspected := len(ids) > 0 || s.Run.Spec.Backend == k.Name && !k.Billed || k.Billed && s.mayOwe()
		possible := suspected || !s.HasRecord && s.State == nil || k.Billed && s.Run.Rents()
		found := search{Kind: k, scopes: scopesOf(ids), unreachable: s.whyUnreachable(k)}
		if suspected || possible && found.unreachable == "" {
			searches = append(searches, found)
		}
	}
	return searches
}

// knownJobIDs lists the jobs on a backend that the whole records take for live. An id may be empty.
func (s *stop) knownJobIDs(k *kind.Kind) (ids []string) {
	if s.State != nil {
		for _, job := range s.State.Jobs {
			if job.Backend == k.Name {
				ids = append(ids, job.ID)
			}
		}
	}
	for _, w := range s.Workers {
		if w != nil && w.Last().Live() && w.Last().Backend == k.Name {
			ids = append(ids, w.Last().JobID)
		}
	}
	return ids
}

func scopesOf(ids []string) []string {
	scopes := []string{""}
	for _, id := range ids {
		scopes = append(scopes, listing.Scope(id))
	}
	slices.Sort(scopes)
	return slices.Compact(scopes)
}

func (s *stop) whyUnreachable(k *kind.Kind) string {
	if s.Backends[k.Name] == nil {
		return cmp.Or(s.Absent[k.Name], k.Service+" cannot be reached from here")
	}
	if k.Billed && s.market() != s.Market {
		return fmt.Sprintf("it rents from %s, and VAST_URL says otherwise", cmp.Or(s.market(), "vast.ai itself"))
	}
	return ""
}

// market is where the run rents, or without its record, where this process does.
func (s *stop) market() string {
	if s.HasRecord {
		return s.Run.Market
	}
	return s.Market
}

// mayOwe reports that the run has an open account, or that the ledger cannot say.
func (s *stop) mayOwe() bool {
	if s.HasRecord && !s.Run.Rents() {
		return false
	}
	ledger, err := rental.ReadLedger(s.Run.Home, s.market())
	return err != nil || slices.ContainsFunc(ledger.Rentals, s.isOpen)
}

func (s *stop) isOpen(account *money.Rental) bool { return account.Run == s.Run.ID && !account.Closed }

// endJobs cancels the run's jobs on one backend until its listing shows none.
func (s *stop) endJobs(ctx context.Context, where search) error {
	if where.unreachable != "" {
		return errors.New(where.unreachable)
	}
	emptyNeeded := 2
	if where.AbsenceMeansEnded {
		emptyNeeded = 1
	}
	var trouble error
	empty, failures := 0, 0
	for pause := firstPause; ; pause = min(2*pause, longestPause) {
		jobs, err := s.liveJobs(ctx, where)
		switch {
		case err != nil:
			empty, failures = 0, failures+1
			trouble = fmt.Errorf("%s cannot be reached: %w", where.Service, err)
		case len(jobs) > 0:
			empty, failures = 0, 0
			trouble = errors.Join(fmt.Errorf("%s %s is still there", where.JobNoun, jobs[0].ID), s.cancelJobs(ctx, where, jobs))
		default:
			empty, failures = empty+1, 0
			trouble = fmt.Errorf("%s has yet to confirm that the run has nothing there", where.Service)
		}
		if empty == emptyNeeded {
			return s.closeAccounts(where)
		}
		if failures == mostFailures || s.Run.Home.Clock.Sleep(ctx, pause) != nil {
			return trouble
		}
	}
}

// liveJobs lists the jobs that bear the run's name and this home's mark, and have not ended.
func (s *stop) liveJobs(ctx context.Context, where search) ([]listing.Seen, error) {
	jobs, err := s.Backends[where.Name].List(ctx, backend.Query{Scopes: where.scopes, Run: s.Run})
	return slices.DeleteFunc(jobs, func(seen listing.Seen) bool {
		run, _, ours := s.Run.Home.ParseJobName(seen.Name)
		return !ours || run != s.Run.ID || seen.Stage == listing.Ended
	}), err
}

func (s *stop) cancelJobs(ctx context.Context, where search, jobs []listing.Seen) error {
	var failures []error
	for _, seen := range jobs {
		// Its agents are stopping their commands with the signal and the grace that the user chose.
		leavesByItself := seen.Stage == listing.Running && s.Run.Home.Clock.Now().Before(s.patientUntil)
		if leavesByItself && !where.Billed {
			continue
		}
		_, n, _ := s.Run.Home.ParseJobName(seen.Name)
		job := &record.Job{N: n, Backend: where.Name, ID: array.WithoutThrottle(seen.ID)}
		if err := s.Backends[where.Name].Cancel(ctx, s.Run, job); err != nil {
			failures = append(failures, fmt.Errorf("end %s: %w", job, err))
		}
	}
	return errors.Join(failures...)
}

// closeAccounts frees what is left of the leases of the run's rentals, which are all gone.
func (s *stop) closeAccounts(where search) error {
	if !where.Billed || !s.mayOwe() {
		return nil
	}
	home := s.Run.Home
	_, err := rental.LedgerCell(home, s.market()).Update(func(ledger *money.Ledger) error {
		for _, account := range ledger.Rentals {
			if s.isOpen(account) {
				account.Close(home.Now())
			}
		}
		return nil
	})
	if errors.Is(err, store.ErrDamaged) {
		// No later try would do better, and the rentals are gone.
		s.Log.Warnf("the accounts of %s cannot be closed: %v", s.Run.ID, err)
		return nil
	}
	if err != nil {
		return fmt.Errorf("record the final cost of its rentals: %w", err)
	}
	return nil
}
