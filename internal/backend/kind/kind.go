// Package kind says what each backend can do. Decisions ask these questions, and never a backend's
// name, so a new backend is a row in this table and a folder beside this one.
package kind

import (
	"cmp"
	"time"

	"github.com/fedsub/fedsub/internal/spec"
)

// Kind describes one backend.
type Kind struct {
	// Name is the backend's name in specs and records.
	Name string
	// Service is what messages call it when it cannot be reached.
	Service string
	// JobNoun is what messages call one of its jobs. With ShowsJobID the backend's id follows that,
	// and otherwise fedsub's own number.
	JobNoun    string
	ShowsJobID bool
	// ShortJobID means that the id fits in a table, and that the backend's own tools take it.
	ShortJobID bool

	Placement Placement
	// RunFormat is the first run format whose builds know this backend. Zero stands for format 1.
	RunFormat int

	// Remote means that its machines cannot see the shared filesystem, so a ferry serves each job.
	Remote bool
	// Billed means that a job costs money for as long as it exists, and has a lease in the ledger.
	Billed bool
	// NamedHosts means that its machines are the user's own. Each has a name that `pin` can use, may
	// turn a job down because it is busy, and is cleaned up by the job's ferry and not by Cancel.
	NamedHosts bool
	// BoundToHost means that jobs run on the host that submitted the run, and only ticks there can start them.
	BoundToHost bool
	// RunChoosesAddress means that each run records where its service is, so that one home may use
	// several. Each has a listing of its own.
	RunChoosesAddress bool

	// AbsenceMeansEnded means that a good listing shows every live job. Where that is not so, one
	// listing without a job proves nothing.
	AbsenceMeansEnded bool
	// ForgetsEndedJobs means that an ended job soon leaves the listing, and with it the reason for
	// its end. A job that is simply gone may then have been cancelled by the user.
	ForgetsEndedJobs bool
	// SubmitsOnHold means that a job does not start until it is released.
	SubmitsOnHold bool
	// Successors means that a job can be queued to start when another ends.
	Successors bool
	// Arrays means that like jobs can be requested together, and be throttled together.
	Arrays bool
	// Suspends means that it may stop a job's processes for a while, which does not count toward its time limit.
	Suspends bool
	// BlocksWhenDown means that calls hang until they time out while the service is down.
	BlocksWhenDown bool

	// pollInterval is nil for a backend that costs nothing to ask.
	pollInterval func(spec.Config) spec.Duration
}

// Placement is the way in which workers are put into a backend's jobs.
type Placement int

// The placements.
const (
	// ByBackend gives each worker a job at once, and leaves the queueing to the backend.
	ByBackend Placement = iota
	// OnNodes packs workers into jobs that fit a cluster's nodes and the site's limits.
	OnNodes
	// OnLocalGPUs shares out this machine's GPUs.
	OnLocalGPUs
	// OnHostSlots shares out the slots of the user's own machines.
	OnHostSlots
	// OnOffers chooses among the machines that are for rent.
	OnOffers
)

// All lists the backends, in the order in which a tick asks them.
var All = []Kind{
	{
		Name: spec.Slurm, Service: "Slurm", JobNoun: "Slurm job", ShowsJobID: true, ShortJobID: true, Placement: OnNodes,
		AbsenceMeansEnded: true, ForgetsEndedJobs: true, SubmitsOnHold: true, Successors: true, Arrays: true, Suspends: true, BlocksWhenDown: true,
		pollInterval: func(c spec.Config) spec.Duration { return c.Slurm.PollInterval },
	},
	{
		// vast.ai has been seen to leave a live instance out of a listing.
		Name: spec.Vast, Service: "vast.ai", JobNoun: "rental", ShowsJobID: true, ShortJobID: true, Placement: OnOffers,
		Remote: true, Billed: true,
		pollInterval: func(c spec.Config) spec.Duration { return c.Vast.PollInterval },
	},
	{Name: spec.Local, JobNoun: "local job", Placement: OnLocalGPUs, BoundToHost: true, AbsenceMeansEnded: true},
	{Name: spec.SSH, Placement: OnHostSlots, Remote: true, NamedHosts: true, AbsenceMeansEnded: true},
	{
		Name: spec.Ray, Service: "Ray", JobNoun: "Ray job", ShowsJobID: true, Placement: ByBackend, RunFormat: 2,
		RunChoosesAddress: true, AbsenceMeansEnded: true, BlocksWhenDown: true,
		// The agent of a run on another backend may have only that run's configuration, which has nothing on Ray.
		pollInterval: func(c spec.Config) spec.Duration {
			return cmp.Or(c.Ray.PollInterval, spec.DefaultConfig().Ray.PollInterval)
		},
	},
}

// Of returns the backend with that name. For any other name it can do nothing.
func Of(name string) *Kind {
	return first(func(k *Kind) bool { return k.Name == name })
}

// Rentals returns the backend that machines are rented from.
func Rentals() *Kind {
	return first(func(k *Kind) bool { return k.Billed })
}

// Hosts returns the backend of the user's own machines.
func Hosts() *Kind {
	return first(func(k *Kind) bool { return k.NamedHosts })
}

var unknown Kind

func first(matches func(*Kind) bool) *Kind {
	for i := range All {
		if matches(&All[i]) {
			return &All[i]
		}
	}
	return &unknown
}

// HasQueue reports whether a job that the backend has taken may still wait there for capacity.
func (k *Kind) HasQueue() bool {
	return k != &unknown && (k.Placement == OnNodes || k.Placement == ByBackend)
}

// ChoosesNodes reports whether a job can be kept off particular nodes.
func (k *Kind) ChoosesNodes() bool { return k.Placement == OnNodes }

// SharesListing reports whether queries are rationed. Then one listing serves all of a user's
// runs and processes, and is renewed once in each poll interval.
func (k *Kind) SharesListing() bool { return k.pollInterval != nil }

// PollInterval is the time between two regular queries. It is zero unless the listing is shared.
func (k *Kind) PollInterval(c spec.Config) time.Duration {
	if k.pollInterval == nil {
		return 0
	}
	return k.pollInterval(c).D()
}
