package control

import (
	"context"

	"github.com/fedsub/fedsub/internal/backend/array"
	"github.com/fedsub/fedsub/internal/reconcile"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// withdrawHeldJob takes a job that cannot be released off the record, and then ends it. If this
// process dies between the two, the job is a stray on hold, which a sweep ends.
func (t *tick) withdrawHeldJob(ctx context.Context, r *store.Run, job *record.Job, refusal error) error {
	s, err := r.Change(func(s *record.State) error {
		reconcile.WithdrawHeldJob(s, job.N, refusal, t.Home.Now())
		return nil
	})
	if err != nil || s.Job(job.N) != nil {
		return err
	}
	t.withdrew = true
	whole := *job
	whole.ID = array.WholeID(job.ID)
	return t.cancelLateJob(ctx, r, &whole)
}

// replaceWithdrawnJobs ticks once more if this tick has left workers without a job, since no other may come.
func (t *tick) replaceWithdrawnJobs(ctx context.Context) error {
	if !t.withdrew || t.repeated {
		return nil
	}
	scope := t.Scope
	scope.repeated = true
	return t.Tick(ctx, scope)
}
