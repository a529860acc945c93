package agent

import (
	"fmt"
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

// schedule says when a job's time limit falls on one of its commands.
type schedule struct {
	// limit is zero if the command has none.
	limit time.Duration
	// warnAt is zero if the command gets no warning.
	warnAt, stopAt time.Time
}

// scheduleOf returns the schedule for a group's command in a job.
func scheduleOf(r *record.Run, job *record.Job, group string, tasksOver bool) schedule {
	batch, checkpoint := r.Batch(group), r.Spec.Group(group).Checkpoint
	// A remote command that would continue in a new job is left to go on: another machine would cost
	// a boot, and lack its state. Nor does the time that fetching its outputs takes count as the command's.
	wouldContinue := !batch || checkpoint
	if job.Remote != nil && (wouldContinue || tasksOver) {
		return schedule{}
	}
	if r.Spec.Group(group).Script != nil {
		return schedule{} // Slurm keeps its time, and warns it as its directives say
	}
	limit := effectiveLimit(r.JobTime(job.Parts).D(), job.Time.D())
	if limit == 0 {
		return schedule{}
	}
	s := schedule{limit: limit, stopAt: job.Started.Add(limit)}
	// SIGUSR1 ends a program that does not expect it, so only one that can continue gets it early.
	switch {
	case batch && checkpoint:
		s.warnAt = s.stopAt.Add(-min(limit/4, 2*time.Minute))
	case batch:
		s.warnAt = s.stopAt.Add(-min(limit/20, 2*time.Second))
	}
	return s
}

// suspension is what an agent knows of the time for which its job has stood still.
type suspension struct {
	total time.Duration
	// limitBefore is the schedule's limit before the first of it.
	limitBefore time.Duration
}

// after moves a schedule back by the time of a suspension. Once a tick has seen the job run again,
// the backend's limit includes that time, and there is nothing left to move.
func (s schedule) after(stood suspension) schedule {
	if stood.limitBefore == 0 {
		return s
	}
	delay := max(stood.limitBefore+stood.total-s.limit, 0)
	s.stopAt = s.stopAt.Add(delay)
	if !s.warnAt.IsZero() {
		s.warnAt = s.warnAt.Add(delay)
	}
	return s
}

// noteLateWaking takes a sleep that lasted far too long for a suspension, where the backend has those.
// If the process was frozen for another reason, the backend's own limit still ends the job in time.
func (a *Agent) noteLateWaking(late time.Duration) {
	job := a.cachedState().Job(a.Job)
	if job == nil || !job.Kind().Suspends || late < a.Config.Beat() {
		return
	}
	if a.suspension.total == 0 {
		a.suspension.limitBefore = scheduleOf(&a.Run.Run, job, a.ID.Group, false).limit
	}
	a.suspension.total += late
}

// effectiveLimit chooses between the limit that the spec asked for and the one that the backend
// reports. Either is zero if there is none.
func effectiveLimit(asked, granted time.Duration) time.Duration {
	// A backend may round up to whole minutes. Anything more is an administrator's extension.
	extended := granted > asked+time.Minute
	shortened := granted > 0 && granted < asked
	if asked == 0 || extended || shortened {
		return granted
	}
	return asked
}

// enforceTimeLimit warns and stops the command as the job's time runs out. It returns when it must
// be called next, or zero.
//
// The agent keeps this time itself. Slurm's own warning can be a minute off and reaches every
// process of a task on some sites, and its SIGTERM looks the same as a user's scancel.
func (a *Agent) enforceTimeLimit() (next time.Time) {
	a.mu.Lock()
	job, warned, tasksOver := a.state.Value.Job(a.Job), a.warned, a.tasksOver
	a.mu.Unlock()
	if job == nil || a.halted() {
		return time.Time{}
	}
	s := scheduleOf(&a.Run.Run, job, a.ID.Group, tasksOver).after(a.suspension)
	if s.limit == 0 {
		return time.Time{}
	}
	now := a.now()
	if !s.warnAt.IsZero() && !warned {
		if now.Before(s.warnAt) {
			return s.warnAt
		}
		a.warnCommand()
	}
	if now.Before(s.stopAt) {
		return s.stopAt
	}
	a.halt(ending{cause: record.Limit, reason: fmt.Sprintf("%s reached its time limit of %s", job, s.limit)})
	return time.Time{}
}

func (a *Agent) warnCommand() {
	a.mu.Lock()
	a.warned = true
	exec := a.exec
	a.mu.Unlock()
	if exec != nil {
		exec.Warn()
	}
}
