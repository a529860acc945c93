package record

import (
	"fmt"
	"slices"
	"time"
)

// Step is where a job is in its life cycle. A job only moves forward, and may skip steps:
//
//	Requested ─► Unanswered ─► Accepted ─► Released ─► Started ─► Spent ─► Stopping ─► Cancelling ─► dropped
//
// The step is not stored. It follows from the job's fields, which the methods below set.
type Step int

// The steps of a job.
const (
	// JobRequested is on record, and its request is about to be made or is under way.
	JobRequested Step = iota
	// JobUnanswered had a request that ended with no answer. It is looked for by its name.
	JobUnanswered
	// JobAccepted has an id, and has not been let start.
	JobAccepted
	// JobReleased waits in the backend's queue, or boots.
	JobReleased
	// JobStarted has had an agent.
	JobStarted
	// JobSpent has been left by all its workers.
	JobSpent
	// JobStopping has been asked to stop, and its agents have time to do so.
	JobStopping
	// JobCancelling has been cancelled at its backend, and is not yet known to be gone.
	JobCancelling
)

// Step says how far the job has come.
func (j *Job) Step() Step {
	switch {
	// A job without an id cannot be cancelled, so it stays at these steps though it has been asked to stop.
	case j.ID == "" && j.Unclear.IsZero():
		return JobRequested
	case j.ID == "":
		return JobUnanswered
	case !j.Cancelled.IsZero():
		return JobCancelling
	case j.Halted():
		return JobStopping
	case j.Spent:
		return JobSpent
	case j.HasStarted():
		return JobStarted
	case j.Released:
		return JobReleased
	}
	return JobAccepted
}

// HasID reports that the backend is known to have accepted the job.
func (j *Job) HasID() bool { return j.ID != "" }

// HasStarted reports that one of the job's agents has started, now or before.
func (j *Job) HasStarted() bool { return !j.Started.IsZero() }

// Halted reports that fedsub has asked the job to stop.
func (j *Job) Halted() bool { return j.Stop != "" }

// Add numbers a new job and puts it on record. That comes before its request.
func (s *State) Add(job *Job, now time.Time) {
	s.LastJob++
	job.N = s.LastJob
	job.Created = now
	job.Immediate = !s.Started.IsZero()
	s.Jobs = append(s.Jobs, job)
}

// MarkUnanswered notes that the job's request is over, and that nobody knows what came of it.
func (j *Job) MarkUnanswered(now time.Time) { j.Unclear = now }

// Accept records the id that the backend gave the job.
func (j *Job) Accept(id string, now time.Time) { j.ID, j.Recorded = id, now }

// Release notes that the job has been let start.
func (j *Job) Release() { j.Released = true }

// Start notes that the job's first agent runs.
func (j *Job) Start(now time.Time) { j.Started, j.Released, j.Wait = now, true, "" }

// Halt asks for the job to be stopped. The first reason stands.
func (j *Job) Halt(now time.Time, format string, args ...any) {
	if !j.Halted() {
		j.Stop, j.Stopped = fmt.Sprintf(format, args...), now
	}
}

// BlameMachine notes that a remote job's machine is to blame for its end. Other jobs have no machine of their own.
func (j *Job) BlameMachine() {
	if j.Remote != nil {
		j.Remote.Faulty = true
	}
}

// Faulty reports that the job's machine is to blame for its end.
func (j *Job) Faulty() bool { return j.Remote != nil && j.Remote.Faulty }

// MarkCancelled notes that the backend has accepted a cancel.
func (j *Job) MarkCancelled(now time.Time) { j.Cancelled = now }

// Drop forgets a job that surely no longer exists.
func (s *State) Drop(n int) {
	s.Jobs = slices.DeleteFunc(s.Jobs, func(j *Job) bool { return j.N == n })
}
