package slurm

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/array"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/slurm"
)

// A site's submit filter may refuse every change to a job, its release included. Once that has been seen,
// the home's jobs are submitted free to start. Each rank still runs once: an agent does no work until
// its job's id is on record, leaves if the job is off the record, and must then win the rank's claim.

// noHoldMark is a file that says that the site has refused a release. Without it, the next job finds out again.
func (s Backend) noHoldMark() string { return s.Home.Path("cache", "no-hold.mark") }

// unheldMark is a file that says that a job was submitted free to start.
func unheldMark(r *store.Run, job *record.Job) string {
	return r.JobPath(job.RequestNumber(), "unheld")
}

// skipsHold reports whether to submit a job free to start, and if so marks the job.
func (s Backend) skipsHold(r *store.Run, job *record.Job) bool {
	if !s.isMarked(s.noHoldMark()) {
		return false
	}
	_ = s.mark(unheldMark(r, job)) // without it, Start asks Slurm
	return true
}

// Start implements backend.Backend.
func (s Backend) Start(ctx context.Context, r *store.Run, job *record.Job) error {
	if s.isMarked(unheldMark(r, job)) || staysOnHold(r.Spec.Group(job.Group())) {
		return nil
	}
	id := slurm.JobID(array.WholeID(job.ID))
	refusal := s.Client.Release(ctx, id)
	if !errors.Is(refusal, slurm.ErrReleaseRefused) {
		return refusal
	}
	jobs, err := s.Client.Queue(ctx, id.Cluster())
	if err != nil {
		return errors.Join(refusal, err)
	}
	// An administrator's hold is theirs to lift, and a new job must not get round it.
	hasOwnHold := func(queued slurm.Job) bool {
		return listing.SameRequest(string(queued.ID), job.ID) && queued.State == slurm.Pending && queued.Reason == "JobHeldUser"
	}
	if !slices.ContainsFunc(jobs, hasOwnHold) {
		return nil
	}
	if err := s.mark(s.noHoldMark()); err != nil {
		return errors.Join(refusal, err)
	}
	return backend.Classify(refusal, backend.ErrStaysHeld)
}

func (s Backend) isMarked(path string) bool {
	_, err := s.Home.FS.ReadFile(path)
	return err == nil
}

func (s Backend) mark(path string) error {
	if err := s.Home.FS.Create(path, nil, 0o600); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}
