package backend

import (
	"context"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/templates"
	"github.com/fedsub/fedsub/vast"
)

// Ferries starts the processes that serve remote machines.
type Ferries struct {
	Config spec.Config
	// Env is the ferries' environment. They tick, so it has the vast key if this process has.
	Env []string
}

// Start implements Backend for both kinds of remote job. Of two ferries, the second leaves at once.
func (f Ferries) Start(_ context.Context, r *store.Run, job *record.Job) error {
	if job.Remote.Over || r.Served(job.Remote) {
		return nil
	}
	if err := os.MkdirAll(r.JobPath(job.N), 0o700); err != nil {
		return err
	}
	_, err := sys.Detach([]string{r.Agent(), "ferry", r.Home.Dir, r.ID, strconv.Itoa(job.N)}, f.Env, r.JobLog(job.N))
	return err
}

// Hosts runs jobs on the user's own machines. Such a job is nothing but its record and its ferry.
type Hosts struct{ Ferries }

// Submit implements Backend.
func (Hosts) Submit(_ context.Context, _ *store.Run, job *record.Job) (string, error) {
	return job.Remote.Host + "/" + strconv.Itoa(job.Remote.Slot), nil
}

// Start implements Backend. A joined machine's desk has the connection, so it does the ferrying.
func (h Hosts) Start(ctx context.Context, r *store.Run, job *record.Job) error {
	if !job.Remote.Joined {
		return h.Ferries.Start(ctx, r, job)
	}
	_, err := r.Home.Machine(job.Remote.Host).Update(func(m *record.Machine) error {
		if ref := (record.JobRef{Run: r.ID, N: job.N}); !slices.Contains(m.Jobs, ref) && !job.Remote.Over {
			m.Jobs = append(m.Jobs, ref)
		}
		return nil
	})
	return err
}

// Cancel implements Backend. The ferry follows the job's record by itself.
func (Hosts) Cancel(context.Context, *store.Run, *record.Job) error { return nil }

// List implements Backend. A stopped job ends when its ferry has cleaned up, or has had time to.
func (Hosts) List(_ context.Context, q Query) ([]listing.Seen, error) {
	home := q.Run.Home
	var seen []listing.Seen
	for _, job := range q.Jobs {
		if job.ID == "" {
			continue
		}
		s := listing.Seen{ID: job.ID, Name: home.JobName(q.Run.ID, job.N), Stage: listing.Running}
		patience := q.Run.Config.StopGrace.D() + q.Run.Config.HeartbeatTimeout.D()
		if job.Remote.Over || job.Stop != "" && home.Now().Sub(job.Stopped) > patience {
			s.Stage, s.Detail = listing.Ended, strings.TrimSuffix("is over: "+job.Remote.Doing, ": ")
		}
		seen = append(seen, s)
	}
	return seen, nil
}

// Vast runs each job on a rental.
type Vast struct {
	Ferries
	Home   *store.Home
	Client *vast.Client
	URL    string
	// Key returns the public half of the SSH key that fedsub uses for rentals.
	Key func() (string, error)
}

// Submit implements Backend.
func (v Vast) Submit(ctx context.Context, r *store.Run, job *record.Job) (string, error) {
	key, err := v.Key()
	if err != nil {
		return "", classed{err, ErrLater}
	}
	script, err := templates.OnStart(templates.Start{PublicKey: key, Lease: job.Term(v.Config), URL: v.URL})
	if err != nil {
		return "", classed{err, ErrRefused}
	}
	id, err := v.Client.Create(ctx, vast.OfferID(job.Remote.Offer), vast.Order{
		Label: v.Home.JobName(r.ID, job.N), Image: r.Spec.Burst.Image, DiskGB: r.Spec.Burst.DiskGB,
		OnStart: script, Bid: job.Remote.Bid,
	})
	var failure *vast.Error
	switch {
	case err == nil || id != 0:
		return strconv.FormatInt(int64(id), 10), err
	case !errors.Is(err, vast.ErrRejected):
		return "", err
	case errors.Is(err, vast.ErrOfferGone):
		return "", classed{err, ErrTaken}
	case errors.Is(err, vast.ErrNoCredit):
		return "", classed{err, ErrRefused}
	case errors.As(err, &failure) && failure.Status == 400 && !errors.Is(err, vast.ErrAuth):
		return "", classed{err, ErrTaken} // this offer will not take the order; another may
	}
	return "", classed{err, ErrLater}
}

// Cancel implements Backend.
func (v Vast) Cancel(ctx context.Context, _ *store.Run, job *record.Job) error {
	id, err := strconv.ParseInt(job.ID, 10, 64)
	if err != nil {
		return err
	}
	return v.Client.Destroy(ctx, vast.InstanceID(id))
}

// Search implements Market.
func (v Vast) Search(ctx context.Context, q vast.Query) ([]vast.Offer, error) {
	return v.Client.Search(ctx, q)
}

// List implements Backend. An instance is never Ended: it bills for as long as it is listed.
func (v Vast) List(ctx context.Context, _ Query) ([]listing.Seen, error) {
	instances, err := v.Client.List(ctx)
	var seen []listing.Seen
	for _, instance := range instances {
		if _, _, ok := v.Home.ParseJobName(instance.Label); !ok {
			continue
		}
		s := listing.Seen{
			ID: strconv.FormatInt(int64(instance.ID), 10), Name: instance.Label, Stage: listing.Queued, Detail: "it is booting",
			Rate: instance.Cost(vast.Usage{DiskGB: instance.DiskGB}),
		}
		switch phase, reason := instance.Phase(); phase {
		case vast.Running:
			s.Stage, s.Detail = listing.Running, ""
			for _, e := range instance.Endpoints() {
				s.Endpoints = append(s.Endpoints, record.Endpoint(e))
			}
		case vast.Dead:
			s.Stage, s.Cause, s.Detail = listing.Ending, record.Lost, "is dead: "+reason
			if instance.Bid {
				s.Cause = record.Preempted
			}
		}
		seen = append(seen, s)
	}
	return seen, err
}
