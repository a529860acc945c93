package record

import (
	"fmt"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
)

// WorkerID names a worker within its run.
type WorkerID struct {
	Group string `json:"group"`
	Rank  int    `json:"rank"`
}

func (id WorkerID) String() string { return fmt.Sprintf("%s.%d", id.Group, id.Rank) }

// Worker is the list of a rank's attempts. Only the last can be live, and whoever added it owns
// the rank. Claims, heartbeats and giving up on an attempt are all changes to this one cell, so
// exactly one of two that race takes effect.
type Worker struct {
	Attempts []*Attempt `json:"attempts,omitempty"`
}

// Attempt is one try at running a worker.
type Attempt struct {
	N       int    `json:"n"`
	Life    int    `json:"life,omitempty"`
	Job     int    `json:"job"`
	Backend string `json:"backend"`
	JobID   string `json:"job_id"`
	Host    string `json:"host"`
	PID     int    `json:"pid"`
	// Token tells this claim from any other, by any process.
	Token    string            `json:"token"`
	GPUs     []string          `json:"gpus,omitempty"`
	Versions map[string]string `json:"versions,omitempty"`

	// Queued is when its job was recorded, and Booted when the backend called that running.
	Queued time.Time `json:"queued,omitzero"`
	Booted time.Time `json:"booted,omitzero"`
	Start  time.Time `json:"start"`
	Beat   time.Time `json:"beat"`
	// Doubted is when a tick found the heartbeat overdue. The next beat clears it.
	Doubted time.Time `json:"doubted,omitzero"`
	// Round counts the rounds that were committed when it began.
	Round int `json:"round,omitempty"`
	// Progress means that it delivered an update or a score, or saved a checkpoint.
	Progress bool `json:"progress,omitempty"`

	End      time.Time `json:"end,omitzero"`
	Cause    Cause     `json:"cause,omitempty"` // empty while it is live
	Reason   string    `json:"reason,omitempty"`
	ExitCode *int      `json:"exit_code,omitempty"`
	// Final means a failure that no retry would mend.
	Final bool `json:"final,omitempty"`
	// InPlaceOf is the rank that its slot was requested for, if that is another one.
	InPlaceOf *int `json:"in_place_of,omitempty" format:"2"`
	// ShortOfTime means that other ranks had used some of its slot's time.
	ShortOfTime bool `json:"short_of_time,omitempty" format:"2"`
	// MemoryMiB is what it had, if its group has a max_memory. OutOfMemory means that this was too little.
	MemoryMiB   int    `json:"memory_mib,omitempty" format:"2"`
	OutOfMemory bool   `json:"out_of_memory,omitempty" format:"2"`
	Effort      Effort `json:"effort,omitzero" format:"2"`
}

// Effort is what a trainer's finished tasks have taken, whether they were used or not. It is as old as the last heartbeat.
type Effort struct {
	// Training, Scoring and Transfer are in seconds.
	Training float64 `json:"training,omitempty"`
	Scoring  float64 `json:"scoring,omitempty"`
	Transfer float64 `json:"transfer,omitempty"`
	// Elapsed is how long the attempt had run when the last of those tasks ended, in seconds.
	Elapsed float64 `json:"elapsed,omitempty"`
	// Sent and Received are the bytes that went to a remote machine and came back.
	Sent     int64 `json:"sent_bytes,omitempty"`
	Received int64 `json:"received_bytes,omitempty"`
	// Missed counts the tasks whose round closed without them, and MissedInARow those since it last delivered.
	Missed       int `json:"missed,omitempty"`
	MissedInARow int `json:"missed_in_a_row,omitempty"`
}

// Cause is why an attempt or a job ended.
type Cause string

// Only Failed spends a retry.
const (
	Done      Cause = "done"
	Failed    Cause = "failed"    // the command's own doing
	Stopped   Cause = "stopped"   // fedsub no longer wanted it
	Moved     Cause = "moved"     // the rank went back to the cluster
	Limit     Cause = "limit"     // the job's time was up
	Preempted Cause = "preempted" // the backend took the machine away
	Lost      Cause = "lost"      // its node or its agent died, or went silent
	Unfit     Cause = "unfit"     // the machine failed the GPU check, or could not take the worker's files
	Cancelled Cause = "cancelled" // the user ended the job behind fedsub's back
	// Signalled is an end by SIGTERM whose sender is not known yet. Slurm sends the same for a
	// scancel as for preemption, so the rank stays shut until a tick has settled which it was.
	Signalled Cause = "signalled"
)

// Kind is what the attempt's backend can do.
func (a *Attempt) Kind() *kind.Kind { return kind.Of(a.Backend) }

// Live reports whether the attempt exists and has not ended.
func (a *Attempt) Live() bool { return a != nil && a.Cause == "" }

// Finish ends the attempt, or settles the cause of one that has ended.
func (a *Attempt) Finish(now time.Time, cause Cause, reason string) {
	if a.Live() {
		a.End = now
	}
	a.Cause, a.Reason, a.Doubted = cause, reason, time.Time{}
}

// Phase is the attempt's state as status shows it.
func (a *Attempt) Phase() Phase {
	switch a.Cause {
	case "":
		return Running
	case Done:
		return Finished
	case Failed, Lost, Unfit:
		return Errored
	}
	return Aborted
}

// HasStarted reports that the rank has had an attempt, in any life.
func (w *Worker) HasStarted() bool { return len(w.Attempts) > 0 }

// Last returns the newest attempt, or nil.
func (w *Worker) Last() *Attempt {
	if len(w.Attempts) == 0 {
		return nil
	}
	return w.Attempts[len(w.Attempts)-1]
}

// In returns the newest attempt that was made in a job, or nil.
func (w *Worker) In(job int) *Attempt {
	for i := len(w.Attempts) - 1; i >= 0; i-- {
		if w.Attempts[i].Job == job {
			return w.Attempts[i]
		}
	}
	return nil
}
