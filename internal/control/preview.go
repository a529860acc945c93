package control

import (
	"context"
	"fmt"
	"slices"

	"github.com/hashicorp/go-multierror"

	"github.com/fedsub/fedsub/allocate"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// Preview is what a first tick would do for a run.
type Preview struct {
	Run   *store.Run
	State *record.State
	Jobs  []*record.Job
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
			if id := (record.WorkerID{Group: g.Name}); p.State.Groups[g.Name].Ready.IsZero() || p.Run.Evaluates(g.Name) {
				p.Waits = append(p.Waits, g.Name+": "+p.Run.Waiting(p.State, id, &record.Worker{}, c.Home.Self.Host))
			}
		}
	}
	return previews, nil
}

// unborn is the view of a run that has not been recorded.
func (c *Controller) unborn(r *store.Run) *view {
	r.Home = c.Home
	v := &view{run: r, state: new(firstState(r, c.Home.Now())), workers: record.Workers{}, config: c.Config, now: c.Home.Now()}
	for _, id := range r.Workers() {
		v.workers[id] = &record.Worker{}
	}
	if f := r.Spec.Federate; f != nil {
		v.state.Rounds = &record.Rounds{Target: f.Rounds}
	}
	return v
}

// Vet returns every reason why a run could never finish here. What it cannot find out, it lets pass.
func (c *Controller) Vet(ctx context.Context, r *store.Run) error {
	problems := &multierror.Error{ErrorFormat: lines}
	v := c.unborn(r)
	if v.state.Rounds != nil {
		v.state.Rounds.Models = []*record.Model{{Unscored: true}} // so that the evaluator is wanted too
		problems = multierror.Append(problems, vetPins(r))
	}
	for _, g := range v.state.Groups {
		g.Ready = v.now
	}
	v.findWants()
	demands := slices.DeleteFunc(c.demands(r, v.state), func(d *demand) bool { return d.want.Backend == record.Elsewhere })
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
	for client := range clients.Count(s) {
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
			return !clients.Pooled(s) || s.Burst != nil && slices.Contains(s.Burst.To, spec.ToHosts)
		})
		if pinned && !reachable {
			return fmt.Errorf("federate.pin: client %d may train only on %v, where this run has no workers; change `backend` or `burst.to`", client, pin)
		}
	}
	return nil
}
