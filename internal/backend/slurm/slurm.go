// Package slurm is the backend of a Slurm cluster.
package slurm

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/slurm"
	"github.com/fedsub/fedsub/templates"
)

// Backend runs jobs on the cluster. A job is submitted on hold and released once its id is
// recorded, so one whose id was lost never runs. See hold.go for sites that do not allow that.
type Backend struct {
	Home   *store.Home
	Client slurm.Client
}

// Submit implements backend.Backend.
func (s Backend) Submit(ctx context.Context, r *store.Run, job *record.Job) (string, error) {
	request, err := Render(r, job)
	if err != nil {
		return "", backend.Classify(err, backend.ErrRefused)
	}
	if err := writeFiles(r.JobPath(job.N), request.Files); err != nil {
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
	with := slurm.Submission{Options: request.Options}
	g := r.Spec.Group(job.Group())
	if g.Script != nil {
		with.Folder, with.Variables = g.Workdir, g.Script.Variables
		if _, err := os.Stat(g.Workdir); errors.Is(err, os.ErrNotExist) {
			return "", backend.Classify(fmt.Errorf("the folder that its script is submitted from has gone: %w", err), backend.ErrRefused)
		}
	}
	id, err := client.SubmitWith(ctx, r.JobPath(job.N, request.Files[0].Name), with)
	ownArray := job.Array != 0 && g.Script == nil
	switch {
	case ownArray && (errors.Is(err, slurm.ErrLimit) || errors.Is(err, slurm.ErrRejected) && arrayTooLarge.MatchString(err.Error())):
		err = backend.Classify(err, backend.ErrTooMany)
	case errors.Is(err, slurm.ErrLimit), errors.Is(err, slurm.ErrUnreachable):
		err = backend.Classify(err, backend.ErrLater)
	case errors.Is(err, slurm.ErrRejected):
		err = backend.Classify(s.advise(ctx, err), backend.ErrRefused)
	}
	return string(id), err
}

// arrayTooLarge matches the refusal of an array beyond the site's MaxArraySize or max_array_tasks.
var arrayTooLarge = regexp.MustCompile(`(?i)invalid job array specification`)

func writeFiles(dir string, files templates.Files) error {
	for _, file := range files {
		path := filepath.Join(dir, file.Name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			return err
		}
		mode := os.FileMode(0o600)
		if file.Name == ScriptCopy {
			mode = 0o700
		}
		if err := os.WriteFile(path, file.Content, mode); err != nil {
			return err
		}
	}
	return nil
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
	return s.nameEndlessWaits(ctx, jobs, s.ours(jobs)), err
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
	var seen []listing.Seen
	for _, job := range jobs {
		seen = append(seen, readJob(job))
	}
	return seen, err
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
		if name, ours := nameOf(s.Home, job); ours {
			job.Name = name
			seen = append(seen, readJob(job))
		}
	}
	return seen
}
