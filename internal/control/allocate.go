package control

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/fedsub/fedsub/allocate"
	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/money"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

const (
	// lockPatience is how long a tick waits for the global lock before it leaves the work to the next.
	lockPatience = time.Minute
	// claimLife is how long other users count a job that was planned on free nodes. By then it has
	// started, and the nodes show it.
	claimLife = time.Minute
)

// claims is what the global lock guards: by installation, the jobs planned on free nodes. It tells
// other users shapes and nodes, and nothing else.
type claims map[string]postedClaims

type postedClaims struct {
	At     time.Time        `json:"at"`
	Claims []allocate.Claim `json:"claims"`
}

func (c claims) foreign(own string, now time.Time) (others []allocate.Claim) {
	for _, installation := range slices.Sorted(maps.Keys(c)) {
		if now.Sub(c[installation].At).Abs() > claimLife {
			delete(c, installation)
		} else if installation != own {
			others = append(others, c[installation].Claims...)
		}
	}
	return others
}

func (c *Controller) globalLock() *store.Lock[claims] {
	lock := store.NewLock[claims](c.Home.System, c.Home.Path("cache"), "lock", false)
	lock.Now = c.Home.Now
	if c.Config.LockDir != "" {
		lock = store.NewLock[claims](c.Home.System, c.Config.LockDir, "lock", true)
	}
	lock.User = c.User
	lock.Waiting = func(holder string) { c.Log.Infof("waiting for the lock, held by %s", holder) }
	return lock
}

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

func (c *Controller) demands(r *store.Run, s *store.State) (demands []*demand) {
	for _, want := range s.Wants {
		name := want.Backend
		if name == store.Elsewhere {
			name = spec.SSH
		}
		_, held := s.Holds[want.Backend]
		_, unreachable := s.Troubles[subjects[name]]
		foreign := name == spec.Local && r.Host != c.Home.Self.Host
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
	if p.Config.LockDir != "" {
		if err := p.Home.FS.Mkdir(p.Config.LockDir, 0o777); err != nil && !errors.Is(err, fs.ErrExist) {
			return fmt.Errorf("lock_dir: %w", err)
		}
	}
	problems := &multierror.Error{ErrorFormat: lines}
	err = p.globalLock().Hold(ctx, lockPatience, func(posted *claims) {
		if demands, l, err = p.gather(); err != nil {
			problems = multierror.Append(problems, err)
			return
		}
		demands = slices.DeleteFunc(demands, func(d *demand) bool { return !p.stale(d, l) })
		if *posted == nil {
			*posted = claims{}
		}
		now := p.Home.Now()
		p.plan(ctx, demands, l, posted.foreign(p.Home.Installation, now))
		for _, d := range demands {
			problems = multierror.Append(problems, p.record(d, l.mark()))
		}
		own := slices.DeleteFunc(l.claims, func(claim allocate.Claim) bool { return claim.Nodes == nil })
		for i := range own {
			own[i].Request = ""
		}
		if delete(*posted, p.Home.Installation); len(own) > 0 && p.Config.LockDir != "" {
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
		room := c.Config.Slurm.MaxJobs == 0 || l.used.Jobs < c.Config.Slurm.MaxJobs
		if room && slices.ContainsFunc(queued, func(d *demand) bool { return d.want.After == 0 || len(d.want.Suspect) > 0 }) {
			cluster.nodes, cluster.partitions, err = c.Cluster.Inventory(ctx)
		}
		if err == nil {
			planSlurm(queued, cluster, l, foreign, c.Config.Slurm, c.Home.Now())
		} else {
			for _, d := range queued {
				d.reason = fmt.Sprintf("Slurm cannot be reached: %v", err)
			}
		}
	}
	planLocal(by[spec.Local], c.LocalGPUs, l)
	if len(by[store.Elsewhere]) > 0 {
		hosts, _ := c.Hosts()
		planHosts(by[store.Elsewhere], hosts, l)
	}
}

// errOutdated means that a want was served or withdrawn by another process.
var errOutdated = errors.New("no longer wanted")

// record makes a demand's jobs durable, before any is requested. Each leaves the want in the same
// commit, so two processes that plan at once cannot both go on.
func (p *pass) record(d *demand, mark string) error {
	_, err := d.run.Change(func(s *store.State) error {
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
			s.Enter(now, store.Errored, fmt.Sprintf("%s can never run: %v", want.Parts[0].Group, d.refusal))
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
func (c *Controller) enlist(s *store.State, job *store.Job, now time.Time) {
	s.LastJob++
	job.N, job.Created, job.By, job.Immediate = s.LastJob, now, c.Home.Self, !s.Started.IsZero()
	s.Jobs = append(s.Jobs, job)
	s.Wants = slices.DeleteFunc(s.Wants, func(want *store.Want) bool {
		if (want.Backend == store.Elsewhere) != (job.Remote != nil) || want.After != job.After || want.Parts[0].Group != job.Parts[0].Group {
			return false
		}
		part := &want.Parts[0]
		part.Ranks = slices.DeleteFunc(slices.Clone(part.Ranks), func(rank int) bool { return slices.Contains(job.Parts[0].Ranks, rank) })
		if job.Remote != nil {
			want.Min = max(want.Min-1, 1)
		}
		return len(part.Ranks) == 0
	})
}

func (p *pass) submit(ctx context.Context, r *store.Run, job *store.Job) (string, error) {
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
func (p *pass) answered(ctx context.Context, r *store.Run, job *store.Job, id string, failure error) error {
	s, err := r.Change(func(s *store.State) error {
		now, j := p.Home.Now(), s.Job(job.N)
		switch {
		case j == nil || j.ID != "":
		case id != "":
			j.ID, j.Recorded = id, now
			if j.Backend == spec.Vast {
				s.Searched = ""
				s.Log(now, "job", "rented %s for %s: %s at %s an hour", id, Describe(j), j.Remote.Model, money.Dollars(j.Remote.Rate))
			} else {
				s.Log(now, "job", "submitted %s for %s", j, Describe(j))
			}
			if failure != nil {
				j.Halt(now, "%s was refused, and created all the same: %v", j, failure)
				j.Remote.Faulty = true
			}
		case errors.Is(failure, backend.ErrTaken):
			s.Drop(j.N)
			if !s.Phase.Ended() {
				s.Wants = slices.Insert(s.Wants, 0, &store.Want{Backend: store.Elsewhere, To: r.Burst().To, Parts: j.Parts, Min: 1, Planned: now})
			}
		case errors.Is(failure, backend.ErrLater), errors.Is(failure, backend.ErrRefused) && (j.After != 0 || j.Backend == spec.Vast):
			s.Drop(j.N)
			s.Pause(now, j.Backend, p.hold(j, failure, now))
		case errors.Is(failure, backend.ErrRefused):
			s.Drop(j.N)
			s.Enter(now, store.Errored, fmt.Sprintf("the job for %s was not accepted: %v", Describe(j), failure))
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

func (p *pass) hold(job *store.Job, failure error, now time.Time) store.Hold {
	hold := store.Hold{Until: now.Add(p.Config.Slurm.PollInterval.D()), Reason: failure.Error()}
	if job.Backend == spec.Vast {
		hold.Until, hold.Final = now.Add(p.Config.Vast.PollInterval.D()), errors.Is(failure, backend.ErrRefused)
	}
	if hold.Final {
		hold.Until = now.Add(time.Hour)
	}
	return hold
}

// Describe names a job's workers, as in "train.0-3 and master.0".
func Describe(job *store.Job) string {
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
