// Package slurm is the backend of a Slurm cluster.
package slurm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/slurm"
)

// Backend runs jobs on the cluster. A job is submitted on hold and released once its id is
// recorded, so one whose id was lost never runs. See hold.go for sites that do not allow that.
type Backend struct {
	Home   *store.Home
	Client slurm.Client
}

// Submit implements backend.Backend.
func (s Backend) Submit(ctx context.Context, r *store.Run, job *record.Job) (string, error) {
	files, err := Render(r, job)
	if err != nil {
		return "", backend.Classify(err, backend.ErrRefused)
	}
	err = os.MkdirAll(r.JobPath(job.N), 0o700)
	for _, file := range files {
		if err == nil {
			err = os.WriteFile(r.JobPath(job.N, file.Name), file.Content, 0o600)
		}
	}
	if err != nil {
		return "", backend.Classify(err, backend.ErrLater)
	}
	frozen, err := r.Env()
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return "", backend.Classify(err, backend.ErrLater)
	}
	client := s.Client
	if err == nil {
		client = sending(client, r.ID, frozen)
	}
	client.NoHold = s.skipsHold(r, job)
	id, err := client.Submit(ctx, r.JobPath(job.N, files[0].Name))
	switch {
	case errors.Is(err, slurm.ErrLimit), errors.Is(err, slurm.ErrUnreachable):
		err = backend.Classify(err, backend.ErrLater)
	case errors.Is(err, slurm.ErrRejected):
		err = backend.Classify(s.advise(ctx, err), backend.ErrRefused)
	}
	return string(id), err
}

// advise lists the partitions when sbatch does not know one. That is not checked sooner, since a
// site may hide partitions, or make up their names in a submit plugin.
func (s Backend) advise(ctx context.Context, refusal error) error {
	if !strings.Contains(strings.ToLower(refusal.Error()), "invalid partition") {
		return refusal
	}
	partitions, _ := s.Client.Partitions(ctx)
	var names []string
	for _, p := range partitions {
		names = append(names, p.Name)
	}
	if len(names) == 0 {
		return refusal
	}
	return fmt.Errorf("%w; set slurm.partition to one of %s", refusal, strings.Join(names, ", "))
}

// Cancel implements backend.Backend.
func (s Backend) Cancel(ctx context.Context, _ *store.Run, job *record.Job) error {
	return s.Client.Cancel(ctx, slurm.JobID(job.ID))
}

// List implements backend.Backend.
func (s Backend) List(ctx context.Context, q backend.Query) ([]listing.Seen, error) {
	jobs, err := s.Client.Queue(ctx, q.Scopes...)
	return s.ours(jobs), err
}

// Recall implements backend.Cluster.
func (s Backend) Recall(ctx context.Context, ids []string) ([]listing.Seen, error) {
	var jobIDs []slurm.JobID
	for _, id := range ids {
		jobIDs = append(jobIDs, slurm.JobID(id))
	}
	jobs, err := s.Client.Accounting(ctx, jobIDs...)
	if errors.Is(err, slurm.ErrNoAccounting) {
		return nil, nil
	}
	return s.ours(jobs), err
}

// Inventory implements backend.Cluster.
func (s Backend) Inventory(ctx context.Context) ([]slurm.Node, []slurm.Partition, error) {
	nodes, err := s.Client.Nodes(ctx)
	if err != nil {
		return nil, nil, err
	}
	partitions, err := s.Client.Partitions(ctx)
	return nodes, partitions, err
}

// ours keeps the jobs that this home made. Going by name also sees through a reused id.
func (s Backend) ours(jobs []slurm.Job) []listing.Seen {
	var seen []listing.Seen
	for _, job := range jobs {
		if _, _, ok := s.Home.ParseJobName(job.Name); ok {
			seen = append(seen, readJob(job))
		}
	}
	return seen
}
