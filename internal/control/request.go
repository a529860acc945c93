package control

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/vast"
)

func (p *pass) submit(ctx context.Context, r *store.Run, job *record.Job) (string, error) {
	// Others give a request up once it is old enough, so one that waited too long is not made.
	if p.Home.Now().Sub(job.Created) > time.Minute {
		return "", fmt.Errorf("the request waited too long for its turn: %w", backend.ErrLater)
	}
	// Ctrl-C must not cut a request short and leave its outcome unclear.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), backend.SubmitTimeout)
	defer cancel()
	return p.Backends[job.Backend].Submit(ctx, r, job)
}

// answered records how a request went, and lets the job start.
func (p *pass) answered(ctx context.Context, r *store.Run, job *record.Job, id string, failure error) error {
	s, err := r.Change(func(s *record.State) error {
		now, j := p.Home.Now(), s.Job(job.N)
		switch {
		case j == nil || j.ID != "":
		case id != "":
			j.ID, j.Recorded = id, now
			if j.Backend == spec.Vast {
				s.Searched = ""
				s.Log(now, "job", "rented %s for %s: %s at %s an hour", id, Describe(j), j.Remote.Model, money.Dollars(j.Remote.Rate))
			} else if j.Backend != spec.SSH { // a host may turn out busy, again and again
				s.Log(now, "job", "submitted %s for %s", j, Describe(j))
			}
			if failure != nil {
				j.Halt(now, "%s was refused, and created all the same: %v", j, failure)
				j.Remote.Faulty = true
			}
		case errors.Is(failure, backend.ErrTaken):
			s.Drop(j.N)
			if !s.Phase.Ended() {
				s.Wants = slices.Insert(s.Wants, 0, &record.Want{Backend: record.Elsewhere, To: r.Burst().To, Parts: j.Parts, Min: 1, Planned: now})
			}
		case errors.Is(failure, backend.ErrLater), errors.Is(failure, backend.ErrRefused) && (j.After != 0 || j.Backend == spec.Vast):
			s.Drop(j.N)
			s.Pause(now, j.Backend, p.hold(j, failure, now))
		case errors.Is(failure, backend.ErrRefused):
			s.Drop(j.N)
			s.Enter(now, record.Errored, fmt.Sprintf("the job for %s was not accepted: %v", Describe(j), failure))
		default:
			j.Unclear = now
			s.Log(now, "job", "%s got no clear answer, and will be looked for by name: %v", j, failure)
		}
		return nil
	})
	if err != nil {
		if id != "" && job.Backend == spec.Vast {
			job.ID = id
			err = errors.Join(err, p.Backends[spec.Vast].Cancel(ctx, r, job)) // nothing could use it
		}
		return err
	}
	// Ctrl-C must not leave the job on hold.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), backend.SubmitTimeout)
	defer cancel()
	switch recorded := s.Job(job.N); {
	case id == "":
		return nil
	case recorded == nil || recorded.ID != id:
		job.ID = id
		return p.Backends[job.Backend].Cancel(ctx, r, job)
	case recorded.Stop == "":
		return p.release(ctx, r, recorded)
	}
	return nil
}

func (p *pass) hold(job *record.Job, failure error, now time.Time) record.Hold {
	hold := record.Hold{Until: now.Add(p.Config.Slurm.PollInterval.D()), Reason: failure.Error()}
	if job.Backend == spec.Vast {
		hold.Until, hold.Final = now.Add(p.Config.Vast.PollInterval.D()), errors.Is(failure, backend.ErrRefused)
	}
	// A key that may search but not rent would use up the day's searches.
	if errors.Is(failure, vast.ErrAuth) {
		hold.Until = now.Add(10 * p.Config.Vast.PollInterval.D())
	}
	if hold.Final {
		hold.Until = now.Add(time.Hour)
	}
	return hold
}

// Describe names a job's workers, as in "train.0-3 and master.0".
func Describe(job *record.Job) string {
	text := ""
	for i, part := range job.Parts {
		if i > 0 {
			text += " and "
		}
		first, last := part.Ranks[0], part.Ranks[len(part.Ranks)-1]
		switch {
		case first == last:
			text += fmt.Sprintf("%s.%d", part.Group, first)
		case last-first+1 == len(part.Ranks):
			text += fmt.Sprintf("%s.%d-%d", part.Group, first, last)
		default:
			text += fmt.Sprintf("%d workers of %s", len(part.Ranks), part.Group)
		}
	}
	return text
}
