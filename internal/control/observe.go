package control

import (
	"context"
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/array"
	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/reconcile"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// observe reads all that a decision about a run rests on.
func (t *tick) observe(ctx context.Context, r *store.Run) (reconcile.Snapshot, error) {
	version, err := r.State().Read()
	if err != nil {
		return reconcile.Snapshot{}, err
	}
	snapshot := t.newSnapshot(r, version.Value)
	if snapshot.State.Clean {
		return snapshot, nil
	}
	if snapshot.State.Groups == nil {
		return snapshot, fmt.Errorf("%s is %w: it is empty", r.Path("state"), store.ErrDamaged)
	}
	if err := readWorkers(r, &snapshot); err != nil {
		return snapshot, err
	}
	t.readIdleRanks(r, &snapshot)
	snapshot.RequesterDied = t.deadRequesters(snapshot.State)
	snapshot.Listings = t.listJobs(ctx, r, snapshot)
	snapshot.Unwatched = t.watchForLateJobs(r, snapshot.State)
	snapshot.Recalled, snapshot.AccountingSilent = t.recall(ctx, r, snapshot)
	snapshot.FailedNodes = t.failedNodes(ctx, snapshot.JobsCancelledByOthers())
	if snapshot.AnyJobEnded() {
		// Its agents may have recorded their ends since the workers were read.
		err = readWorkers(r, &snapshot)
		if err == nil {
			snapshot.KilledForMemory = killedForMemory(r, snapshot.JobsEndedAbruptly())
			snapshot.WrongArchitecture = logsMatching(r, snapshot.JobsEndedWithoutAgent(), wrongArchitecture)
		}
	}
	return snapshot, err
}

func readWorkers(r *store.Run, snapshot *reconcile.Snapshot) error {
	workers, err := r.ReadWorkers()
	if err == nil {
		snapshot.SetWorkers(workers)
	}
	return err
}

func (c *Controller) newSnapshot(r *store.Run, s *record.State) reconcile.Snapshot {
	return reconcile.Snapshot{
		Run: &r.Run, State: s, Config: r.Settings(c.Config),
		Installation: c.Home.Installation, Host: c.Home.Self.Host, JobLog: r.LogOf,
	}
}

func (t *tick) deadRequesters(s *record.State) map[int]bool {
	died := map[int]bool{}
	for _, job := range s.Jobs {
		died[job.N] = !job.HasID() && t.Home.Gone(job.By)
	}
	return died
}

// listJobs gets a listing from each backend on which the run has jobs.
func (t *tick) listJobs(ctx context.Context, r *store.Run, snapshot reconcile.Snapshot) map[string]*listing.Index {
	listings := map[string]*listing.Index{}
	for i := range kind.All {
		k := &kind.All[i]
		query := queryFor(r, snapshot.State, k.Name)
		// A request that is still under way is not worth a query yet.
		worthAsking := slices.ContainsFunc(query.Jobs, func(job *record.Job) bool { return job.Step() != record.JobRequested })
		if worthAsking && !t.usesOtherMarket(r, k) {
			listings[k.Name] = t.listing(ctx, t.serviceFor(r, k), query, snapshot.Awaited(k.Name))
		}
	}
	return listings
}

func queryFor(r *store.Run, s *record.State, name string) backend.Query {
	query := backend.Query{Run: r}
	for _, job := range s.Jobs {
		if job.Backend != name {
			continue
		}
		query.Jobs = append(query.Jobs, job)
		if scope := listing.Scope(job.ID); !slices.Contains(query.Scopes, scope) {
			query.Scopes = append(query.Scopes, scope)
		}
	}
	return query
}

// recall asks accounting about jobs that have left the queue, and returns its answers by job number.
func (t *tick) recall(ctx context.Context, r *store.Run, snapshot reconcile.Snapshot) (recalled map[int]listing.Seen, silent bool) {
	jobs := snapshot.JobsToRecall()
	// After a failure it is asked again only with a new listing, which keeps to the poll interval.
	worthAsking := slices.ContainsFunc(jobs, func(job *record.Job) bool {
		return job.Missing.IsZero() || t.renewed[job.Backend] || snapshot.LastChanceToRecall(job)
	})
	if !worthAsking {
		return nil, len(jobs) > 0
	}
	var ids []string
	for _, job := range jobs {
		if id := array.WholeID(job.ID); !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	answers, err := t.Cluster.Recall(ctx, ids)
	if err != nil {
		t.Log.WithError(err).Debug("accounting does not answer")
		return nil, true
	}
	return snapshot.MatchRecalled(jobs, answers), false
}

// failedNodes asks whether a failed launch explains the cancel of any of the jobs. Without an answer
// the cancel stands as the user's, since that must never be undone.
func (t *tick) failedNodes(ctx context.Context, cancelled []*record.Job) map[int][]string {
	failed := map[int][]string{}
	for _, job := range cancelled {
		if t.Cluster != nil {
			failed[job.N], _ = t.Cluster.FailedNodes(ctx, job.ID)
		}
		if len(failed[job.N]) == 0 {
			break // the run is aborted, whatever became of its other jobs
		}
	}
	return failed
}
