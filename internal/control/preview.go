package control

import (
	"context"
	"sync"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/rental/offer"
	"github.com/fedsub/fedsub/internal/reconcile"
	"github.com/fedsub/fedsub/internal/reconcile/place"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// Preview is what a first tick would do for a run.
type Preview struct {
	Run   *store.Run
	State *record.State
	// Jobs has one for each request.
	Jobs []*record.Job
	// Waits say why workers would get no job yet.
	Waits []string
}

// Preview plans runs that have not been recorded, as a tick would, and changes nothing.
func (c *Controller) Preview(ctx context.Context, runs []*store.Run) ([]Preview, error) {
	all, err := c.readDemands()
	if err != nil {
		return nil, err
	}
	now := c.Home.Now()
	var previews []Preview
	for _, r := range runs {
		plan := reconcile.Decide(c.firstSnapshot(r), now)
		c.addDemands(&all, r, plan.State)
		previews = append(previews, Preview{Run: r, State: plan.State})
	}
	others := c.globalLock().Peek().current(now).ofOthers(c.Home.Installation)
	outcomes, _ := place.Decide(all.wants, all.load, c.readCapacity(ctx, all, others), now)
	for i := range previews {
		c.fillPreview(&previews[i], outcomes, now)
	}
	return previews, nil
}

func (c *Controller) fillPreview(p *Preview, outcomes []*place.Outcome, now time.Time) {
	for _, outcome := range outcomes {
		if outcome.Run != &p.Run.Run {
			continue
		}
		outcome.AddJobs(p.State, c.Home.Self, now)
		if outcome.Reason != "" {
			p.Waits = append(p.Waits, outcome.Want.Group()+": "+outcome.Reason)
		}
	}
	for _, job := range p.State.Jobs {
		if job.N == job.RequestNumber() {
			p.Jobs = append(p.Jobs, record.Request(p.State.Requested(job.N)))
		}
	}
	for _, g := range p.Run.Spec.Groups {
		startsLater := p.State.Groups[g.Name].Ready.IsZero() || p.Run.Evaluates(g.Name)
		if startsLater {
			reason := p.Run.Waiting(p.State, record.WorkerID{Group: g.Name}, &record.Worker{}, c.Home.Self.Host)
			p.Waits = append(p.Waits, g.Name+": "+reason)
		}
	}
}

// firstSnapshot is the snapshot that a run would have if it were recorded now.
func (c *Controller) firstSnapshot(r *store.Run) reconcile.Snapshot {
	r.Home = c.Home
	snapshot := c.newSnapshot(r, reconcile.FirstState(&r.Run, c.Home.Self.Host, c.Home.Now()))
	snapshot.SetWorkers(r.UnstartedWorkers())
	if f := r.Spec.Federate; f != nil {
		snapshot.State.Rounds = &record.Rounds{Target: f.Rounds}
	}
	return snapshot
}

// Vet returns every reason why one of the runs could never finish here. What it cannot find out, it
// lets pass. The cluster is asked once for them all.
func (c *Controller) Vet(ctx context.Context, runs ...*store.Run) error {
	readInventory := sync.OnceValue(func() (cluster place.Cluster) {
		inventory := &cluster.Inventory
		inventory.Nodes, inventory.Partitions, cluster.Unreachable = c.Cluster.Inventory(ctx)
		inventory.Limits.MaxGPUs = c.Config.Slurm.MaxGPUs
		return cluster
	})
	told := map[string]bool{}
	for _, r := range runs {
		all := demands{runs: map[string]*store.Run{}}
		c.addDemands(&all, r, reconcile.AllWants(c.firstSnapshot(r), c.Home.Now()))
		capacity := c.readLocalGPUs(all)
		if all.anyPlaced(kind.OnNodes) {
			capacity.Cluster = readInventory()
			c.readSite(ctx, all, &capacity.Cluster)
			for _, doubt := range place.Doubts(all.wants, capacity.Cluster) {
				if !told[doubt] {
					c.Log.Warn(doubt)
				}
				told[doubt] = true
			}
		}
		problems := multierror.Append(noProblems(), place.VetPins(&r.Spec))
		if err := multierror.Append(problems, place.Refusals(all.wants, capacity)...).ErrorOrNil(); err != nil {
			return err
		}
	}
	return nil
}

// OfferQuery is what a run that has not been submitted would search for.
func (c *Controller) OfferQuery(r *store.Run) (offer.Query, error) {
	return c.offerQuery(r, c.firstSnapshot(r).State, MainGroup(r))
}
