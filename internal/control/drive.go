package control

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/go-multierror"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// errMoved means that another process changed the run's jobs while this one was deciding.
var errMoved = errors.New("the run changed during the tick")

// drive takes one run a step on. lives are its entries in the index, if that was read.
func (p *pass) drive(ctx context.Context, r *store.Run, lives []int) error {
	var v *view
	err := errMoved
	for try := 0; try < 5 && errors.Is(err, errMoved); try++ {
		v, err = p.decide(ctx, r)
	}
	if errors.Is(err, errMoved) {
		return nil // others are busy with it
	}
	if v == nil {
		return err
	}
	problems := &multierror.Error{ErrorFormat: lines}
	// If the decision could not be recorded, act only on what saves money.
	problems = multierror.Append(problems, err, p.blameMachines(v), p.cancel(ctx, v, err != nil))
	if err == nil {
		for _, job := range v.buried {
			if declined(job) {
				_ = p.Home.FS.Remove(r.JobPath(job.N))
			}
		}
		problems = multierror.Append(problems, p.start(ctx, v), p.tend(ctx, v))
		if err := p.account(v); err != nil {
			problems = multierror.Append(problems, err)
		} else {
			problems = multierror.Append(problems, p.finish(v, lives))
		}
	}
	// An agent's tick has no remote backend at all, and nothing to say about that.
	if r.Market != p.MarketURL && p.Backends[spec.SSH] != nil && slices.Contains(r.Burst().To, spec.Vast) && !v.state.Clean {
		problems = multierror.Append(problems, fmt.Errorf("it rents from %s, so its rentals are left to ticks with that VAST_URL", cmp.Or(r.Market, "vast.ai itself")))
	}
	p.freed = p.freed || len(v.buried) > 0 || p.Own != 0 && v.state.Job(p.Own) != nil && v.state.Job(p.Own).Spent && r.Spec.Backend == spec.Local
	if len(v.state.Wants) > 0 && err == nil {
		p.wanting = append(p.wanting, r.ID)
	}
	return problems.ErrorOrNil()
}

// decide observes a run, and records what follows. If only the recording fails, the view is returned too.
func (p *pass) decide(ctx context.Context, r *store.Run) (*view, error) {
	first, err := r.State().Read()
	if err != nil {
		return nil, err
	}
	v := &view{run: r, state: first.Value, config: r.Settings(p.Config), now: p.Home.Now()}
	if v.state.Clean {
		return v, nil
	}
	if v.state.Groups == nil {
		return nil, fmt.Errorf("%s is %w: it is empty", r.Path("state"), store.ErrDamaged)
	}
	v.workers, err = r.ReadWorkers()
	if err != nil {
		return nil, err
	}
	if p.observe(ctx, v) {
		v.workers, err = r.ReadWorkers()
		if err != nil {
			return nil, err
		}
	}
	v.now = p.Home.Now()
	unrecorded := p.amend(v)
	leases := p.renew(v)
	shape := outline(v.state)
	_, err = r.Change(func(s *record.State) error {
		// Rounds may commit meanwhile, but the workers as read say nothing about other jobs.
		if outline(s) != shape {
			return errMoved
		}
		v.state = s
		leases(s)
		v.advance()
		return nil
	})
	if err != nil && !sys.Full(err) {
		return nil, err
	}
	return v, errors.Join(err, unrecorded)
}

func outline(s *record.State) string {
	var b strings.Builder
	fmt.Fprint(&b, s.Life, s.LastJob, s.Clean)
	for _, job := range s.Jobs {
		fmt.Fprint(&b, " ", job.N, ":", job.ID, job.Started.IsZero(), job.Spent)
	}
	// A tick that read the workers earlier must not undo what a later one has concluded from them.
	fmt.Fprint(&b, " ", s.Phase)
	for _, want := range s.Wants {
		fmt.Fprint(&b, " ", want.Backend, want.After, want.Parts)
	}
	return b.String()
}

// observe fills in what the backends say. It reports whether any job has ended.
func (p *pass) observe(ctx context.Context, v *view) (ended bool) {
	v.listings, v.recalled, v.orphans = map[string]*snapshotListing{}, map[int]listing.Seen{}, map[int]bool{}
	queries := map[string]backend.Query{}
	for _, job := range v.state.Jobs {
		q := queries[job.Backend]
		if scope := listing.Scope(job.ID); !slices.Contains(q.Scopes, scope) {
			q.Scopes = append(q.Scopes, scope)
		}
		q.Run, q.Jobs = v.run, append(q.Jobs, job)
		queries[job.Backend] = q
		v.orphans[job.N] = job.ID == "" && p.Home.Gone(job.By)
	}
	for _, name := range []string{spec.Slurm, spec.Vast, spec.Local, spec.SSH} {
		q := queries[name]
		// A request that waits for an answer is not worth a query yet.
		ripe := slices.ContainsFunc(q.Jobs, func(job *record.Job) bool { return job.ID != "" || !job.Unclear.IsZero() })
		if ripe && (name != spec.Vast || v.run.Market == p.MarketURL) {
			v.listings[name] = p.survey(ctx, name, q, v.awaited(name))
		}
	}
	var purged []string
	for _, job := range v.state.Jobs {
		if job.Backend == spec.Slurm && job.ID == "" && !job.Unclear.IsZero() {
			p.expectStray(job.Unclear)
		}
		end, over := v.end(job)
		ended = ended || over
		if end.Detail == vanished && job.Stop == "" && job.Backend == spec.Slurm {
			purged = append(purged, job.ID)
		}
	}
	if len(purged) > 0 {
		for _, seen := range p.Cluster.Recall(ctx, purged) {
			if id, n, _ := p.Home.ParseJobName(seen.Name); id == v.run.ID {
				v.recalled[n] = seen
			}
		}
	}
	return ended
}

// amend records judge's verdicts. Each is made again on the worker as it is at that moment, so a
// heartbeat that comes first wins.
func (p *pass) amend(v *view) (problem error) {
	for _, id := range v.run.Workers() {
		last := v.workers[id].Last()
		if last == nil {
			continue
		}
		if trial := *last; !v.judge(&trial) {
			continue
		}
		changed, err := v.run.Worker(id).Update(func(w *record.Worker) error {
			v.judge(w.Last())
			return nil
		})
		if err != nil {
			problem = err
			continue
		}
		v.workers[id] = changed.Value
		if !changed.Value.Last().Live() {
			_ = p.Home.FS.Remove(v.run.Scratch(id, changed.Value.Last().N))
		}
	}
	return problem
}
