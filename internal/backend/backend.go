// Package backend is the interface to the places where jobs run. Each has a folder beside this one,
// and a row in package kind that says what it can do. Package backendtest holds each of them, and
// every stand-in, to the contract written here.
package backend

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/backend/rental/offer"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/slurm"
)

// Backend starts, lists and ends jobs. It keeps no state of its own.
type Backend interface {
	// Submit requests a job under the name that Home.JobName gives it, and returns its id. It is
	// not safe to repeat. An error that is none of those below means that the job may exist; an
	// id may come with it. A backend with arrays may be given a job with Members, and then returns
	// the id of the whole array.
	Submit(ctx context.Context, r *store.Run, job *record.Job) (id string, err error)
	// Start lets a job whose id has been recorded do its work, and the rest of its array too. It is safe to repeat.
	Start(ctx context.Context, r *store.Run, job *record.Job) error
	// Cancel ends a job, without waiting for that. It is safe to repeat, also once the job is gone.
	Cancel(ctx context.Context, r *store.Run, job *record.Job) error
	// List tells what has become of jobs. A failed query is an error, never a short list.
	List(ctx context.Context, q Query) ([]listing.Seen, error)
}

// Query says which jobs to list. A backend that shares its listing lists all of the home's jobs at
// once, and uses only Scopes. The others cost nothing to ask, and use the rest.
type Query struct {
	// Scopes are the clusters to ask. The local one is "".
	Scopes []string
	Run    *store.Run
	Jobs   []*record.Job
}

// ListFromRecords lists the submitted jobs for a backend that has no scheduler to ask. Each is
// running, unless end says that it has ended, and how.
func (q Query) ListFromRecords(end func(*record.Job) (detail string, ended bool)) []listing.Seen {
	var seen []listing.Seen
	for _, job := range q.Jobs {
		if job.ID == "" {
			continue
		}
		s := listing.Seen{ID: job.ID, Name: q.Run.Home.JobName(q.Run.ID, job.N), Stage: listing.Running}
		if detail, ended := end(job); ended {
			s.Stage, s.Detail = listing.Ended, detail
		}
		seen = append(seen, s)
	}
	return seen
}

// After these errors of Submit there is surely no job.
var (
	// ErrLater means that the same request may be taken later.
	ErrLater = errors.New("try again later")
	// ErrTooMany is ErrLater for an array of which a part might be taken now.
	ErrTooMany = fmt.Errorf("too many jobs at once: %w", ErrLater)
	// ErrUnauthorized is ErrLater for a key that may not make the request.
	ErrUnauthorized = fmt.Errorf("not authorized: %w", ErrLater)
	// ErrTaken means that the offer has gone, and that another may do.
	ErrTaken = errors.New("the offer is gone")
	// ErrRefused means that waiting will not help.
	ErrRefused = errors.New("refused")
)

// ErrStaysHeld is an error of Start. The job will never start, but one that is submitted from now on will.
var ErrStaysHeld = errors.New("the job stays on hold")

// Classify makes err match one of the errors above, without changing its words.
func Classify(err, class error) error { return classed{err, class} }

type classed struct {
	error
	class error
}

func (c classed) Unwrap() []error { return []error{c.error, c.class} }

// Addressed is a Backend at an address that a run has chosen.
type Addressed interface {
	Backend
	// Address is the same for two values only if they lead to the same jobs, on whichever hosts they are used.
	Address() string
}

// Cluster is what Slurm has beyond a Backend.
type Cluster interface {
	// Inventory lists nodes and partitions. Both are empty where the site hides them.
	Inventory(ctx context.Context) ([]slurm.Node, []slurm.Partition, error)
	// FailedNodes lists the nodes of an ended job that were taken out of service because a job could not
	// be launched there. The cluster reports such a job as cancelled.
	FailedNodes(ctx context.Context, id string) ([]string, error)
	// Recall asks the accounting database about jobs that have left the queue. It may know none, or know
	// other jobs that had those ids,
	// and a site that has no such database is no error.
	Recall(ctx context.Context, ids []string) ([]listing.Seen, error)
}

// Market is what a backend of rentals has beyond a Backend.
type Market interface {
	// Search lists the offers that meet the query, the cheapest for its usage first.
	Search(ctx context.Context, q offer.Query) ([]offer.Offer, error)
}

// Biller is a provider of rentals that says what it has charged.
type Biller interface {
	// Bills has, by the ids of their jobs, those of the rentals that existed between two times. They may lag behind.
	Bills(ctx context.Context, from, to time.Time) (map[string]money.Bill, error)
}

// AgentArgv is the command that starts a job's agents.
func AgentArgv(r *store.Run, job *record.Job) []string {
	program := r.Agent()
	if job.Kind().Placement == kind.OnNodes {
		program = r.AgentForNodes()
	}
	return []string{program, "agent", r.Home.Dir, r.ID, strconv.Itoa(job.N)}
}
