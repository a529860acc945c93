package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/hashicorp/go-multierror"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// leaseLimits leave a twentieth of each budget to traffic, since a lease cannot be taken back.
func leaseLimits(s *record.State, config spec.Config) money.Limits {
	limits := money.LimitsOf(s, config)
	limits.Spare = 0.05
	return limits
}

// rentAll rents for the workers that the user's own machines had no room for.
func (p *pass) rentAll(ctx context.Context) error {
	problems := &multierror.Error{ErrorFormat: lines}
	for _, id := range p.wanting {
		if p.Backends[spec.Vast] == nil && p.Absent[spec.Vast] == "" {
			break
		}
		r, err := p.Home.Run(id)
		if err != nil || !slices.Contains(r.Burst().To, spec.Vast) || r.Market != p.MarketURL {
			continue
		}
		if err := p.rent(ctx, r); err != nil && !errors.Is(err, errOutdated) {
			problems = multierror.Append(problems, fmt.Errorf("run %s: %w", id, err))
		}
	}
	return problems.ErrorOrNil()
}

// rentable returns the first want that may be rented for, and those of its workers that may, highest rank first.
func rentable(r *store.Run, s *record.State) (*record.Want, []record.WorkerID) {
	for _, want := range s.Wants {
		var ids []record.WorkerID
		for _, rank := range slices.Backward(want.Parts[0].Ranks) {
			id := record.WorkerID{Group: want.Parts[0].Group, Rank: rank}
			if want.Backend == record.Elsewhere && (!r.Trains(id.Group) || clients.Fits(&r.Spec, rank, clients.Place{Backend: spec.Vast})) {
				ids = append(ids, id)
			}
		}
		if len(ids) > 0 {
			return want, ids
		}
	}
	return nil, nil
}

func (p *pass) rent(ctx context.Context, r *store.Run) error {
	// The hold keeps other ticks from searching too, and this run from searching again too soon.
	pause := max(2*p.Config.Vast.PollInterval.D(), time.Second)
	s, err := r.Change(func(s *record.State) error {
		want, _ := rentable(r, s)
		if _, held := s.Holds[spec.Vast]; held || want == nil || want.Planned.IsZero() || s.Troubles[subjects[spec.Vast]] != "" {
			return errOutdated
		}
		if s.Holds == nil {
			s.Holds = map[string]record.Hold{}
		}
		s.Holds[spec.Vast] = record.Hold{Until: p.Home.Now().Add(pause), Reason: cmp.Or(s.Searched, "it is looking for a rental")}
		return nil
	})
	if err != nil {
		return err
	}
	want, ids := rentable(r, s)
	hold, err := p.rentFor(ctx, r, s, ids, want.Min)
	if hold.Reason == "" {
		return err
	}
	hold.Until = latest(hold.Until, p.Home.Now().Add(pause))
	if hold.Final {
		hold.Until = p.Home.Now().Add(time.Hour)
	}
	_, holdErr := r.Change(func(s *record.State) error {
		s.Pause(p.Home.Now(), spec.Vast, hold)
		s.Searched = hold.Reason
		if hold.Final && r.Notify {
			s.Tell(p.Home.Now(), "budget", "%s: %s", r.ID, hold.Reason)
		}
		return nil
	})
	return errors.Join(err, holdErr)
}

func hasRental(s *record.State) bool {
	return slices.ContainsFunc(s.Jobs, func(job *record.Job) bool { return job.Backend == spec.Vast })
}

// spareOffers is how many taken offers one tick falls through. vast allows a create every few seconds.
const spareOffers = 8

const allRefused = "the best offers on vast.ai were all refused: "

// rentFor rents for as many of the workers as it can, but for none unless it can for least.
// The hold says why some are left.
func (p *pass) rentFor(ctx context.Context, r *store.Run, s *record.State, ids []record.WorkerID, least int) (record.Hold, error) {
	if len(ids) < least {
		return record.Hold{Reason: fmt.Sprintf("nothing is rented, as a quorum needs %s and `pin` lets %d be rented", moreWorkers(least), len(ids))}, nil
	}
	ledger, err := rental.ReadLedger(p.Home, p.MarketURL)
	if err != nil {
		return record.Hold{Reason: "nothing is rented: " + err.Error()}, err
	}
	now := p.Home.Now()
	left, refusal := ledger.Left(r.Submission, leaseLimits(s, p.Latest()), now)
	// Money that open leases hold may yet come back.
	spent := record.Hold{Reason: "nothing more is rented: " + refusal.Error(), Final: ledger.Spend(&r.Run, now).Open == 0}
	if left == 0 {
		return spent, nil
	}
	quotes, err := p.Quotes(ctx, r, s, ids[0].Group)
	if err != nil {
		return record.Hold{Reason: "cannot search vast.ai: " + err.Error()}, nil
	}
	if len(quotes) < least {
		return record.Hold{Reason: fmt.Sprintf("vast.ai has %s, and the run needs %d; `fedsub offers` shows them", english.Plural(len(quotes), "matching offer", "matching offers"), least)}, nil
	}
	// The first leases share what is left, so that one rental does not take it all from the next.
	lease := p.Config.Vast.Lease.D()
	for n := min(len(ids), len(quotes)); ; n-- {
		if n < least {
			return spent, nil
		}
		var setup, rate float64
		for _, quote := range quotes[:n] {
			setup, rate = setup+imageGB*quote.Down, rate+quote.Rate
		}
		if hours := (left - setup) / rate; hours >= lease.Hours()/2 {
			ids, lease = ids[:n], time.Duration(min(hours, lease.Hours())*float64(time.Hour))
			break
		}
	}
	quotes = quotes[:min(len(quotes), len(ids)+spareOffers)]
	for _, id := range ids {
		err := backend.ErrTaken
		for ; errors.Is(err, backend.ErrTaken) && len(quotes) > 0; quotes = quotes[1:] {
			err = p.rentOne(ctx, r, id, quotes[0], lease)
		}
		switch {
		case errors.Is(err, backend.ErrTaken):
			// Twice in a row, the order is more likely at fault than the offers, and searches are rationed.
			polls := time.Duration(5)
			if strings.HasPrefix(s.Searched, allRefused) {
				polls = 60
			}
			return record.Hold{Until: now.Add(polls * p.Config.Vast.PollInterval.D()), Reason: allRefused + err.Error()}, nil
		case errors.Is(err, money.ErrSpent):
			spent.Final = false
			return spent, nil
		case errors.Is(err, backend.ErrLater), errors.Is(err, backend.ErrRefused):
			return record.Hold{}, nil // answered has set the hold
		case err != nil:
			return record.Hold{}, err
		}
	}
	return record.Hold{}, nil
}

// rentOne records a job, reserves its cost, and only then rents.
func (p *pass) rentOne(ctx context.Context, r *store.Run, id record.WorkerID, quote Quote, lease time.Duration) error {
	job := &record.Job{Backend: spec.Vast, Parts: []record.Part{{Group: id.Group, Ranks: []int{id.Rank}}}, Remote: &record.Remote{
		Offer: int64(quote.ID), Machine: int64(quote.Machine), Model: fmt.Sprintf("%d x %s", quote.GPUs, quote.GPUName),
		Rate: quote.Rate, Bid: quote.Bid, DownCost: quote.Down, UpCost: quote.Up,
	}}
	s, err := r.Change(func(s *record.State) error {
		if _, ids := rentable(r, s); !slices.Contains(ids, id) {
			return errOutdated
		}
		p.enlist(s, job, p.Home.Now())
		job.Remote.Lease = job.Created.Add(lease)
		return nil
	})
	if err != nil {
		return err
	}
	cell, limits := rental.LedgerCell(p.Home, p.MarketURL), leaseLimits(s, p.Latest())
	err = cell.Init()
	if err == nil {
		_, err = cell.Update(func(l *money.Ledger) error {
			l.Forget(r.ID, job.N)
			account := &money.Rental{Run: r.ID, Job: job.N, Submission: r.Submission, Rate: quote.Rate}
			err := l.Reserve(account, imageGB*quote.Down, lease*99/100, lease, limits, job.Created)
			job.Remote.Lease = account.Until
			return err
		})
	}
	instance, failure := "", backend.ErrTaken // without a reservation, no rental comes of it
	if err == nil {
		instance, failure = p.submit(ctx, r, job)
	}
	if answerErr := p.answered(ctx, r, job, instance, failure); answerErr != nil || err != nil {
		return errors.Join(err, answerErr)
	}
	if !errors.Is(failure, backend.ErrTaken) && !errors.Is(failure, backend.ErrLater) && !errors.Is(failure, backend.ErrRefused) {
		return nil
	}
	if _, err := cell.Update(func(l *money.Ledger) error { l.Forget(r.ID, job.N); return nil }); err != nil {
		return err
	}
	return failure
}
