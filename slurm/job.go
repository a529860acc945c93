package slurm

import (
	"regexp"
	"slices"
	"strings"
	"time"
)

// JobID is a job's number, followed by ";" and its cluster if sbatch named one.
type JobID string

func newID(number, cluster string) JobID {
	if cluster == "" {
		return JobID(number)
	}
	return JobID(number + ";" + cluster)
}

// Number returns the id without its cluster.
func (id JobID) Number() string {
	number, _, _ := strings.Cut(string(id), ";")
	return number
}

// Cluster returns the job's cluster, or "" for the local one.
func (id JobID) Cluster() string {
	_, cluster, _ := strings.Cut(string(id), ";")
	return cluster
}

// State is a job's state as Slurm spells it. There are more live states than are named here.
type State string

// The common live states, then every final one.
const (
	Pending    State = "PENDING"
	Running    State = "RUNNING"
	Completing State = "COMPLETING"

	Completed   State = "COMPLETED"
	Cancelled   State = "CANCELLED"
	Failed      State = "FAILED"
	Deadline    State = "DEADLINE"
	Timeout     State = "TIMEOUT"
	OutOfMemory State = "OUT_OF_MEMORY"
	Preempted   State = "PREEMPTED"
	BootFail    State = "BOOT_FAIL"
	NodeFail    State = "NODE_FAIL"
)

// endings lists the final states, each a better explanation than those before it: when one
// component of a job loses its node, the others are cancelled or fail as a result.
var endings = []State{Completed, Cancelled, Failed, Deadline, Timeout, OutOfMemory, Preempted, BootFail, NodeFail}

// Ended reports whether the state is final. An unknown state counts as live.
func (s State) Ended() bool { return slices.Contains(endings, s) }

// Job is what Slurm knows of a job. Go by State: a job that timed out or lost its node can have
// exit code 0.
type Job struct {
	ID     JobID  `json:"id"`
	Name   string `json:"name"`
	State  State  `json:"state"`
	Reason string `json:"reason,omitempty"`
	// Command is the path of a batch job's script. Only Queue sets it.
	Command string `json:"command,omitempty"`
	// Nodes is a host list, such as "a[1-2],c1".
	Nodes string `json:"nodes,omitempty"`
	// ExitCode and Signal tell how the batch script ended.
	ExitCode int `json:"exit_code,omitempty"`
	Signal   int `json:"signal,omitempty"`
	// Preempted means that the job was chosen for preemption. It shows before the job has ended,
	// when its state does not yet tell that from a scancel. Only Queue sets it.
	Preempted bool `json:"preempted,omitempty"`
	// KilledStep describes a step that was killed, which can happen inside a completed job.
	// Only Accounting sets it.
	KilledStep string `json:"killed_step,omitempty"`
	// Start and End are zero if unknown. They are Slurm's estimates while they lie ahead, so the
	// End of a running job is its time limit.
	Start time.Time `json:"start,omitzero"`
	End   time.Time `json:"end,omitzero"`
	// QOS, Account and Partition are what the job is under, and TRES what it has or asks for, such as
	// "cpu=4,mem=2G,gres/gpu=1". Only Queue sets them. The TRES of a heterogeneous job lists each component's.
	QOS       string `json:"qos,omitempty"`
	Account   string `json:"account,omitempty"`
	Partition string `json:"partition,omitempty"`
	TRES      string `json:"tres,omitempty"`
}

// Stuck reports whether a pending job cannot start as it stands. Slurm does not check the size of a
// held job, so one that it would have refused shows up this way after Release. A reason can clear
// when an administrator changes a limit or a node.
func (j Job) Stuck() bool { return j.State == Pending && stuckReason.MatchString(j.Reason) }

var stuckReason = regexp.MustCompile(`^(BadConstraints|PartitionConfig|Partition(Time|Node)Limit|DependencyNeverSatisfied|` +
	`Invalid(Account|QOS)|(Account|QOS)NotAllowed|MaxMemPerLimit|QOSMin\w+|(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?)$`)

// absorb folds in another component of a heterogeneous job. The job is live while any is.
func (j *Job) absorb(part Job) {
	if j.State.Ended() && (!part.State.Ended() || slices.Index(endings, part.State) > slices.Index(endings, j.State)) {
		j.State, j.Reason = part.State, part.Reason
	}
	partsReasonIsGraver := part.Stuck() || part.AtLimit() && !j.Stuck()
	if j.State == part.State && (j.Reason == "" || partsReasonIsGraver) {
		j.Reason = part.Reason
	}
	j.absorbRequest(part)
	j.Preempted = j.Preempted || part.Preempted
	if j.KilledStep == "" {
		j.KilledStep = part.KilledStep
	}
	if part.Nodes != "" && part.Nodes != j.Nodes {
		j.Nodes = strings.TrimPrefix(j.Nodes+","+part.Nodes, ",")
	}
}
