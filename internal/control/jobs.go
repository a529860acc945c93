package control

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

const (
	// maxDuds is how many jobs in a row may end before a worker starts. Rentals get more, as a bad
	// machine says little about the next.
	maxDuds       = 3
	maxRentalDuds = 8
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
			job.Remote.Faulty = job.Remote.Faulty || job.Stop == "" && job.Running.IsZero() && v.now.Before(job.Remote.Lease)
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
		if !slices.ContainsFunc(v.state.Jobs, func(job *record.Job) bool { return job.Backend == name }) {
			delete(v.state.Troubles, subjects[name])
		} else if l := v.listings[name]; l != nil {
			v.state.Trouble(v.now, subjects[name], l.Trouble)
		}
	}
}

func (v *view) follow(job *record.Job, seen *listing.Seen) {
	if job.ID == "" {
		job.ID, job.Recorded = seen.ID, v.now
		v.state.Log(v.now, "job", "found %s by its name", job)
	}
	job.Missing = time.Time{}
	job.Released = job.Released || seen.Stage != listing.Held
	switch seen.Stage {
	case listing.Held, listing.Queued:
		job.Wait = strings.Trim(job.Forecast+"; "+seen.Detail, "; ")
		if seen.Fatal && job.Stop == "" && job.After == 0 && !job.Pinned {
			v.state.Enter(v.now, record.Errored, fmt.Sprintf("%s will never start: %s", job, seen.Detail))
		}
	case listing.Running:
		job.Wait = ""
		if job.Running.IsZero() {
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
	if seen.Stage == listing.Ending {
		job.Halt(v.now, "%s %s", job, seen.Detail)
		remote.Faulty = true
	} else if seen.Rate > remote.Rate*1.02+0.0005 {
		job.Halt(v.now, "%s costs %s an hour, not the %s offered", job, money.Dollars(seen.Rate), money.Dollars(remote.Rate))
		remote.Faulty, remote.Rate = true, seen.Rate
	}
}

// seek handles a request that has no answer. It is given up only when it is surely over and later
// listings lack its name. Should the job appear even so, it never works, and the sweep ends it.
func (v *view) seek(job *record.Job, absent bool) {
	switch {
	case job.Unclear.IsZero():
		patience := backend.SubmitTimeout + time.Minute
		if job.Remote == nil {
			// Its requester may have died on another host. Being wrong about that costs no money.
			patience = min(patience, v.config.HeartbeatTimeout.D())
		}
		if v.orphans[job.N] || v.now.Sub(job.Created) > patience {
			job.Unclear = v.now
		}
	// A rental may take a while to show, so a listing from that while is no miss.
	case absent && (job.Backend != spec.Vast || v.listings[spec.Vast].Began.Sub(job.Unclear) > v.config.Vast.PollInterval.D() && v.missedTwice(job)):
		v.state.Drop(job.N)
		v.state.Log(v.now, "job", "%s never arrived", job)
	}
}

func (v *view) missedTwice(job *record.Job) bool {
	began := v.listings[job.Backend].Began
	if job.Missing.IsZero() {
		job.Missing = began
	}
	return began.After(job.Missing)
}

// bury forgets a job that has ended, once its attempts are settled, and draws the consequences.
func (v *view) bury(job *record.Job, end listing.Seen) {
	t := v.tally(job)
	if t.live > 0 || t.causes[record.Signalled] != nil {
		return
	}
	v.state.Drop(job.N)
	v.buried = append(v.buried, job)
	delete(v.state.Troubles, job.String())
	switch {
	case declined(job):
	case job.Stop != "":
		v.state.Log(v.now, "job", "%s is gone: %s", job, job.Stop)
	default:
		v.state.Log(v.now, "job", "%s %s", job, end.Detail)
	}
	needed := slices.ContainsFunc(job.Workers(), func(id record.WorkerID) bool { return !v.standing(id).Ended() })
	own := job.Stop == "" && needed
	switch {
	case t.causes[record.Cancelled] != nil:
		v.state.Enter(v.now, record.Aborted, t.causes[record.Cancelled].Reason)
	case own && end.Cause == record.Cancelled:
		v.state.Enter(v.now, record.Aborted, fmt.Sprintf("%s was cancelled outside fedsub", job))
	case own && end.Detail == vanished && job.Started.IsZero():
		v.state.Enter(v.now, record.Aborted, fmt.Sprintf("%s left the queue without starting, most likely by scancel; `fedsub resume` submits it again", job))
	case own && end.Fatal:
		v.state.Enter(v.now, record.Errored, fmt.Sprintf("%s %s: it could not be run before slurm.deadline", job, end.Detail))
	}
	g := v.state.Groups[job.Parts[0].Group]
	faulty := job.Remote != nil && job.Remote.Faulty
	switch {
	case t.attempts > 0 && t.causes[record.Unfit] == nil:
		delete(g.FalseStarts, job.Backend)
	case job.Backend == spec.Vast && faulty:
		if v.dud(g, job) >= maxRentalDuds {
			v.state.Pause(v.now, spec.Vast, record.Hold{Final: true, Until: v.now.Add(time.Hour),
				Reason: fmt.Sprintf("%d rentals in a row were of no use; the last because %s", maxRentalDuds, job.Stop)})
		}
	case t.attempts == 0 && own && job.Remote == nil && end.Cause != record.Preempted && v.anyPending(job):
		if v.dud(g, job) >= maxDuds {
			v.state.Enter(v.now, record.Errored, fmt.Sprintf(
				"%d jobs in a row ended before a worker started; the last, %s, %s. Its output is in %s, and `fedsub doctor --submit` tests the nodes",
				maxDuds, job, end.Detail, v.run.JobLog(job.N)))
		}
	}
}

// declined reports a job that only found its host busy or away. That can go on for weeks, so such
// a job leaves no trace but the reason in the host's record.
func declined(job *record.Job) bool { return job.Backend == spec.SSH && job.Started.IsZero() }

func (v *view) anyPending(job *record.Job) bool {
	return slices.ContainsFunc(job.Workers(), func(id record.WorkerID) bool { return v.standing(id) == record.Pending })
}

func (v *view) dud(g *record.Group, job *record.Job) int {
	if g.FalseStarts == nil {
		g.FalseStarts = map[string]int{}
	}
	g.FalseStarts[job.Backend]++
	return g.FalseStarts[job.Backend]
}
