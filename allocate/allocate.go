// Package allocate decides which Slurm jobs to submit for the work that is pending. It is pure: the
// same snapshot and time give the same plan, and every task that has to wait gets a reason.
//
// A task is one process on one node. A job is a number of tasks that start together.
package allocate

import (
	"time"

	"github.com/fedsub/fedsub/slurm"
)

// Snapshot is all that a decision rests on.
type Snapshot struct {
	// Nodes and Partitions are empty where the site hides them. Jobs are then left to Slurm.
	Nodes      []slurm.Node
	Partitions []slurm.Partition
	// Policy has the site's limits. Decide and Refuse leave it to their caller, who can set a Request's Max by it.
	Policy slurm.Policy
	// Claims are the jobs that were submitted but that Nodes does not show yet, oldest first.
	Claims []Claim
	Limits Limits
	// Used is what counts against Limits so far: every live job, queued ones included.
	Used     Used
	Requests []Request
}

// Limits bound one user's live jobs. Zero means no limit.
type Limits struct{ MaxJobs, MaxGPUs int }

// Used is how much of Limits is taken.
type Used struct{ Jobs, GPUs int }

// Shape is what one task needs, and where it may run.
type Shape struct {
	// CPUs of 0 means 1. MemoryMiB of 0 means the site's default.
	CPUs      int    `json:"cpus,omitempty"`
	MemoryMiB int    `json:"memory_mib,omitempty"`
	GPUs      int    `json:"gpus,omitempty"`
	GPUType   string `json:"gpu_type,omitempty"`
	// Partition is one name, several with commas, or "" for the default.
	Partition string `json:"partition,omitempty"`
	// Constraint is features joined by &, | and parentheses. Any other syntax is left to Slurm.
	Constraint string `json:"constraint,omitempty"`
	// Nodelist and Exclude are host lists: only among these, and never on those.
	Nodelist string `json:"nodelist,omitempty"`
	Exclude  string `json:"exclude,omitempty"`
	// Time is the job's limit, or 0 for the site's default.
	Time time.Duration `json:"time,omitempty"`
}

// Claim is one part of a job that has been submitted and has not started.
type Claim struct {
	// Request is optional. It keeps a request from being given ever more queued jobs.
	Request string `json:"request,omitempty"`
	Shape   Shape  `json:"shape"`
	Tasks   int    `json:"tasks"`
	// Nodes is the planned host of each task. Without it, the claim takes room wherever all of
	// it fits, since it is ahead of any new job in Slurm's queue.
	Nodes []string `json:"nodes,omitempty"`
}

// Placement says who chooses the nodes.
type Placement string

// The placements. The empty one is Auto.
const (
	Auto   Placement = "auto"   // Slurm chooses
	Pack   Placement = "pack"   // fill the fullest nodes first
	Spread Placement = "spread" // one task to each node in turn, the emptiest first
)

func (p Placement) pins() bool { return p == Pack || p == Spread }

// Part is a number of like tasks.
type Part struct {
	Shape Shape
	Tasks int
}

// Request is work that has no job yet.
type Request struct {
	ID string
	// Requests are served by higher Priority, then by earlier Since.
	Priority int
	Since    time.Time
	// Several Parts are a gang, and go in one job.
	Parts []Part
	// Min is the fewest tasks with which a job is of use if it starts alone: 1 for batch work,
	// the missing quorum for a federated group, all of them for a gang. No job is smaller, unless Max is.
	Min int
	// Max is the most tasks that one job may have, or 0 for any number. It must be 0 for a gang.
	Max       int
	Placement Placement
}

// Plan accounts for every task of every request, in a Job or in a Wait.
type Plan struct {
	// Jobs are in the order in which to submit them.
	Jobs  []Job
	Waits []Wait
}

// Job is a job to submit. Its slices have one entry for each part of the request.
type Job struct {
	Request string
	Tasks   []int
	// Nodes is the host of each task, with equal hosts adjacent. It is a forecast unless Pinned,
	// and nil if the job neither Fits nor is Pinned.
	Nodes [][]string
	// Pinned jobs must be submitted for exactly Nodes. Besides Pack and Spread jobs that fit,
	// two kinds are pinned because Slurm might never place them: a gang whose parts compete for
	// the same few nodes, and a job with a Nodelist on a site that hides its nodes.
	Pinned bool
	// Exclude is the host list to give Slurm: the shape's own, and every node outside its
	// Nodelist. Slurm's --nodelist would mean "all of these".
	Exclude []string
	// Fits is whether there is room now. If not, Reason says why the job will queue.
	Fits   bool
	Reason string
}

// Wait is tasks that stay in fedsub's own queue until a later decision.
type Wait struct {
	Request string
	Tasks   int
	Reason  string
}

func (s *Shape) cpus() int { return max(1, s.CPUs) }

func (s *Shape) valid() bool { return s.CPUs >= 0 && s.MemoryMiB >= 0 && s.GPUs >= 0 }

func (r *Request) tasks() (n int) {
	for i := range r.Parts {
		n += r.Parts[i].Tasks
	}
	return n
}

// capped lowers a number of tasks to what one job may have.
func (r *Request) capped(tasks int) int {
	if r.Max > 0 {
		return min(tasks, r.Max)
	}
	return tasks
}

// smallest returns the parts of the smallest job that the request allows.
func (r *Request) smallest() []Part {
	if len(r.Parts) != 1 || r.Parts[0].Tasks <= max(1, r.Min) {
		return r.Parts
	}
	return []Part{{r.Parts[0].Shape, max(1, r.Min)}}
}

func gpusOf(parts []Part) (n int) {
	for i := range parts {
		n += parts[i].Tasks * parts[i].Shape.GPUs
	}
	return n
}
