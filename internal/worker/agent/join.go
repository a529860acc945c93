package agent

import (
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

// join marks the job as started, and waits until it may work. It returns false if it never may.
func (a *Agent) join() bool {
	start := a.now()
	if !a.awaitJobRecord(start) {
		return false
	}
	err := a.retry(a.untilHalted, "record the job's start", func() error {
		return a.changeState(func(s *record.State) {
			job := s.Job(a.Job)
			switch {
			case job == nil || job.HasStarted() || a.whyUnwanted(s) != nil:
			case groupIsFull(&a.Run.Run, s, job):
				job.Halt(a.now(), "max_parallel workers of %s run already", job.Group())
			default:
				markStarted(s, job, a.JobID, a.now())
			}
		})
	})
	if err != nil {
		a.Log.WithError(err).Error("cannot record the job's start")
		return false
	}
	a.awaitPredecessor(start)
	return !a.halted()
}

// awaitJobRecord waits until the job's id is known, and reports whether it is. A job can start
// before its submitter has recorded the id, or before this host sees that record.
func (a *Agent) awaitJobRecord(start time.Time) bool {
	idKnown := func(s *record.State) bool {
		job := s.Job(a.Job)
		return job != nil && (job.HasID() || a.JobID != "")
	}
	deadline := start.Add(2*a.Config.HeartbeatTimeout.D() + time.Minute)
	if !a.awaitState(start, deadline, idKnown) {
		return false
	}
	s := a.cachedState()
	return s != nil && idKnown(s)
}

// markStarted records that the job's first agent runs. ownID stands in for an id that is not on record.
func markStarted(s *record.State, job *record.Job, ownID string, now time.Time) {
	if !job.HasID() {
		job.Accept(ownID, now)
	}
	job.Start(now)
	if s.Started.IsZero() {
		s.Started = now
		if s.Rounds != nil {
			s.Rounds.Opened = now // the time in the queue does not count toward the round's
		}
	}
	if s.Phase == record.Scheduling || s.Phase == record.Initializing {
		s.Enter(now, record.Running, "")
	}
	s.Log(now, "job", "%s started", job)
}

// awaitPredecessor waits until the job that this one was queued after is off the record. The
// backend starts a successor also when the user has cancelled its predecessor. Only a tick can
// find that out, and it then aborts the run.
func (a *Agent) awaitPredecessor(start time.Time) {
	// The job's first worker ticks for all. The others join in once their pause is this long.
	const othersTickAfter = 4 * time.Second
	predecessorGone := func(s *record.State) bool {
		job := s.Job(a.Job)
		return job != nil && s.Job(job.After) == nil
	}
	a.readState()
	for pause := 400 * time.Millisecond; !a.halted() && !predecessorGone(a.cachedState()); pause = min(2*pause, a.Config.Beat()) {
		job := a.cachedState().Job(a.Job)
		if job != nil && (job.FirstWorker() == a.ID || pause > othersTickAfter) {
			_ = a.Tick(a.untilHalted, true)
		}
		a.awaitState(start, a.now().Add(pause), predecessorGone)
	}
}
