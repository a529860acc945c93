package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/reconcile"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// errOvertaken means that another process changed the run's jobs while this one was deciding.
var errOvertaken = errors.New("the run changed during the tick")

// decision is a plan, and how committing it went.
type decision struct {
	reconcile.Plan
	at time.Time
	// unrecorded is why the plan, or a verdict that goes with it, could not be recorded.
	unrecorded error
}

// drive takes one run a step on. indexedLives are its entries in the index, if that was read.
func (t *tick) drive(ctx context.Context, id string, indexedLives []int) error {
	open := t.Home.Run
	if len(indexedLives) > 0 {
		open = t.Home.RunOrDamage // a run that is being removed on purpose has left the index by then
	}
	r, err := open(id)
	if errors.Is(err, fs.ErrNotExist) {
		return nil // it is being submitted, or its submit was killed
	} else if err != nil {
		return err
	}
	if err := r.UpdateRunFile(); err != nil { // after a resume that was killed
		t.Log.WithError(err).Debug("cannot replace run.json with the present revision")
	}
	if t.Upkeep != nil {
		t.Upkeep(r)
	}
	d, err := t.decide(ctx, r)
	if errors.Is(err, errOvertaken) || errors.Is(err, store.ErrRevised) {
		return nil // others are busy with it
	} else if err != nil {
		return err
	}
	problems := noProblems()
	if d.unrecorded == nil {
		problems = multierror.Append(problems, t.applyAndRetire(ctx, r, d, indexedLives))
	} else {
		_, err := t.apply(ctx, r, d.State, d.ActionsIfUnrecorded)
		problems = multierror.Append(problems, d.unrecorded, err)
	}
	t.noteForPlacing(r, d)
	if t.outputSettled {
		t.outputSettled = false
		return multierror.Append(problems, t.drive(ctx, id, indexedLives)).ErrorOrNil() // no other tick may come
	}
	return multierror.Append(problems, t.otherMarketProblem(r, d.State)).ErrorOrNil()
}

// decide observes a run and commits what follows. It starts over a few times if others get in between.
func (t *tick) decide(ctx context.Context, r *store.Run) (decision, error) {
	const tries = 5
	for range tries {
		snapshot, err := t.observe(ctx, r)
		if err != nil {
			return decision{}, err
		}
		if d, err := t.commit(r, snapshot); !errors.Is(err, errOvertaken) {
			return d, err
		}
	}
	return decision{}, errOvertaken
}

func (t *tick) applyAndRetire(ctx context.Context, r *store.Run, d decision, indexedLives []int) error {
	s, err := t.apply(ctx, r, d.State, d.Actions)
	if s == nil {
		return err
	}
	if t.Notify != nil && reconcile.NoticeIsDue(s, d.at) {
		t.Notify(r)
	}
	for _, life := range reconcile.LivesToRetire(s, indexedLives) {
		if retireErr := errors.Join(r.State().Trim(), t.Home.Retire(r.ID, life)); retireErr != nil {
			return errors.Join(err, retireErr)
		}
	}
	return err
}

// noteForPlacing remembers whether the run has given this tick a reason to place wants.
func (t *tick) noteForPlacing(r *store.Run, d decision) {
	// No later tick sees the end of the local job that this process is part of, so its GPUs count as free now.
	own := d.State.Job(t.Own)
	ownGPUsAreFree := own != nil && own.Spent && own.Kind().Placement == kind.OnLocalGPUs
	if len(d.Dropped) > 0 || ownGPUsAreFree {
		t.freed = true
	}
	if len(d.State.Wants) > 0 && d.unrecorded == nil {
		t.wanting = append(t.wanting, r.ID)
	}
}

// otherMarketProblem tells the user of rentals that this tick has had to leave alone.
func (t *tick) otherMarketProblem(r *store.Run, s *record.State) error {
	// An agent's tick has no remote backend at all, and nothing to say about that.
	reachesRemote := t.hasBackend(kind.Hosts().Name)
	if !reachesRemote || !r.Rents() || s.Clean || !t.usesOtherMarket(r, kind.Rentals()) {
		return nil
	}
	return fmt.Errorf("it rents from %s, so its rentals are left to ticks with that VAST_URL", cmp.Or(r.Market, kind.Rentals().Service+" itself"))
}
