package reconcile

import (
	"fmt"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
)

// Verdict is a tick's finding on an attempt whose agent cannot speak for itself.
type Verdict struct {
	Worker record.WorkerID
	// Cause is how the attempt ended. If it is empty the attempt goes on, and is only marked as doubted.
	Cause  record.Cause
	Reason string
}

// Apply writes the verdict into the attempt.
func (v Verdict) Apply(a *record.Attempt, now time.Time) {
	if v.Cause == "" {
		a.Doubted = now
		return
	}
	a.Finish(now, v.Cause, v.Reason)
	if v.Cause == record.Failed { // lack of memory is the only end of a job that is blamed on the command
		a.NoteOutOfMemory()
	}
}

// signalSettles is how long a job may still be listed as running after its tasks were told to end.
const signalSettles = 15 * time.Second

func (s Snapshot) verdicts(now time.Time) (verdicts []Verdict) {
	for _, id := range s.Run.Workers() {
		if verdict, found := s.Judge(id, s.Workers[id].Last(), now); found {
			verdicts = append(verdicts, verdict)
		}
	}
	return verdicts
}

// Judge ends an attempt whose job has ended or whose heartbeat has stopped, and settles who sent
// one a signal. Whoever records a verdict judges the attempt again as it is at that moment, so a
// heartbeat that comes first wins.
func (s Snapshot) Judge(id record.WorkerID, a *record.Attempt, now time.Time) (verdict Verdict, found bool) {
	unsettled := a != nil && (a.Live() || a.Cause == record.Signalled)
	if !unsettled || a.Job > s.State.LastJob { // a job with a later number is newer than this snapshot
		return Verdict{}, false
	}
	job := s.State.Job(a.Job)
	if job == nil {
		return Verdict{id, record.Lost, "its job is gone"}, true
	}
	fate := s.fateOf(job)
	// While a job is still ending, a live agent on the shared filesystem records its own end.
	endingExplainsIt := fate.Cause != "" && (job.Remote != nil || !a.Live())
	switch {
	case fate.ended || endingExplainsIt:
		cause, reason := explainByJob(a, job, fate)
		return Verdict{id, cause, reason}, true
	case a.Live() && fate.Stage == listing.Suspended:
		return Verdict{}, false
	case a.Live():
		return s.judgeSilence(id, a, job, now)
	case job.Halted():
		return Verdict{id, record.Stopped, job.Stop}, true
	case fate.Stage == listing.Running && s.outlivedSignal(job, a):
		return Verdict{id, record.Lost, "its agent was sent SIGTERM while its job went on"}, true
	}
	return Verdict{}, false
}

// outlivedSignal reports that a running job has had time to end, after an attempt in it was signalled.
// A script's job may have been requeued meanwhile. Its new agent then gets as long to take the rank up.
func (s Snapshot) outlivedSignal(job *record.Job, a *record.Attempt) bool {
	since := a.End
	if s.Run.Spec.Group(job.Group()).Script != nil {
		if job.Running.IsZero() {
			return false
		}
		since = record.Latest(since, job.Running)
	}
	return s.listedAt(job).After(since.Add(signalSettles))
}

// explainByJob explains an attempt by the end of its job. No end of a job is ever a success.
func explainByJob(a *record.Attempt, job *record.Job, fate fate) (record.Cause, string) {
	reason := fmt.Sprintf("%s %s", job, fate.Detail)
	switch {
	case job.Halted() && job.Faulty():
		return record.Lost, job.Stop
	case job.Halted():
		return record.Stopped, job.Stop
	case fate.Cause != "" && fate.Cause != record.Done:
		return fate.Cause, reason
	case lastedUntilLimit(a, job):
		return record.Limit, reason + " at its time limit"
	case a.Live():
		return record.Lost, reason + " while the worker ran"
	}
	// Without a record of the job, a user's own cancel cannot be ruled out, and that is never undone.
	return record.Cancelled, "it was sent SIGTERM from outside fedsub, and " + reason
}

func lastedUntilLimit(a *record.Attempt, job *record.Job) bool {
	limit := job.Time.D()
	tolerance := min(limit/10, 2*time.Minute)
	lastSign := record.Latest(a.End, a.Beat)
	return limit > 0 && lastSign.After(job.Started.Add(limit-tolerance))
}

// judgeSilence gives up on a silent attempt in two steps. After a laptop's sleep or an outage of the
// filesystem every heartbeat is overdue at once, and the pause between the steps lets the agents answer.
func (s Snapshot) judgeSilence(id record.WorkerID, a *record.Attempt, job *record.Job, now time.Time) (Verdict, bool) {
	timeout := s.Config.HeartbeatTimeout.D()
	silence := now.Sub(a.Beat)
	switch {
	case silence < timeout*2/3:
		return Verdict{}, false
	case s.awaitsNewFerry(job, now) && silence < record.Patience*timeout:
		return Verdict{}, false
	case a.Doubted.IsZero():
		return Verdict{Worker: id}, true
	case silence >= timeout && now.Sub(a.Doubted) >= timeout/3:
		return Verdict{id, record.Lost, fmt.Sprintf("no heartbeat from %s for %s", a.Host, silence.Round(time.Second))}, true
	}
	return Verdict{}, false
}

// awaitsNewFerry reports a remote batch job whose ferry has gone silent. Its command goes on, and
// only a tick on the login node can start another ferry. Under cron that may be minutes away.
func (s Snapshot) awaitsNewFerry(job *record.Job, now time.Time) bool {
	if job.Remote == nil || job.Remote.Joined || job.Halted() {
		return false
	}
	ferrySilent := now.Sub(job.Remote.Beat) >= s.Config.HeartbeatTimeout.D()/2
	return ferrySilent && s.Run.Batch(job.Group())
}
