package control

import (
	"cmp"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// linger is how long a job whose workers have left gets to end by itself.
const linger = 15 * time.Second

// stopJobs marks the jobs that are of no more use.
func (v *view) stopJobs() {
	for _, job := range v.state.Jobs {
		if job.Stop != "" {
			continue
		}
		t, g := v.tally(job), v.state.Groups[job.Parts[0].Group]
		switch {
		case g.Outcome != "" && (g.Outcome != record.Finished || t.live > 0 || job.Started.IsZero()):
			job.Halt(v.now, "%s", g.Reason)
		case t.causes[record.Signalled] != nil:
			// Stopping it now would pass a user's scancel off as fedsub's own.
		case job.Remote != nil:
			v.stopRemote(job, t)
		case job.Started.IsZero() && v.overtaken(job):
			job.Halt(v.now, "some of its workers have started in another job")
		case job.After != 0 && v.state.Job(job.After) != nil:
			v.stopSuccessor(job)
		case t.live == 0 && v.useless(job):
			// A job ends by itself when its agents leave. One that went silent may never.
			if job.Started.IsZero() || t.causes[record.Lost] != nil || v.now.Sub(latest(t.lastEnd, job.Started)) > linger {
				job.Halt(v.now, "none of its workers needs it")
			}
		case v.stuck(job):
			job.Halt(v.now, "it did not start on the nodes that were chosen, and is planned again")
			g.Replans++
		}
	}
}

// useless reports that a job with no live attempt will never have one.
func (v *view) useless(job *record.Job) bool {
	return !slices.ContainsFunc(job.Workers(), func(id record.WorkerID) bool {
		elsewhere := v.live(id) && (job.Remote != nil || !v.run.Trains(id.Group))
		return !elsewhere && !v.standing(id).Ended() && !v.vacated(job, id)
	})
}

// overtaken reports that another job at home runs some of a job's workers. If that one stayed queued,
// its other workers could wait for GPUs that those hold, and those for a quorum.
func (v *view) overtaken(job *record.Job) bool {
	return slices.ContainsFunc(job.Workers(), func(id record.WorkerID) bool {
		last := v.workers[id].Last()
		return last.Live() && last.Job != job.N && last.Job != job.After && !isRemote(last.Backend)
	})
}

func (v *view) stopSuccessor(job *record.Job) {
	if _, failed := v.failure(job.Workers()); failed > 0 || v.overtaken(job) {
		job.Halt(v.now, "some of its workers are no longer in the job that it was to succeed")
	}
}

// stuck reports a pinned job that the cluster has had time to start.
func (v *view) stuck(job *record.Job) bool {
	seen, _ := v.look(job)
	begins := v.run.Spec.Group(job.Parts[0].Group).Slurm.Begin != "" && !job.Immediate
	return job.Pinned && job.Fits && !begins && job.Started.IsZero() && seen != nil && seen.Stage == listing.Queued &&
		v.listings[job.Backend].Began.Sub(job.Recorded) > max(2*v.config.Slurm.PollInterval.D(), 10*time.Second)
}

func (v *view) stopRemote(job *record.Job, t tally) {
	id, remote := job.Workers()[0], job.Remote
	// The cluster's job has begun, so the rank moves back once its present task is delivered.
	back := slices.ContainsFunc(v.state.Jobs, func(home *record.Job) bool {
		return home.Remote == nil && home.Stop == "" && !home.Started.IsZero() && slices.Contains(home.Workers(), id) && !v.vacated(home, id)
	})
	job.Drain = back && v.run.Trains(id.Group)
	boot := v.run.Burst().BootTimeout.D()
	switch {
	case job.Backend == spec.Vast && job.ID != "" && remote.Lease.Sub(v.now) < v.leaseMargin():
		job.Halt(v.now, "its lease could not be renewed")
	case t.live > 0 && job.Backend == spec.Vast && v.run.Trains(id.Group) && !remote.Idle.IsZero():
		v.stopIdle(job)
	case t.live > 0:
	case t.attempts > 0:
		last := v.workers[id].In(job.N)
		job.Halt(v.now, "%s", cmp.Or(last.Reason, "its worker has finished"))
		remote.Faulty = last.Cause == record.Unfit || last.Cause == record.Lost
	case remote.Over:
		job.Halt(v.now, "%s", cmp.Or(remote.Doing, "its worker did not need it"))
	case back || v.useless(job):
		job.Halt(v.now, "%s no longer needs it", id)
	case v.now.Sub(job.Created) > boot:
		job.Halt(v.now, "%s was not ready within boot_timeout (%s)", job, boot)
		remote.Faulty = true
	}
}

// stopIdle ends a rental that waits on and on for its round to close, whatever holds that up.
func (v *view) stopIdle(job *record.Job) {
	const restFor = 4 // idle timeouts, in case the round does need the rank again
	timeout, id := v.run.Spec.Federate.IdleTimeout.D(), job.Workers()[0]
	if v.now.Sub(latest(job.Remote.Idle, v.state.Rounds.Opened)) <= timeout || !v.state.Groups[id.Group].Starved.IsZero() {
		return
	}
	job.Halt(v.now, "it had nothing to do for idle_timeout (%s)", timeout)
	g := v.state.Groups[id.Group]
	if g.Resting == nil {
		g.Resting = map[int]record.Rest{}
	}
	g.Resting[id.Rank] = record.Rest{Serial: v.state.Rounds.Serial, Until: v.now.Add(restFor * timeout)}
}

// leaseMargin is how long before its lease ends a rental is told to stop.
func (v *view) leaseMargin() time.Duration { return min(v.config.Vast.Lease.D()/4, 4*time.Minute) }

// cancelDue reports whether to ask the backend to end a job now. Agents that can stop by
// themselves get the time to, so that commands see the signal that the user chose.
func (v *view) cancelDue(job *record.Job) bool {
	if job.Stop == "" || job.ID == "" {
		return false
	}
	seen, _ := v.look(job)
	if !job.Cancelled.IsZero() {
		again := v.config.StopGrace.D() + 2*record.ClockSlack
		if job.Backend == spec.Vast {
			again = record.ClockSlack
		}
		return seen != nil && (seen.Stage != listing.Ending || job.Backend == spec.Vast) &&
			v.listings[job.Backend].Began.After(job.Cancelled.Add(again))
	}
	t, patience := v.tally(job), v.config.StopGrace.D()+5*time.Second
	if job.Remote != nil && !job.Remote.Faulty {
		patience += v.run.FetchTime(job.Parts[0].Group)
	}
	switch {
	case job.Started.IsZero() || v.now.Sub(job.Stopped) > patience:
		return true
	case job.Backend == spec.Vast:
		return t.live == 0 || job.Remote.Lease.Sub(v.now) < v.leaseMargin()*2/3
	}
	return t.live == 0 && (t.causes[record.Lost] != nil || v.now.Sub(t.lastEnd) > 5*time.Second)
}

// awaited is the time of the last thing that should soon show in a backend's listing: an end, or
// a request with no answer. It is zero if there is none.
func (v *view) awaited(name string) (since time.Time) {
	for _, job := range v.state.Jobs {
		if job.Backend != name {
			continue
		}
		switch t := v.tally(job); {
		case job.ID == "":
			since = latest(since, job.Unclear)
		case !job.Cancelled.IsZero():
			since = latest(since, job.Cancelled)
		case job.Backend == spec.Vast:
		case t.attempts > 0 && t.live == 0:
			since = latest(since, t.lastEnd)
		case job.Stop != "" && t.attempts == 0:
			since = latest(since, job.Stopped) // its cancel waits for a query that works
		case job.After != 0 && v.state.Job(job.After) != nil:
			since = latest(since, job.Started)
		}
	}
	return since
}
