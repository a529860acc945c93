package control

import (
	"fmt"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
)

// judge amends a worker's last attempt where its agent cannot: it ends one whose job has ended or
// whose heartbeat has stopped, and settles who sent a signal. It reports whether it changed anything.
func (v *view) judge(a *record.Attempt) bool {
	if a == nil || !a.Live() && a.Cause != record.Signalled || a.Job > v.state.LastJob {
		return false
	}
	job := v.state.Job(a.Job)
	if job == nil {
		a.Finish(v.now, record.Lost, "its job is gone")
		return true
	}
	end, ended := v.end(job)
	switch {
	case ended || end.Cause != "" && (job.Remote != nil || !a.Live()):
		cause, reason := v.blame(a, job, end)
		a.Finish(v.now, cause, reason)
	case a.Live():
		return v.doubt(a, job)
	case job.Stop != "":
		a.Finish(v.now, record.Stopped, job.Stop)
	case end.Stage == listing.Running && v.listings[job.Backend].Began.After(a.End.Add(signalSettles)):
		a.Finish(v.now, record.Lost, "its agent was sent SIGTERM while its job went on")
	default:
		return false
	}
	return true
}

// signalSettles is how long a job may still be listed as running after its tasks were told to end.
const signalSettles = 15 * time.Second

// blame explains an attempt by the end of its job. No end of a job is ever a success.
func (v *view) blame(a *record.Attempt, job *record.Job, end listing.Seen) (record.Cause, string) {
	reason := fmt.Sprintf("%s %s", job, end.Detail)
	limit := job.Started.Add(job.Time.D())
	switch {
	case job.Stop != "" && (job.Remote == nil || !job.Remote.Faulty):
		return record.Stopped, job.Stop
	case job.Stop != "":
		return record.Lost, job.Stop
	case end.Cause != "" && end.Cause != record.Done:
		return end.Cause, reason
	case job.Time > 0 && latest(a.End, a.Beat).After(limit.Add(-min(job.Time.D()/10, 2*time.Minute))):
		return record.Limit, reason + " at its time limit"
	case a.Live():
		return record.Lost, reason + " while the worker ran"
	}
	// Without a record of the job, a scancel cannot be ruled out, and that is never undone.
	return record.Cancelled, fmt.Sprintf("it was sent SIGTERM from outside fedsub, and %s", reason)
}

// doubt gives up on a silent attempt in two steps. After a laptop's sleep or an outage of the
// filesystem every heartbeat is overdue at once, and the pause lets the agents answer.
func (v *view) doubt(a *record.Attempt, job *record.Job) bool {
	timeout := v.config.HeartbeatTimeout.D()
	silent := v.now.Sub(a.Beat)
	switch {
	case silent < timeout*2/3:
		return false
	case job.Remote != nil && !job.Remote.Joined && job.Stop == "" && v.run.Batch(job.Parts[0].Group) &&
		v.now.Sub(job.Remote.Beat) >= timeout/2 && silent < record.Patience*timeout:
		// It is the ferry that is silent. The command goes on, and only a tick on the login node,
		// which under cron may be minutes away, can start another.
		return false
	case a.Doubted.IsZero():
		a.Doubted = v.now
	case silent >= timeout && v.now.Sub(a.Doubted) >= timeout/3:
		a.Finish(v.now, record.Lost, fmt.Sprintf("no heartbeat from %s for %s", a.Host, silent.Round(time.Second)))
	default:
		return false
	}
	return true
}
