package control

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/hashicorp/go-multierror"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/reconcile"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// apply carries out a plan's actions, and returns the state after them. An action that fails does not
// stop the others. But if accounts could not be closed, or the clean-up failed, the state is nil:
// the run must stay in the index, for a later tick to try again.
func (t *tick) apply(ctx context.Context, r *store.Run, s *record.State, actions []reconcile.Action) (*record.State, error) {
	problems := noProblems()
	for _, action := range actions {
		var err error
		mustSucceed := false
		switch action := action.(type) {
		case reconcile.BanMachine:
			err = t.banMachine(r, action)
		case reconcile.CancelJob:
			err = t.cancelJob(ctx, r, action)
		case reconcile.RemoveJobFiles:
			_ = t.Home.FS.Remove(r.JobPath(action.Job.N)) // or gc does
		case reconcile.StartJob:
			err = t.startJob(ctx, r, action.Job)
		case reconcile.TendRound:
			err = t.tendRound(ctx, r, s, action)
		case reconcile.WriteOutput:
			err = t.writeOutput(ctx, r)
		case reconcile.CloseAccounts:
			mustSucceed = true
			err = t.closeAccounts(ctx, r, action)
		case reconcile.CleanUp:
			mustSucceed = true
			s, err = t.cleanUp(r, s)
		default:
			err = fmt.Errorf("no way to apply %T", action)
		}
		problems = multierror.Append(problems, err)
		if err != nil && mustSucceed {
			return nil, problems
		}
	}
	return s, problems.ErrorOrNil()
}

func (t *tick) banMachine(r *store.Run, action reconcile.BanMachine) error {
	ledger, err := rental.LedgerCell(t.Home, r.Market).Update(func(l *money.Ledger) error {
		l.Blame(action.Machine, action.Since)
		return nil
	})
	if err != nil {
		return err
	}
	// The ban holds without its reason.
	_ = rental.ChangeNotes(t.Home, r.Market, func(notes *rental.Notes) {
		notes.Explain(action.Machine, action.Reason, ledger.Value.Avoid(action.Since))
	})
	return nil
}

func (t *tick) cancelJob(ctx context.Context, r *store.Run, action reconcile.CancelJob) error {
	job := action.Job
	b := t.backendFor(r, job.Backend)
	if b == nil {
		return nil
	}
	jobs := append([]*record.Job{job}, action.Others...)
	own := slices.IndexFunc(jobs, func(job *record.Job) bool { return job.N == t.Own && r.ID == t.Runs[0] })
	if own >= 0 {
		// This would end the present process, so the rest of the tick comes first.
		ownJob := jobs[own]
		t.cancelOwnJob = func() { _ = b.Cancel(ctx, r, ownJob) }
		jobs = slices.Delete(jobs, own, own+1)
	}
	if len(jobs) == 0 {
		return nil
	}
	together := record.Together(jobs)
	if err := b.Cancel(ctx, r, together); err != nil {
		return fmt.Errorf("end %s: %w", together, err)
	}
	if action.Unrecorded {
		return nil
	}
	now := t.Home.Now()
	return changeRequested(r, job.RequestNumber(), func(recorded *record.Job) {
		if slices.ContainsFunc(jobs, func(ended *record.Job) bool { return ended.N == recorded.N }) {
			recorded.MarkCancelled(now)
		}
	})
}

func (t *tick) startJob(ctx context.Context, r *store.Run, job *record.Job) error {
	b := t.backendFor(r, job.Backend)
	if b == nil {
		return nil
	}
	err := b.Start(ctx, r, job)
	if errors.Is(err, backend.ErrStaysHeld) {
		return t.withdrawHeldJob(ctx, r, job, err)
	}
	if err != nil {
		return fmt.Errorf("start %s: %w", job, err)
	}
	if job.Released {
		return nil
	}
	return changeRequested(r, job.RequestNumber(), (*record.Job).Release)
}

// changeRequested changes the records that are still there of job n, and of the rest of its array.
func changeRequested(r *store.Run, n int, change func(*record.Job)) error {
	_, err := r.Change(func(s *record.State) error {
		for _, job := range s.Requested(n) {
			change(job)
		}
		return nil
	})
	return err
}

// tendRound passes over a missing file, since the round may have closed since s was read.
func (t *tick) tendRound(ctx context.Context, r *store.Run, s *record.State, action reconcile.TendRound) error {
	if action.FreeClients {
		err := round.FreeClients(r, s.Rounds)
		if err != nil && !sys.MaybeStale(err) {
			return err
		}
	}
	closing, err := t.closer(r).Close(ctx, s)
	if sys.MaybeStale(err) {
		return nil
	}
	if closing.State != nil {
		s = closing.State
	}
	return errors.Join(err, round.Tidy(r, s))
}
