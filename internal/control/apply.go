package control

import (
	"context"
	"errors"
	"fmt"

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
		case reconcile.CloseAccounts:
			mustSucceed = true
			err = t.changeLedger(r.Market, func(l *money.Ledger) bool { return action.In(l, t.Home.Now()) })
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
	_, err := rental.LedgerCell(t.Home, r.Market).Update(func(l *money.Ledger) error {
		l.Blame(action.Machine, action.Since)
		return nil
	})
	return err
}

func (t *tick) cancelJob(ctx context.Context, r *store.Run, action reconcile.CancelJob) error {
	job := action.Job
	b := t.backendFor(r, job.Backend)
	if b == nil {
		return nil
	}
	if job.N == t.Own && r.ID == t.Runs[0] {
		// This would end the present process, so the rest of the tick comes first.
		t.cancelOwnJob = func() { _ = b.Cancel(ctx, r, job) }
		return nil
	}
	if err := b.Cancel(ctx, r, job); err != nil {
		return fmt.Errorf("end %s: %w", job, err)
	}
	if action.Unrecorded {
		return nil
	}
	return changeJob(r, job.N, func(job *record.Job) { job.MarkCancelled(t.Home.Now()) })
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
	return changeJob(r, job.N, (*record.Job).Release)
}

// changeJob changes a job's record, if that is still there.
func changeJob(r *store.Run, n int, change func(*record.Job)) error {
	_, err := r.Change(func(s *record.State) error {
		if job := s.Job(n); job != nil {
			change(job)
		}
		return nil
	})
	return err
}

// tendRound passes over a missing file, since the round may have closed since s was read.
func (t *tick) tendRound(ctx context.Context, r *store.Run, s *record.State, action reconcile.TendRound) error {
	if action.FreeClients {
		inbox, err := round.List(r, s.Rounds)
		if err == nil {
			err = inbox.Free()
		}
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
