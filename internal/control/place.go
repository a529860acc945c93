package control

import (
	"context"
	"errors"
	"slices"

	"github.com/hashicorp/go-multierror"

	"github.com/fedsub/fedsub/internal/reconcile/place"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// newJob is a job, or an array of them, that is on record and has yet to be requested.
type newJob struct {
	run *store.Run
	job *record.Job
}

// serveWants places the wants of all runs and requests their jobs, and then rents for what is left.
func (t *tick) serveWants(ctx context.Context) error {
	if len(t.wanting) == 0 && !t.freed {
		return nil
	}
	// This first look is without the lock, which most ticks have no need of.
	all, err := t.readDemands()
	if err != nil {
		return err
	}
	t.rentOnlyFor(all.runs)
	if len(t.onlyDue(all).wants) == 0 {
		return t.rentAll(ctx)
	}
	if err := t.makeLockDir(); err != nil {
		return err
	}
	var jobs []newJob
	var placeErr error
	err = t.globalLock().Hold(ctx, lockPatience, func(posted *claims) { jobs, placeErr = t.place(ctx, posted) })
	if err != nil {
		return err
	}
	problems := multierror.Append(noProblems(), placeErr)
	problems = multierror.Append(problems, t.requestAll(ctx, jobs))
	return multierror.Append(problems, t.rentAll(ctx)).ErrorOrNil()
}

// rentOnlyFor keeps this tick from renting for the runs that it could not place, since one of the
// user's own machines may have room for those by now. It also drops the runs that never rent.
func (t *tick) rentOnlyFor(placed map[string]*store.Run) {
	t.wanting = slices.DeleteFunc(t.wanting, func(id string) bool { return placed[id] == nil || !placed[id].Rents() })
}

// place decides on the wants that are due, and records their jobs. It needs the global lock, which guards posted.
func (t *tick) place(ctx context.Context, posted *claims) ([]newJob, error) {
	all, err := t.readDemands()
	t.rentOnlyFor(all.runs)
	if err != nil {
		return nil, err
	}
	all = t.onlyDue(all)
	began := t.Home.Now()
	*posted = posted.current(began)
	capacity := t.readCapacity(ctx, all, posted.ofOthers(t.Home.Installation))
	if ctx.Err() != nil {
		return nil, nil // a query that was cut short is no answer to record
	}
	outcomes, load := place.Decide(all.wants, all.load, capacity, t.Home.Now())
	var jobs []newJob
	problems := noProblems()
	for _, outcome := range outcomes {
		r := all.runs[outcome.Run.ID]
		_, err := r.Change(func(s *record.State) error { return outcome.Record(s, load, t.Home.Self, t.Home.Now()) })
		if err == nil {
			for _, request := range outcome.Requests() {
				jobs = append(jobs, newJob{r, request})
			}
		} else if !errors.Is(err, place.ErrOutdated) {
			problems = multierror.Append(problems, err)
			t.wanting = slices.DeleteFunc(t.wanting, func(id string) bool { return id == r.ID })
		}
	}
	delete(*posted, t.Home.Installation)
	if own := load.NodeClaims(); len(own) > 0 && t.Config.LockDir != "" {
		(*posted)[t.Home.Installation] = postedClaims{At: began, Claims: own}
	}
	return jobs, problems.ErrorOrNil()
}
