package agent

import (
	"fmt"
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

// mindLimit warns and stops the command as the job's time runs out, and returns when it next has
// to. The agent keeps this time itself: Slurm's own warning can be a minute off, reaches every
// process of a task on some sites, and its SIGTERM looks the same as a user's scancel.
func (a *Agent) mindLimit() (next time.Time) {
	a.mu.Lock()
	s, exec, warned, closing := a.version.Value, a.exec, a.warned, a.closing
	a.mu.Unlock()
	job, g := s.Job(a.Job), a.Run.Spec.Group(a.ID.Group)
	// A remote command that would continue in a new job is left to go on: another machine would cost
	// a boot, and lack its state. Nor is the time that its outputs take to come home the command's.
	if job == nil || a.stopped.Err() != nil || job.Remote != nil && (!a.Run.Batch(g.Name) || g.Checkpoint || closing) {
		return next
	}
	// Slurm rounds up to whole minutes. Anything more is an administrator's extension.
	limit := a.Run.JobTime(job.Parts).D()
	if limit == 0 || job.Time.D() > limit+time.Minute || job.Time > 0 && job.Time.D() < limit {
		limit = job.Time.D()
	}
	if limit == 0 {
		return next
	}
	end, now := job.Started.Add(limit), a.Run.Home.Now()
	if a.Run.Batch(g.Name) && !warned {
		// SIGUSR1 ends a program that does not expect it, so only one that can continue gets it early.
		lead := min(limit/20, 2*time.Second)
		if g.Checkpoint {
			lead = min(limit/4, 2*time.Minute)
		}
		if now.Before(end.Add(-lead)) {
			return end.Add(-lead)
		}
		a.mu.Lock()
		a.warned = true
		a.mu.Unlock()
		if exec != nil {
			exec.Warn()
		}
	}
	if now.Before(end) {
		return end
	}
	a.halt(ending{cause: record.Limit, reason: fmt.Sprintf("%s reached its time limit of %s", job, limit)})
	return next
}
