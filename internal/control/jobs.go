package control

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/money"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

const (
	// maxDuds is how many jobs in a row may end before a worker starts. Rentals get more, as a bad
	// machine says little about the next.
	maxDuds       = 3
	maxRentalDuds = 8
	// linger is how long a job whose workers have left gets to end by itself.
	linger = 15 * time.Second
)

var subjects = map[string]string{spec.Slurm: "Slurm", spec.Vast: "vast.ai"}

// followJobs records what the listings say, and forgets the jobs that are gone.
func (v *view) followJobs() {
	for _, job := range slices.Clone(v.state.Jobs) {
		seen, absent := v.look(job)
		switch {
		case seen != nil:
			v.follow(job, seen)
		case job.ID == "":
			v.seek(job, absent)
		case absent && job.Backend == spec.Vast && v.missedTwice(job):
			job.Halt(v.now, "%s is no longer listed", job)
		}
		t := v.tally(job)
		job.Spent = t.live == 0 && t.attempts == len(job.Workers())
		if end, ended := v.end(job); ended {
			v.bury(job, end)
		}
	}
	for _, name := range []string{spec.Slurm, spec.Vast} {
		// With no job there, nothing would ever find out that the trouble is over.
		if !slices.ContainsFunc(v.state.Jobs, func(job *store.Job) bool { return job.Backend == name }) {
			delete(v.state.Troubles, subjects[name])
		} else if l := v.listings[name]; l != nil {
			v.state.Trouble(v.now, subjects[name], l.Trouble)
		}
	}
}

func (v *view) follow(job *store.Job, seen *backend.Seen) {
	if job.ID == "" {
		job.ID, job.Recorded = seen.ID, v.now
		v.state.Log(v.now, "job", "found %s by its name", job)
	}
	job.Missing = time.Time{}
	job.Released = job.Released || seen.Stage != backend.Held
	switch seen.Stage {
	case backend.Held, backend.Queued:
		job.Wait = strings.Trim(job.Forecast+"; "+seen.Detail, "; ")
		if seen.Fatal && job.Stop == "" && job.After == 0 && !job.Pinned {
			v.state.Enter(v.now, store.Errored, fmt.Sprintf("%s will never start: %s", job, seen.Detail))
		}
	case backend.Running:
		if job.Wait = ""; job.Running.IsZero() {
			job.Running = v.now
		}
		job.Time = max(job.Time, seen.Time)
	}
	remote := job.Remote
	if job.Backend != spec.Vast || job.Stop != "" {
		return
	}
	if len(seen.Endpoints) > 0 {
		remote.Endpoints = seen.Endpoints
	}
	if seen.Stage == backend.Ending {
		job.Halt(v.now, "%s %s", job, seen.Detail)
		remote.Faulty = true
	} else if seen.Rate > remote.Rate*1.02+0.0005 {
		job.Halt(v.now, "%s costs %s an hour, not the %s offered", job, money.Dollars(seen.Rate), money.Dollars(remote.Rate))
		remote.Faulty, remote.Rate = true, seen.Rate
	}
}

// seek handles a request that has no answer. It is given up only when it is surely over and later
// listings lack its name. Should the job appear even so, it never works, and the sweep ends it.
func (v *view) seek(job *store.Job, absent bool) {
	switch {
	case job.Unclear.IsZero():
		if v.orphans[job.N] || v.now.Sub(job.Created) > backend.SubmitTimeout+time.Minute {
			job.Unclear = v.now
		}
	case absent && (job.Backend != spec.Vast || v.missedTwice(job) && v.now.Sub(job.Unclear) > 2*v.config.Vast.PollInterval.D()):
		v.state.Drop(job.N)
		v.state.Log(v.now, "job", "%s never arrived", job)
	}
}

func (v *view) missedTwice(job *store.Job) bool {
	began := v.listings[job.Backend].Began
	if job.Missing.IsZero() {
		job.Missing = began
	}
	return began.After(job.Missing)
}

// bury forgets a job that has ended, once its attempts are settled, and draws the consequences.
func (v *view) bury(job *store.Job, end backend.Seen) {
	t := v.tally(job)
	if t.live > 0 || t.causes[store.Signalled] != nil {
		return
	}
	v.state.Drop(job.N)
	v.buried = append(v.buried, job)
	delete(v.state.Troubles, job.String())
	if job.Stop != "" {
		v.state.Log(v.now, "job", "%s is gone: %s", job, job.Stop)
	} else {
		v.state.Log(v.now, "job", "%s %s", job, end.Detail)
	}
	needed := slices.ContainsFunc(job.Workers(), func(id store.WorkerID) bool { return !v.standing(id).Ended() })
	own := job.Stop == "" && needed
	switch {
	case t.causes[store.Cancelled] != nil:
		v.state.Enter(v.now, store.Aborted, t.causes[store.Cancelled].Reason)
	case own && end.Cause == store.Cancelled:
		v.state.Enter(v.now, store.Aborted, fmt.Sprintf("%s was cancelled outside fedsub", job))
	case own && end.Detail == vanished && job.Started.IsZero():
		v.state.Enter(v.now, store.Aborted, fmt.Sprintf("%s left the queue without starting, most likely by scancel; `fedsub resume` submits it again", job))
	case own && end.Fatal:
		v.state.Enter(v.now, store.Errored, fmt.Sprintf("%s %s: it could not be run before slurm.deadline", job, end.Detail))
	}
	g := v.state.Groups[job.Parts[0].Group]
	faulty := job.Remote != nil && job.Remote.Faulty
	switch {
	case t.attempts > 0 && t.causes[store.Unfit] == nil:
		delete(g.Duds, job.Backend)
	case job.Backend == spec.Vast && faulty:
		if v.dud(g, job) >= maxRentalDuds {
			v.state.Pause(v.now, spec.Vast, store.Hold{Final: true, Until: v.now.Add(time.Hour),
				Reason: fmt.Sprintf("%d rentals in a row were of no use; the last because %s", maxRentalDuds, job.Stop)})
		}
	case t.attempts == 0 && own && job.Remote == nil && end.Cause != store.Preempted && v.anyPending(job):
		if v.dud(g, job) >= maxDuds {
			v.state.Enter(v.now, store.Errored, fmt.Sprintf(
				"%d jobs in a row ended before a worker started; the last, %s, %s. Its output is in %s, and `fedsub doctor --submit` tests the nodes",
				maxDuds, job, end.Detail, v.run.JobLog(job.N)))
		}
	}
}

func (v *view) anyPending(job *store.Job) bool {
	return slices.ContainsFunc(job.Workers(), func(id store.WorkerID) bool { return v.standing(id) == store.Pending })
}

func (v *view) dud(g *store.Group, job *store.Job) int {
	if g.Duds == nil {
		g.Duds = map[string]int{}
	}
	g.Duds[job.Backend]++
	return g.Duds[job.Backend]
}

// stopJobs marks the jobs that are of no more use.
func (v *view) stopJobs() {
	for _, job := range v.state.Jobs {
		if job.Stop != "" {
			continue
		}
		t, g := v.tally(job), v.state.Groups[job.Parts[0].Group]
		switch {
		case g.Outcome != "" && (g.Outcome != store.Finished || t.live > 0 || job.Started.IsZero()):
			job.Halt(v.now, "%s", g.Reason)
		case t.causes[store.Signalled] != nil:
			// Stopping it now would pass a user's scancel off as fedsub's own.
		case job.Remote != nil:
			v.stopRemote(job, t)
		case job.After != 0 && v.state.Job(job.After) != nil:
			v.stopSuccessor(job)
		case t.live == 0 && v.useless(job):
			// A job ends by itself when its agents leave. One that went silent may never.
			if job.Started.IsZero() || t.causes[store.Lost] != nil || v.now.Sub(latest(t.lastEnd, job.Started)) > linger {
				job.Halt(v.now, "none of its workers needs it")
			}
		case v.stuck(job):
			job.Halt(v.now, "it did not start on the nodes that were chosen, and is planned again")
			g.Replans++
		}
	}
}

// useless reports that a job with no live attempt will never have one.
func (v *view) useless(job *store.Job) bool {
	return !slices.ContainsFunc(job.Workers(), func(id store.WorkerID) bool {
		elsewhere := v.live(id) && (job.Remote != nil || !v.run.Trains(id.Group))
		return !elsewhere && !v.standing(id).Ended() && !v.vacated(job, id)
	})
}

func (v *view) stopSuccessor(job *store.Job) {
	for _, id := range job.Workers() {
		last := v.workers[id].Last()
		if v.standing(id) == store.Errored || last.Live() && last.Job != job.After && !isRemote(last.Backend) {
			job.Halt(v.now, "%s is no longer in the job that it was to succeed", id)
		}
	}
}

// stuck reports a pinned job that the cluster has had time to start.
func (v *view) stuck(job *store.Job) bool {
	seen, _ := v.look(job)
	begins := v.run.Spec.Group(job.Parts[0].Group).Slurm.Begin != "" && !job.Immediate
	return job.Pinned && job.Fits && !begins && job.Started.IsZero() && seen != nil && seen.Stage == backend.Queued &&
		v.listings[job.Backend].Began.Sub(job.Recorded) > max(2*v.config.Slurm.PollInterval.D(), 10*time.Second)
}

func (v *view) stopRemote(job *store.Job, t tally) {
	id, remote := job.Workers()[0], job.Remote
	// The cluster's job has begun, so the rank moves back once its present task is delivered.
	back := slices.ContainsFunc(v.state.Jobs, func(home *store.Job) bool {
		return home.Remote == nil && home.Stop == "" && !home.Started.IsZero() && slices.Contains(home.Workers(), id) && !v.vacated(home, id)
	})
	job.Drain = back && v.run.Trains(id.Group)
	boot := v.run.Burst().BootTimeout.D()
	switch {
	case job.Backend == spec.Vast && job.ID != "" && remote.Lease.Sub(v.now) < v.leaseMargin():
		job.Halt(v.now, "its lease could not be renewed")
	case t.live > 0:
	case t.attempts > 0:
		last := v.workers[id].In(job.N)
		job.Halt(v.now, "%s", cmp.Or(last.Reason, "its worker has finished"))
		remote.Faulty = last.Cause == store.Unfit || last.Cause == store.Lost
	case remote.Over:
		job.Halt(v.now, "%s", cmp.Or(remote.Doing, "its worker did not need it"))
	case back || v.useless(job):
		job.Halt(v.now, "%s no longer needs it", id)
	case v.now.Sub(job.Created) > boot:
		job.Halt(v.now, "%s was not ready within boot_timeout (%s)", job, boot)
		remote.Faulty = true
	}
}

// leaseMargin is how long before its lease ends a rental is told to stop.
func (v *view) leaseMargin() time.Duration { return min(v.config.Vast.Lease.D()/4, 4*time.Minute) }

// cancelDue reports whether to ask the backend to end a job now. Agents that can stop by
// themselves get the time to, so that commands see the signal that the user chose.
func (v *view) cancelDue(job *store.Job) bool {
	if job.Stop == "" || job.ID == "" {
		return false
	}
	seen, _ := v.look(job)
	if !job.Cancelled.IsZero() {
		again := v.config.StopGrace.D() + 2*store.ClockSlack
		if job.Backend == spec.Vast {
			again = store.ClockSlack
		}
		return seen != nil && (seen.Stage != backend.Ending || job.Backend == spec.Vast) &&
			v.listings[job.Backend].Began.After(job.Cancelled.Add(again))
	}
	t := v.tally(job)
	switch {
	case job.Started.IsZero() || v.now.Sub(job.Stopped) > v.config.StopGrace.D()+5*time.Second:
		return true
	case job.Backend == spec.Vast:
		return t.live == 0 || job.Remote.Lease.Sub(v.now) < v.leaseMargin()*2/3
	}
	return t.live == 0 && (t.causes[store.Lost] != nil || v.now.Sub(t.lastEnd) > 5*time.Second)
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
		case job.After != 0 && v.state.Job(job.After) != nil:
			since = latest(since, job.Started)
		}
	}
	return since
}
