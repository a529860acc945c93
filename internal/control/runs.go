package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/fedsub/fedsub/allocate"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// ErrMisuse means that what the user asked for makes no sense as things stand.
var ErrMisuse = errors.New("nothing was changed")

func firstState(r *store.Run, now time.Time) store.State {
	s := store.State{Since: now, Host: r.Home.Self.Host, Groups: map[string]*store.Group{}, Budget: r.Burst().Budget}
	for _, g := range r.Spec.Groups {
		s.Groups[g.Name] = &store.Group{}
	}
	s.Enter(now, store.Initializing, "submitted")
	return s
}

// Add records a run, with its first model if the spec names one. The next tick starts it.
func (c *Controller) Add(ctx context.Context, r *store.Run, env []string) error {
	if err := errors.Join(c.Home.Sync(), c.makeLockDir()); err != nil {
		return err
	}
	r.Home, r.Created, r.Host = c.Home, c.Home.Now(), c.Home.Self.Host
	return c.Home.Add(r, env, func(s *store.State) (err error) {
		if *s = firstState(r, r.Created); r.Spec.Federate != nil {
			s.Rounds, err = c.closer(r).Begin(ctx)
		}
		return err
	})
}

// Preview is what a first tick would do for a run.
type Preview struct {
	Run   *store.Run
	State *store.State
	Jobs  []*store.Job
	// Waits say why workers would get no job yet.
	Waits []string
}

// Preview plans runs that have not been recorded, as a tick would, and changes nothing.
func (c *Controller) Preview(ctx context.Context, runs []*store.Run) ([]Preview, error) {
	demands, l, err := c.gather()
	if err != nil {
		return nil, err
	}
	var previews []Preview
	for _, r := range runs {
		v := c.unborn(r)
		v.advance()
		demands = append(demands, c.demands(r, v.state)...)
		previews = append(previews, Preview{Run: r, State: v.state})
	}
	c.plan(ctx, demands, l, c.globalLock().Peek().foreign(c.Home.Installation, c.Home.Now()))
	for i := range previews {
		p := &previews[i]
		for _, d := range demands {
			if d.run != p.Run {
				continue
			}
			for _, job := range d.jobs {
				c.enlist(p.State, job, c.Home.Now())
			}
			if d.reason != "" {
				p.Waits = append(p.Waits, d.want.Parts[0].Group+": "+d.reason)
			}
		}
		p.Jobs = p.State.Jobs
		for _, g := range p.Run.Spec.Groups {
			if id := (store.WorkerID{Group: g.Name}); p.State.Groups[g.Name].Ready.IsZero() || p.Run.Evaluates(g.Name) {
				p.Waits = append(p.Waits, g.Name+": "+p.Run.Waiting(p.State, id, &store.Worker{}))
			}
		}
	}
	return previews, nil
}

// unborn is the view of a run that has not been recorded.
func (c *Controller) unborn(r *store.Run) *view {
	r.Home = c.Home
	v := &view{run: r, state: new(firstState(r, c.Home.Now())), workers: store.Workers{}, config: c.Config, now: c.Home.Now()}
	for _, id := range r.Workers() {
		v.workers[id] = &store.Worker{}
	}
	if f := r.Spec.Federate; f != nil {
		v.state.Rounds = &store.Rounds{Target: f.Rounds}
	}
	return v
}

// Vet returns every reason why a run could never finish here. What it cannot find out, it lets pass.
func (c *Controller) Vet(ctx context.Context, r *store.Run) error {
	problems := &multierror.Error{ErrorFormat: lines}
	v := c.unborn(r)
	if v.state.Rounds != nil {
		v.state.Rounds.Models = []*store.Model{{Unscored: true}} // so that the evaluator is wanted too
		problems = multierror.Append(problems, vetPins(r))
	}
	for _, g := range v.state.Groups {
		g.Ready = v.now
	}
	v.findWants()
	demands := slices.DeleteFunc(c.demands(r, v.state), func(d *demand) bool { return d.want.Backend == store.Elsewhere })
	var snapshot allocate.Snapshot
	if r.Spec.Backend == spec.Slurm && len(demands) > 0 {
		snapshot.Nodes, snapshot.Partitions, _ = c.Cluster.Inventory(ctx)
		snapshot.Limits.MaxGPUs = c.Config.Slurm.MaxGPUs
	}
	for _, d := range demands {
		if d.want.Backend == spec.Slurm {
			d.refusal = allocate.Refuse(snapshot, d.request(nil, false))
		} else {
			planLocal([]*demand{d}, c.LocalGPUs, &load{})
		}
		if d.refusal != nil {
			problems = multierror.Append(problems, d.neverRuns())
		}
	}
	return problems.ErrorOrNil()
}

// vetPins finds clients that are pinned to places where the run never goes.
func vetPins(r *store.Run) error {
	s := &r.Spec
	for client := range round.Clients(s) {
		pin, pinned := s.Federate.Pin[client]
		reachable := slices.ContainsFunc(pin, func(place string) bool {
			switch place {
			case s.Backend:
				return true
			case spec.Slurm, spec.Local:
				return false
			case spec.Vast:
				return slices.Contains(r.Burst().To, spec.Vast)
			}
			return !round.Pooled(s) || s.Burst != nil && slices.Contains(s.Burst.To, spec.ToHosts)
		})
		if pinned && !reachable {
			return fmt.Errorf("federate.pin: client %d may train only on %v, where this run has no workers; change `backend` or `burst.to`", client, pin)
		}
	}
	return nil
}

// Cancel aborts a run, or one of its groups with its gang. Ticks then see to it that the jobs end.
func (c *Controller) Cancel(ctx context.Context, r *store.Run, group string, signal int) error {
	if group != "" && r.Spec.Group(group) == nil {
		return fmt.Errorf("run %s has no group %q; %w", r.ID, group, ErrMisuse)
	}
	_ = c.Home.Sync() // only the stamps are at stake
	s, err := r.Change(func(s *store.State) error {
		now := c.Home.Now()
		for _, g := range r.Spec.Groups {
			gs := s.Groups[g.Name]
			named := group != "" && slices.ContainsFunc(r.Gang(group), func(member *spec.Group) bool { return member.Name == g.Name })
			if gs.Outcome == "" && (named || group == "") {
				gs.Signal = signal
			}
			if gs.Outcome == "" && named {
				gs.Outcome, gs.Reason = store.Aborted, g.Name+" was cancelled"
				s.Log(now, "group", "%s", gs.Reason)
			}
		}
		if group == "" {
			s.Enter(now, store.Aborted, "cancelled")
		}
		return nil
	})
	if !sys.Full(err) || group != "" {
		return err
	}
	// There is no room to say so, but the jobs can still be ended. A later tick sees that as a scancel.
	for _, job := range s.Jobs {
		if b := c.backendFor(r, job.Backend); b != nil && job.ID != "" {
			err = errors.Join(err, b.Cancel(ctx, r, job))
		}
	}
	return fmt.Errorf("its jobs were told to end, but that could not be recorded; cancel again when there is room: %w", err)
}

// Resume starts a new life of a run that has ended and been cleaned up. What has finished stays
// finished. rounds and budget, if not zero, replace the run's.
func (c *Controller) Resume(r *store.Run, rounds int, budget float64) error {
	if err := c.Home.Sync(); err != nil {
		return err
	}
	before, err := r.State().Read()
	if err != nil {
		return err
	}
	if err := resumable(r, before.Value, rounds); err != nil {
		return fmt.Errorf("%w; %w", err, ErrMisuse)
	}
	life := before.Value.Life + 1
	if err := c.Home.Activate(r.ID, life); err != nil {
		return err
	}
	_, err = r.Change(func(s *store.State) error {
		if s.Life >= life {
			return nil // someone else has just resumed it
		} else if err := resumable(r, s, rounds); err != nil {
			return err
		}
		now := c.Home.Now()
		s.Life, s.Phase, s.Reason, s.Clean = life, store.Initializing, "resumed", false
		s.Host, s.Since, s.Started, s.Ended = c.Home.Self.Host, now, time.Time{}, time.Time{}
		s.Notices = slices.DeleteFunc(s.Notices, func(n *store.Notice) bool { return n.Done })
		if budget > 0 {
			s.Budget = budget
		}
		extended := false
		if s.Rounds != nil {
			extended = rounds > s.Rounds.Committed()
			s.Rounds.Target, s.Rounds.First, s.Rounds.Opened = cmp.Or(rounds, s.Rounds.Target), true, now
		}
		for name, g := range s.Groups {
			if g.Outcome != store.Finished || extended && !r.Batch(name) {
				s.Groups[name] = &store.Group{}
			}
		}
		s.Log(now, "resumed", "what has not finished runs again")
		return nil
	})
	return err
}

func resumable(r *store.Run, s *store.State, rounds int) error {
	switch {
	case !s.Phase.Ended():
		return fmt.Errorf("run %s is still %s", r.ID, s.Phase)
	case !s.Clean:
		return fmt.Errorf("run %s is still being cleaned up; try again when `fedsub wait` returns", r.ID)
	case s.Rounds != nil && s.Rounds.Newest() != nil && s.Rounds.Newest().File == "":
		return fmt.Errorf("`fedsub gc --models` has removed the models of run %s, so there is nothing to continue from", r.ID)
	case rounds > 0 && s.Rounds == nil:
		return fmt.Errorf("run %s has no rounds", r.ID)
	case rounds > 0 && rounds <= s.Rounds.Committed():
		return fmt.Errorf("run %s has done %d rounds, and --rounds is the new total, so it must be more", r.ID, s.Rounds.Committed())
	case s.Phase == store.Finished && rounds == 0 && s.Rounds != nil:
		return fmt.Errorf("run %s has finished; --rounds %d would extend it", r.ID, 2*s.Rounds.Committed())
	case s.Phase == store.Finished && rounds == 0:
		return fmt.Errorf("run %s has finished, so there is nothing to run again", r.ID)
	}
	return nil
}
