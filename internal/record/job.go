package record

import (
	"fmt"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/sys/identity"
)

// Job is one request to a backend: a Slurm job, a local process, a slot on a host, or a rental.
// It is recorded before the request is made, and forgotten once it is known to be gone.
type Job struct {
	N       int    `json:"n"`
	Backend string `json:"backend"`
	Parts   []Part `json:"parts"`
	// After is the job that this one succeeds. It may not work until that one is settled.
	After   int    `json:"after,omitempty"`
	AfterID string `json:"after_id,omitempty"`
	// Immediate means that the run is under way, so that `begin` no longer applies.
	Immediate bool `json:"immediate,omitempty"`

	Created time.Time        `json:"created"`
	By      identity.Process `json:"by"` // the process that makes the request
	// Unclear is when the request was known to be over without an answer.
	Unclear  time.Time `json:"unclear,omitzero"`
	ID       string    `json:"id,omitempty"`
	Recorded time.Time `json:"recorded,omitzero"` // when ID was
	Released bool      `json:"released,omitempty"`
	// Wait says why it has not started, and Forecast why the allocator expected it to queue.
	Wait     string `json:"wait,omitempty"`
	Forecast string `json:"forecast,omitempty"`

	Running time.Time     `json:"running,omitzero"` // when the backend first said so
	Started time.Time     `json:"started,omitzero"` // when its first agent did
	Time    spec.Duration `json:"time,omitempty"`   // its limit, as the backend tells it
	// Missing is when a listing first lacked it.
	Missing time.Time `json:"missing,omitzero"`

	// Spent means that all its workers have left it.
	Spent bool `json:"spent,omitempty"`

	// Drain asks its worker to leave after the present task. Stop, with a reason, asks it to
	// leave now, and tells an end that fedsub brought about from a user's scancel.
	Drain     bool      `json:"drain,omitempty"`
	Stop      string    `json:"stop,omitempty"`
	Stopped   time.Time `json:"stopped,omitzero"`
	Cancelled time.Time `json:"cancelled,omitzero"` // when the backend last accepted a cancel

	// Pinned means that fedsub chose its nodes, and Fits that they were free.
	Pinned bool `json:"pinned,omitempty"`
	Fits   bool `json:"fits,omitempty"`
	// Peers are a gang's hosts in the order of its workers, and Port is its first member's.
	Peers []string `json:"peers,omitempty"`
	Port  int      `json:"port,omitempty"`

	Remote *Remote `json:"remote,omitempty"`

	// Array is the number of the first job of those that were requested together with this one, as one
	// array. Element is this one's index there.
	Array   int `json:"array,omitempty" format:"2"`
	Element int `json:"element,omitempty" format:"2"`
	// Slot means that it runs only ranks that have never started: those in Parts if it can, and then others.
	Slot bool `json:"slot,omitempty" format:"2"`
	// Left has the ranks in Parts whose agents have left a job that is not packed.
	Left []int `json:"left,omitempty" format:"2"`
	// Repeats counts the like jobs that follow this one. It is set only on the disk: see State.Folded.
	Repeats int `json:"repeats,omitempty" format:"2"`
	// Members are set only in the request for an array: see Request.
	Members []*Job `json:"-"`
}

// Part is the workers of one group in a job or a want.
type Part struct {
	Group string `json:"group"`
	Ranks []int  `json:"ranks"` // ascending
	// Nodes is the planned node of each task, and Exclude the nodes that it must not use.
	Nodes   []string `json:"nodes,omitempty"`
	Exclude string   `json:"exclude,omitempty"`
	// GPUs are the local cards of all its tasks, in order.
	GPUs []string `json:"gpus,omitempty"`
	// MemoryMiB, unless zero, is each worker's memory in place of the spec's.
	MemoryMiB int `json:"memory_mib,omitempty" format:"2"`
}

// Remote is what a job on a host or a rental has besides.
type Remote struct {
	Host   string `json:"host,omitempty"`
	Slot   int    `json:"slot,omitempty"`
	Joined bool   `json:"joined,omitempty"`
	// Cards are the positions of the host's GPUs that the job may use.
	Cards []int   `json:"cards,omitempty"`
	Share float64 `json:"share,omitempty"` // of each card

	Offer   int64   `json:"offer,omitempty"`
	Machine int64   `json:"machine,omitempty"`
	Model   string  `json:"model,omitempty"` // the GPUs, in words
	Rate    float64 `json:"rate,omitempty"`  // dollars an hour, with the disk
	Bid     float64 `json:"bid,omitempty"`
	// DownCost and UpCost are dollars for a gigabyte to and from the machine.
	DownCost  float64    `json:"down_cost,omitempty"`
	UpCost    float64    `json:"up_cost,omitempty"`
	Lease     time.Time  `json:"lease,omitzero"` // when it destroys itself
	Endpoints []Endpoint `json:"endpoints,omitempty"`
	// Faulty means that the machine is to blame for the job's end, and is not to be rented again.
	Faulty bool `json:"faulty,omitempty"`
	// Doubt, if set, makes a faulty machine only a Suspect.
	Doubt Doubt `json:"doubt,omitempty" format:"2"`

	// Ferry is the process that serves the machine, and Beat the last time that it said so.
	Ferry identity.Process `json:"ferry,omitzero"`
	Beat  time.Time        `json:"beat,omitzero"`
	// Doing is what the ferry is at, such as "syncing" or "uploading 120 MB of 1.1 GB".
	Doing string `json:"doing,omitempty"`
	// Idle is since when its worker has had nothing that it could do.
	Idle time.Time `json:"idle,omitzero"`
	// Over means that the ferry has nothing more to do there.
	Over bool `json:"over,omitempty"`
}

// Endpoint is an address of a rental's SSH server.
type Endpoint struct {
	Host string `json:"host"`
	Port int    `json:"port"`
}

// Workers lists a job's workers in order.
func (j *Job) Workers() []WorkerID {
	var ids []WorkerID
	for _, part := range j.Parts {
		for _, rank := range part.Ranks {
			ids = append(ids, WorkerID{part.Group, rank})
		}
	}
	return ids
}

// Term is the lease to give a rental, which counts it from its first start and so cannot bill
// for its GPUs any longer. It is a little short of what is reserved, as the destroy takes time.
func (j *Job) Term(c spec.Config) time.Duration {
	return j.Remote.Lease.Sub(j.Created) - min(c.Lease()/10, time.Minute)
}

// Kind is what the job's backend can do.
func (j *Job) Kind() *kind.Kind { return kind.Of(j.Backend) }

// Group is the group of its first part. Only a gang's job has more than one.
func (j *Job) Group() string { return j.Parts[0].Group }

// FirstWorker is its first worker, which for a remote job is its only one.
func (j *Job) FirstWorker() WorkerID { return WorkerID{j.Parts[0].Group, j.Parts[0].Ranks[0]} }

// Holds reports whether a worker is one of the job's.
func (j *Job) Holds(id WorkerID) bool { return holds(j.Parts, id) }

// JobName is the unique name of a run's nth job: its name in a queue, or its label as a rental.
func JobName(installation, run string, n int) string {
	return fmt.Sprintf("%s.%d.fedsub-%s", run, n, installation)
}

func (j *Job) String() string {
	can := j.Kind()
	switch {
	case can.NamedHosts && j.Remote != nil:
		return "the job on " + j.Remote.Host
	case j.ID == "":
		return fmt.Sprintf("%s request %d", j.Backend, j.N)
	case can.ShowsJobID:
		return can.JobNoun + " " + j.ID
	}
	return fmt.Sprintf("%s %d", can.JobNoun, j.N)
}

// DescribeWorkers names the job's workers, as in "train.0-3 and master.0".
func (j *Job) DescribeWorkers() string {
	var names []string
	for _, part := range j.Parts {
		first, last := part.Ranks[0], part.Ranks[len(part.Ranks)-1]
		switch {
		case first == last:
			names = append(names, fmt.Sprintf("%s.%d", part.Group, first))
		case last-first+1 == len(part.Ranks):
			names = append(names, fmt.Sprintf("%s.%d-%d", part.Group, first, last))
		default:
			names = append(names, fmt.Sprintf("%d workers of %s", len(part.Ranks), part.Group))
		}
	}
	return strings.Join(names, " and ")
}
