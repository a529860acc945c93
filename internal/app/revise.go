package app

import (
	"context"
	"fmt"

	"github.com/fedsub/fedsub/internal/store"
)

// ResumeWith resumes a run with assignments of --set laid over its spec, and returns the run as it
// is then. rounds and budget are as for Resume.
func (a *App) ResumeWith(ctx context.Context, r *store.Run, assignments []string, rounds int, budget float64) (*store.Run, error) {
	resumeUnchanged := func() error { return a.Resume(r, rounds, budget) }
	if len(assignments) == 0 {
		return r, resumeWithSecrets(r, r, resumeUnchanged)
	}
	next, err := a.Revise(r, assignments)
	if err != nil {
		return nil, err
	}
	if next == nil {
		a.Log.Warn("--set changes nothing in the run's spec")
		return r, resumeWithSecrets(r, r, resumeUnchanged)
	}
	next.Spec.ChooseSlots(a.Config.Slurm.MaxJobs)
	a.raiseCPUsForMemory(ctx, []*store.Run{next})
	if err := a.Vet(ctx, next); err != nil {
		return nil, Refusal{err}
	}
	// The build that submitted the run may know nothing of revisions, so this one becomes its agent.
	next.Build, err = a.Install()
	if err != nil {
		return nil, fmt.Errorf("copy fedsub into %s: %w", a.Home.Dir, err)
	}
	return next, resumeWithSecrets(r, next, func() error { return a.ResumeRevised(r, next, rounds, budget) })
}

// RevisionOfJob returns the revision that a run's nth job goes by. A host that is slow to see files
// may have opened an earlier one. If the state cannot be read, the result is r.
func RevisionOfJob(ctx context.Context, r *store.Run, n int) *store.Run {
	_ = Patiently(ctx, func() (err error) {
		r, err = r.AtJob(n)
		if err != nil && r.Missing() {
			return nil // the caller does the waiting for a run that may have been deleted
		}
		return err
	})
	return r
}
