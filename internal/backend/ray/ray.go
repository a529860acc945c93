// Package ray runs each worker as a job of a Ray cluster whose nodes see the state folder.
package ray

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/ray/jobsapi"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// Backend is one cluster. A job's id is its name, which Ray takes only once.
//
// Ray cannot hold a job back. Instead its agent works only while the run's state has the job, so
// one that was given up for lost never runs the command.
type Backend struct {
	Home   *store.Home
	Client jobsapi.Client
}

// Connect returns the cluster that a run was submitted to, or why this host must leave that alone.
func Connect(r *store.Run, token string) (Backend, error) {
	address := r.Config.Ray.Address
	if jobsapi.OnLoopback(address) && r.Host != r.Home.Self.Host {
		return Backend{}, fmt.Errorf("its Ray cluster is at %s as seen from %s, so only ticks on that host can drive it", address, r.Host)
	}
	return Backend{Home: r.Home, Client: jobsapi.Client{Address: address, Token: token}}, nil
}

// Address implements backend.Addressed.
func (b Backend) Address() string {
	if jobsapi.OnLoopback(b.Client.Address) {
		return b.Client.Address + " on " + b.Home.Self.Host
	}
	return b.Client.Address
}

// Submit implements backend.Backend.
func (b Backend) Submit(ctx context.Context, r *store.Run, job *record.Job) (string, error) {
	request, err := Render(r, job)
	if err != nil {
		return "", backend.Classify(err, backend.ErrRefused)
	}
	if err := store.MkdirAll(b.Home.FS, r.JobPath(job.N)); err != nil {
		return "", backend.Classify(err, backend.ErrLater)
	}
	if err := b.Client.Submit(ctx, request); err != nil {
		return "", classify(err)
	}
	return request.ID, nil
}

// classify picks out the failures after which there is surely no job. An error of the server is not
// one: Ray answers "no available agent" also when its agent was only slow to say yes.
func classify(err error) error {
	status, answered := errors.AsType[*jobsapi.StatusError](err)
	switch {
	case errors.Is(err, jobsapi.ErrNotSent):
		return backend.Classify(err, backend.ErrLater)
	case !answered || status.Code >= http.StatusInternalServerError:
		return err
	case status.Code == http.StatusBadRequest:
		return backend.Classify(err, backend.ErrRefused)
	}
	return backend.Classify(err, backend.ErrLater) // a token or a proxy, either of which can be mended
}

// Start implements backend.Backend.
func (Backend) Start(context.Context, *store.Run, *record.Job) error { return nil }

// Cancel implements backend.Backend.
func (b Backend) Cancel(ctx context.Context, _ *store.Run, job *record.Job) error {
	if err := b.Client.Stop(ctx, job.ID); err != nil {
		return err
	}
	return b.stopNotes().add(job.ID)
}

// List implements backend.Backend.
func (b Backend) List(ctx context.Context, _ backend.Query) ([]listing.Seen, error) {
	// The notes are read first, so that each is older than the listing that may retire it.
	stopped, err := b.stopNotes().list()
	if err != nil {
		return nil, err
	}
	jobs, err := b.Client.Jobs(ctx)
	if err != nil {
		return nil, err
	}
	jobs = b.ofInterest(jobs)
	pending := map[string]bool{}
	for _, job := range jobs {
		if job.Status == jobsapi.Pending {
			pending[job.ID] = true
		}
	}
	var nodes []jobsapi.Node
	if len(pending) > 0 {
		nodes, _ = b.Client.Nodes(ctx) // they only add to the reason for a wait
	}
	var seen []listing.Seen
	for _, job := range jobs {
		seen = append(seen, readJob(job, stopped[job.ID], nodes))
	}
	for id := range stopped {
		if !pending[id] {
			b.stopNotes().remove(id)
		}
	}
	return seen, nil
}

// ofInterest keeps this home's jobs, but for those that ended long ago in a run that is over. Ray
// never forgets a job, so the shared listing would otherwise grow without end.
func (b Backend) ofInterest(jobs []jobsapi.Job) []jobsapi.Job {
	const longAgo = time.Hour // far longer than the index of runs can be stale
	active, indexErr := b.Home.Active()
	return slices.DeleteFunc(jobs, func(job jobsapi.Job) bool {
		run, _, ours := b.Home.ParseJobName(job.ID)
		runIsOver := indexErr == nil && len(active[run]) == 0
		endedLongAgo := job.EndMillis > 0 && b.Home.Now().Sub(time.UnixMilli(job.EndMillis)) > longAgo
		return !ours || runIsOver && endedLongAgo
	})
}
