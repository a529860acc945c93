package control

import (
	"context"
	"errors"
	"fmt"

	"github.com/hashicorp/go-multierror"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// cancel ends the jobs that are due for it.
func (p *pass) cancel(ctx context.Context, v *view, rentalsOnly bool) error {
	problems := &multierror.Error{ErrorFormat: lines}
	for _, job := range v.state.Jobs {
		b := p.backendFor(v.run, job.Backend)
		if b == nil || !v.cancelDue(job) && (!rentalsOnly || job.Stop == "" || job.ID == "") || rentalsOnly && job.Backend != spec.Vast {
			continue
		}
		if l := v.listings[job.Backend]; l != nil && l.Trouble != "" && job.Backend == spec.Slurm {
			continue // each call would block until it timed out
		}
		if job.N == p.Own && v.run.ID == p.Runs[0] {
			p.last = func() { _ = b.Cancel(ctx, v.run, job) }
			continue
		}
		if err := b.Cancel(ctx, v.run, job); err != nil {
			problems = multierror.Append(problems, fmt.Errorf("end %s: %w", job, err))
			continue
		}
		if !rentalsOnly {
			problems = multierror.Append(problems, p.note(v.run, job.N, func(j *record.Job) { j.Cancelled = p.Home.Now() }))
		}
	}
	return problems.ErrorOrNil()
}

// start releases jobs that are still held, and sees to it that every remote job has a ferry.
func (p *pass) start(ctx context.Context, v *view) error {
	problems := &multierror.Error{ErrorFormat: lines}
	for _, job := range v.state.Jobs {
		l := v.listings[job.Backend]
		switch {
		case p.backendFor(v.run, job.Backend) == nil || job.ID == "" || !job.Cancelled.IsZero() && job.Backend != spec.SSH:
		case job.Remote != nil, !job.Released && job.Stop == "" && l != nil && l.Trouble == "":
			problems = multierror.Append(problems, p.release(ctx, v.run, job))
		}
	}
	return problems.ErrorOrNil()
}

func (p *pass) release(ctx context.Context, r *store.Run, job *record.Job) error {
	if err := p.Backends[job.Backend].Start(ctx, r, job); err != nil {
		return fmt.Errorf("start %s: %w", job, err)
	}
	if job.Released {
		return nil
	}
	return p.note(r, job.N, func(j *record.Job) { j.Released = true })
}

// note changes a job's record, if that is still there.
func (p *pass) note(r *store.Run, n int, change func(*record.Job)) error {
	_, err := r.Change(func(s *record.State) error {
		if job := s.Job(n); job != nil {
			change(job)
		}
		return nil
	})
	return err
}

// tend does for the open round what the agents normally have done already.
func (p *pass) tend(ctx context.Context, v *view) error {
	s := v.state
	if s.Rounds == nil || s.Phase.Ended() || s.Rounds.Complete() || s.Started.IsZero() {
		return nil
	}
	if clients.Pooled(&v.run.Spec) || s.Rounds.Open() == 0 {
		in, err := round.List(v.run, s.Rounds)
		if err == nil {
			err = in.Free()
		}
		if err != nil && !sys.MaybeStale(err) {
			return err
		}
	}
	closing, err := p.closer(v.run).Close(ctx, s)
	if closing.State != nil {
		s = closing.State
	}
	if sys.MaybeStale(err) {
		return nil
	}
	return errors.Join(err, round.Tidy(v.run, s))
}
