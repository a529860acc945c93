package control

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/fedsub/fedsub/allocate"
	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// gather reads the wants that this process could serve, and the load, from every active run.
func (c *Controller) gather() (demands []*demand, l *load, err error) {
	active, err := c.Home.Active()
	l = &load{}
	for _, id := range slices.Sorted(maps.Keys(active)) {
		r, err := c.Home.Run(id)
		if err != nil {
			continue // its own tick says what is wrong
		}
		v, err := r.State().Read()
		if err != nil {
			continue
		}
		l.add(r, v.Value)
		demands = append(demands, c.demands(r, v.Value)...)
	}
	return demands, l, err
}

func (c *Controller) demands(r *store.Run, s *record.State) (demands []*demand) {
	for _, want := range s.Wants {
		name := want.Backend
		if name == record.Elsewhere {
			name = spec.SSH
		}
		_, held := s.Holds[want.Backend]
		_, unreachable := s.Troubles[subjects[name]]
		foreign := name == spec.Local && s.Host != c.Home.Self.Host
		if c.Backends[name] != nil && !held && !unreachable && !foreign && (want.After == 0 || s.Job(want.After) != nil) {
			demands = append(demands, &demand{run: r, state: s, want: want})
		}
	}
	return demands
}

// allocate plans and records jobs under the global lock, and then requests them.
func (p *pass) allocate(ctx context.Context) error {
	if len(p.wanting) == 0 && !p.freed {
		return nil
	}
	demands, l, err := p.gather()
	if err != nil || !slices.ContainsFunc(demands, func(d *demand) bool { return p.stale(d, l) }) {
		return errors.Join(err, p.rentAll(ctx))
	}
	if err := p.makeLockDir(); err != nil {
		return err
	}
	problems := &multierror.Error{ErrorFormat: lines}
	err = p.globalLock().Hold(ctx, lockPatience, func(posted *claims) {
		demands, l, err = p.gather()
		if err != nil {
			problems = multierror.Append(problems, err)
			return
		}
		demands = slices.DeleteFunc(demands, func(d *demand) bool { return !p.stale(d, l) })
		if *posted == nil {
			*posted = claims{}
		}
		now := p.Home.Now()
		p.plan(ctx, demands, l, posted.foreign(p.Home.Installation, now))
		if ctx.Err() != nil {
			demands = nil // a query that was cut short is no answer to record
			return
		}
		for _, d := range demands {
			problems = multierror.Append(problems, p.record(d, l.mark()))
		}
		own := slices.DeleteFunc(l.claims, func(claim allocate.Claim) bool { return claim.Nodes == nil })
		for i := range own {
			own[i].Request = ""
		}
		delete(*posted, p.Home.Installation)
		if len(own) > 0 && p.Config.LockDir != "" {
			(*posted)[p.Home.Installation] = postedClaims{now, own}
		}
	})
	if err != nil {
		return err
	}
	refused := map[string]error{}
	for _, d := range demands {
		for _, job := range d.jobs {
			// After one "later", the other jobs for that backend are put back without asking.
			err := refused[job.Backend]
			id := ""
			if err == nil {
				id, err = p.submit(ctx, d.run, job)
			}
			if errors.Is(err, backend.ErrLater) {
				refused[job.Backend] = err
			}
			problems = multierror.Append(problems, p.answered(ctx, d.run, job, id, err))
		}
	}
	return multierror.Append(problems, p.rentAll(ctx)).ErrorOrNil()
}

// stale reports whether a want is worth planning: it is new, or something may have changed for it.
func (p *pass) stale(d *demand, l *load) bool {
	again := p.Config.Slurm.PollInterval.D()
	if d.want.Backend != spec.Slurm {
		again = min(p.Config.Beat(), 5*time.Second)
	}
	return d.want.Load != l.mark() || p.Home.Now().Sub(d.want.Planned) >= again
}

// plan decides the demands. It asks for the cluster's nodes only if a job may come of that.
func (c *Controller) plan(ctx context.Context, demands []*demand, l *load, foreign []allocate.Claim) {
	by := map[string][]*demand{}
	for _, d := range demands {
		by[d.want.Backend] = append(by[d.want.Backend], d)
	}
	if queued := by[spec.Slurm]; len(queued) > 0 {
		var cluster inventory
		var err error
		limits := c.Latest().Slurm
		room := limits.MaxJobs == 0 || l.used.Jobs < limits.MaxJobs
		if room && slices.ContainsFunc(queued, func(d *demand) bool { return d.want.After == 0 || len(d.want.Suspect) > 0 }) {
			cluster.nodes, cluster.partitions, err = c.Cluster.Inventory(ctx)
		}
		if err == nil {
			planSlurm(queued, cluster, l, foreign, limits, c.Home.Now())
		} else {
			for _, d := range queued {
				d.reason = fmt.Sprintf("Slurm cannot be reached: %v", err)
			}
		}
	}
	planLocal(by[spec.Local], c.LocalGPUs, l)
	if len(by[record.Elsewhere]) > 0 {
		hosts, _ := c.Hosts()
		planHosts(by[record.Elsewhere], hosts, l)
	}
}

// errOutdated means that a want was served or withdrawn by another process.
var errOutdated = errors.New("no longer wanted")

// record makes a demand's jobs durable, before any is requested. Each leaves the want in the same
// commit, so two processes that plan at once cannot both go on.
func (p *pass) record(d *demand, mark string) error {
	_, err := d.run.Change(func(s *record.State) error {
		i := slices.IndexFunc(s.Wants, d.want.Same)
		if i < 0 {
			return errOutdated
		}
		now := p.Home.Now()
		want := s.Wants[i]
		want.Reason, want.Planned, want.Load = d.reason, now, mark
		for _, job := range d.jobs {
			p.enlist(s, job, now)
		}
		if d.refusal != nil {
			s.Enter(now, record.Errored, d.neverRuns().Error())
		}
		return nil
	})
	if err != nil {
		d.jobs = nil
	}
	if errors.Is(err, errOutdated) {
		return nil
	}
	return err
}

// enlist numbers a job, adds it to the state, and takes its workers off the want that it serves.
func (c *Controller) enlist(s *record.State, job *record.Job, now time.Time) {
	s.LastJob++
	job.N, job.Created, job.By, job.Immediate = s.LastJob, now, c.Home.Self, !s.Started.IsZero()
	s.Jobs = append(s.Jobs, job)
	s.Wants = slices.DeleteFunc(s.Wants, func(want *record.Want) bool {
		if (want.Backend == record.Elsewhere) != (job.Remote != nil) || want.After != job.After || want.Parts[0].Group != job.Parts[0].Group {
			return false
		}
		part := &want.Parts[0]
		part.Ranks = slices.DeleteFunc(slices.Clone(part.Ranks), func(rank int) bool {
			_, taken := slices.BinarySearch(job.Parts[0].Ranks, rank)
			return taken
		})
		if job.Remote != nil {
			want.Min = max(want.Min-1, 1)
		}
		return len(part.Ranks) == 0
	})
}
