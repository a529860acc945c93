package control

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/reconcile"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// requestAll requests jobs that are on record. After one "later" from a service, its other jobs are
// put back without asking.
func (t *tick) requestAll(ctx context.Context, jobs []newJob) error {
	problems := noProblems()
	later := map[string]reconcile.Answer{}
	for _, next := range jobs {
		at := t.serviceFor(next.run, next.job.Kind())
		answer, saidLater := later[at.name]
		if !saidLater {
			next.job, answer = t.requestWhatFits(ctx, next.run, next.job)
		}
		if next.job == nil {
			problems = multierror.Append(problems, answer.Failure)
			continue
		}
		if errors.Is(answer.Failure, backend.ErrLater) {
			later[at.name] = answerOf("", answer.Failure)
		}
		problems = multierror.Append(problems, t.recordAnswer(ctx, next.run, next.job, answer))
	}
	return problems.ErrorOrNil()
}

// requestWhatFits halves an array for as long as the backend finds it too large, and returns the last
// request with its answer. It returns no request if a halving could not be recorded.
func (t *tick) requestWhatFits(ctx context.Context, r *store.Run, job *record.Job) (*record.Job, reconcile.Answer) {
	for {
		answer := t.request(ctx, r, job)
		if answer.Refusal != reconcile.TooMany || !reconcile.MayBeHalved(&r.Run, job) {
			return job, answer
		}
		s, err := t.changeByAnswer(r, job, answer)
		if err != nil {
			return nil, reconcile.Answer{Failure: err}
		}
		kept := s.Requested(job.N)
		if len(kept) == 0 || kept[0].Step() != record.JobRequested {
			return nil, reconcile.Answer{} // another tick has given the request up
		}
		job = record.Request(kept)
	}
}

func (t *tick) changeByAnswer(r *store.Run, job *record.Job, answer reconcile.Answer) (*record.State, error) {
	return r.Change(func(s *record.State) error {
		*s = *reconcile.RecordAnswer(&r.Run, s, job.N, answer, t.Config, t.Home.Now())
		return nil
	})
}

func (t *tick) request(ctx context.Context, r *store.Run, job *record.Job) reconcile.Answer {
	// Others give a request up once it is old enough, so one that waited too long is not made.
	if t.Home.Now().Sub(job.Created) > time.Minute {
		return answerOf("", fmt.Errorf("the request waited too long for its turn: %w", backend.ErrLater))
	}
	ctx, cancel := uninterruptible(ctx)
	defer cancel()
	return answerOf(t.backendFor(r, job.Backend).Submit(ctx, r, job))
}

// uninterruptible keeps Ctrl-C from cutting a call short, which would leave a request's outcome
// unknown or a job on hold.
func uninterruptible(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), record.SubmitTimeout)
}

// answerOf puts the results of Backend.Submit in the terms of package reconcile.
func answerOf(id string, err error) reconcile.Answer {
	answer := reconcile.Answer{ID: id, Failure: err}
	switch {
	case errors.Is(err, backend.ErrTaken):
		answer.Refusal = reconcile.OfferTaken
	case errors.Is(err, backend.ErrRefused):
		answer.Refusal = reconcile.Never
	case errors.Is(err, backend.ErrUnauthorized):
		answer.Refusal = reconcile.Unauthorized
	case errors.Is(err, backend.ErrTooMany):
		answer.Refusal = reconcile.TooMany
	case errors.Is(err, backend.ErrLater):
		answer.Refusal = reconcile.TryLater
	}
	return answer
}

// recordAnswer records how a request went. It then lets the job start, or ends it if the run has no record of it.
func (t *tick) recordAnswer(ctx context.Context, r *store.Run, job *record.Job, answer reconcile.Answer) error {
	s, err := t.changeByAnswer(r, job, answer)
	if answer.ID == "" {
		return err
	}
	ctx, cancel := uninterruptible(ctx)
	defer cancel()
	made := *job
	made.ID = answer.ID
	if err != nil && job.Kind().Billed {
		return errors.Join(err, t.backendFor(r, job.Backend).Cancel(ctx, r, &made)) // it bills, and nothing could use it
	} else if err != nil {
		return err // a later tick finds it by its name
	}
	recorded := s.Requested(job.N)
	switch {
	case len(recorded) == 0 || !listing.SameRequest(recorded[0].ID, answer.ID):
		return t.cancelLateJob(ctx, r, &made)
	case recorded[0].Halted():
		return nil
	}
	return t.startJob(ctx, r, recorded[0])
}

// cancelLateJob ends a job whose request was given up before the answer came. If that fails, sweeps look for it.
func (t *tick) cancelLateJob(ctx context.Context, r *store.Run, job *record.Job) error {
	err := t.backendFor(r, job.Backend).Cancel(ctx, r, job)
	if err != nil {
		return errors.Join(err, t.expectStray(r, job.Kind(), t.Home.Now()))
	}
	return nil
}
