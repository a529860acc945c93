package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/backend/rental/offer"
	"github.com/fedsub/fedsub/internal/reconcile"
	"github.com/fedsub/fedsub/internal/reconcile/place"
	"github.com/fedsub/fedsub/internal/reconcile/rent"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// rentAll rents for the workers that the user's own machines had no room for.
func (t *tick) rentAll(ctx context.Context) error {
	rentals := kind.Rentals()
	// With a reason for the backend's absence it goes on, so that the run records that reason.
	if !t.hasBackend(rentals.Name) && t.Absent[rentals.Name] == "" {
		return nil
	}
	problems := noProblems()
	for _, id := range t.wanting {
		r, err := t.Home.Run(id)
		if err != nil || !r.Rents() || t.usesOtherMarket(r, rentals) {
			continue
		}
		if err := t.rent(ctx, r); err != nil && !errors.Is(err, place.ErrOutdated) {
			problems = multierror.Append(problems, fmt.Errorf("run %s: %w", id, err))
		}
	}
	return problems.ErrorOrNil()
}

// rent makes one search for a run, if that is due, and records why it left workers without a rental.
func (t *tick) rent(ctx context.Context, r *store.Run) error {
	s, err := r.Change(func(s *record.State) error {
		if !rent.BeginSearch(&r.Run, s, t.Config, t.Home.Now()) {
			return place.ErrOutdated
		}
		return nil
	})
	if err != nil {
		return err
	}
	setback, err := t.searchAndRent(ctx, r, s)
	if setback.Reason == "" {
		return err
	}
	_, holdErr := r.Change(func(s *record.State) error {
		rent.EndSearch(&r.Run, s, setback, t.Config, t.Home.Now())
		return nil
	})
	return errors.Join(err, holdErr)
}

// searchAndRent returns a setback if some workers are left without a rental.
func (t *tick) searchAndRent(ctx context.Context, r *store.Run, s *record.State) (rent.Setback, error) {
	need := rent.Next(&r.Run, s)
	if hold := need.Obstacle(); hold.Reason != "" {
		return rent.Setback{Hold: hold}, nil
	}
	ledger, err := rental.ReadLedger(t.Home, t.MarketURL)
	if err != nil {
		return rent.Setback{Hold: record.Hold{Reason: "nothing is rented: " + err.Error()}}, err
	}
	began, config := t.Home.Now(), t.Latest()
	funds := rent.Afford(&r.Run, ledger, money.LimitsOf(s, config).ForLeases(), began)
	if funds.Dollars == 0 {
		return rent.Setback{Hold: funds.IfTooFew}, nil
	}
	group := need.Workers[0].Group
	traffic := trafficOf(r, s, group)
	funds.SetupGB = traffic.SetupGB()
	query := rent.Query(&r.Run, s, group, traffic, ledger.Avoid(began))
	if turn := t.takeRation(query, began); !turn.IsZero() {
		return rent.Rationed(turn), nil
	}
	offers, err := t.search(ctx, query)
	if err != nil {
		return rent.Setback{Hold: record.Hold{Reason: fmt.Sprintf("cannot search %s: %v", kind.Rentals().Service, err)}}, nil
	}
	choice := rent.Choose(need, offers, funds, t.Config.Lease())
	if len(choice.Workers) == 0 {
		return rent.Fruitless(choice.Hold, query, t.Config, began), nil
	}
	err = t.rentChoice(ctx, r, choice, config)
	switch {
	case errors.Is(err, backend.ErrTaken):
		return rent.AllRefused(s, err, t.Config, began), nil
	case errors.Is(err, money.ErrSpent):
		return rent.Setback{Hold: record.Hold{Reason: funds.IfTooFew.Reason}}, nil // another tick has just reserved the money
	case errors.Is(err, backend.ErrLater), errors.Is(err, backend.ErrRefused):
		return rent.Setback{}, nil // recording the answer has set the hold
	}
	return rent.Setback{}, err
}

// takeRation counts a search toward the day's quota, or returns when it may be made.
func (t *tick) takeRation(query offer.Query, now time.Time) (turn time.Time) {
	if t.Market != nil {
		// A search that cannot be counted is made all the same.
		_ = rental.ChangeNotes(t.Home, t.MarketURL, func(notes *rental.Notes) { turn = notes.Searches.Take(query.Limit, now) })
	}
	return turn
}

func (t *tick) search(ctx context.Context, query offer.Query) ([]offer.Offer, error) {
	if t.Market == nil {
		return nil, errors.New(t.Absent[kind.Rentals().Name])
	}
	return t.Market.Search(ctx, query)
}

func (c *Controller) offerQuery(r *store.Run, s *record.State, group string) (offer.Query, error) {
	if c.Market == nil {
		return offer.Query{}, errors.New(c.Absent[kind.Rentals().Name])
	}
	ledger, err := rental.ReadLedger(c.Home, c.MarketURL)
	if err != nil {
		return offer.Query{}, err
	}
	return rent.Query(&r.Run, s, group, FirstTraffic(r), ledger.Avoid(c.Home.Now())), nil
}

// rentChoice gives each worker the next offer that is still to be had. It stops at the first worker that gets none.
func (t *tick) rentChoice(ctx context.Context, r *store.Run, choice rent.Choice, config spec.Config) error {
	offers := choice.Offers
	for _, id := range choice.Workers {
		err := backend.ErrTaken
		for errors.Is(err, backend.ErrTaken) && len(offers) > 0 {
			err = t.rentOne(ctx, r, id, offers[0], choice.Lease, config)
			offers = offers[1:]
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// rentOne records a job, reserves its cost, and only then rents. It returns no error for a request
// whose outcome is open, since that one is looked for by its name.
func (t *tick) rentOne(ctx context.Context, r *store.Run, id record.WorkerID, o offer.Offer, lease time.Duration, config spec.Config) error {
	job := rent.NewJob(id, o)
	s, err := r.Change(func(s *record.State) error {
		if !slices.Contains(rent.Next(&r.Run, s).Workers, id) {
			return place.ErrOutdated
		}
		place.AddJob(s, job, t.Home.Self, t.Home.Now())
		job.Remote.Lease = job.Created.Add(lease)
		rent.ProlongSearch(s, t.Config, job.Created)
		return nil
	})
	if err != nil {
		return err
	}
	if err := t.reserve(r, job, o, lease, money.LimitsOf(s, config).ForLeases()); err != nil {
		// Nothing was requested, so the worker goes back among the wants as if its offer were taken.
		return errors.Join(err, t.recordAnswer(ctx, r, job, answerOf("", backend.ErrTaken)))
	}
	answer := t.request(ctx, r, job)
	if err := t.recordAnswer(ctx, r, job, answer); err != nil || answer.Refusal == reconcile.NotRefused {
		return err
	}
	_, err = rental.LedgerCell(t.Home, t.MarketURL).Update(func(l *money.Ledger) error {
		l.Forget(r.ID, job.N)
		return nil
	})
	return cmp.Or(err, answer.Failure)
}

// reserve opens the job's account, and gives the job the lease that the ledger granted.
func (t *tick) reserve(r *store.Run, job *record.Job, o offer.Offer, lease time.Duration, limits money.Limits) error {
	cell := rental.LedgerCell(t.Home, t.MarketURL)
	if err := cell.Init(); err != nil {
		return err
	}
	_, err := cell.Update(func(l *money.Ledger) (err error) {
		job.Remote.Lease, err = rent.Reserve(l, &r.Run, job, o, lease, limits)
		return err
	})
	return err
}
