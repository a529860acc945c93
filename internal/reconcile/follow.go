package reconcile

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
)

// followJobs records what the listings say of each job, and drops the jobs that are gone.
func followJobs(d *draft) {
	for _, job := range slices.Clone(d.State.Jobs) {
		sighting := d.sight(job)
		switch {
		case sighting.listed:
			followListedJob(d, job, sighting.Seen)
		case job.Step() == record.JobRequested:
			followRequest(d, job)
		case job.Step() == record.JobUnanswered && sighting.absent:
			followMissingRequest(d, job)
		case sighting.absent && !job.Kind().AbsenceMeansEnded:
			followMissingJob(d, job)
		case sighting.absent && d.awaitsAccounting(job):
			noteMissing(d, job)
		}
		attempts := d.attemptsIn(job)
		job.Spent = d.isSpent(job)
		attemptsSettled := attempts.live == 0 && !attempts.anyEnded(record.Signalled)
		if fate := d.fateOf(job); fate.ended && attemptsSettled {
			dropEndedJob(d, job, fate)
		}
	}
	noteUnreachableBackends(d)
}

func followListedJob(d *draft, job *record.Job, seen listing.Seen) {
	if !job.HasID() {
		job.Accept(seen.ID, d.now)
		if speaksForRequest(job) {
			d.State.Log(d.now, "job", "found %s by its name", job)
		}
	}
	job.Missing = time.Time{}
	if seen.Stage != listing.Held {
		job.Release()
	}
	switch seen.Stage {
	case listing.Held, listing.Queued:
		job.Wait = strings.Trim(job.Forecast+"; "+seen.Detail, "; ")
		if d.Run.Spec.Group(job.Group()).Script != nil {
			job.Running = time.Time{} // it may have been requeued
		}
		// The run can do without a successor while its predecessor lasts, and a pinned job is planned again.
		essential := !job.Halted() && d.predecessor(job) == nil && !job.Pinned
		if essential && seen.TooLarge() && d.Run.HalveJobs(d.State, job) {
			job.Halt(d.now, "it is too large for the site, and its workers go in smaller jobs: %s", seen.Detail)
		} else if seen.Fatal && essential {
			d.State.Enter(d.now, record.Errored, fmt.Sprintf("%s will never start: %s", job, seen.Detail))
		}
	case listing.Suspended:
		d.State.Trouble(d.now, job.String(), fmt.Sprintf("%s is suspended, and goes on when %s lets it", job, job.Kind().Service))
	case listing.Running:
		if job.Remote == nil { // for a remote job this subject is its ferry's
			d.State.Trouble(d.now, job.String(), "")
		}
		job.Wait = ""
		job.Time = max(job.Time, seen.Time)
		if job.Running.IsZero() {
			job.Running = d.now
		}
	}
	if job.Kind().Billed && !job.Halted() {
		followRental(d, job, seen)
	}
}

func followRental(d *draft, job *record.Job, seen listing.Seen) {
	remote := job.Remote
	if len(seen.Endpoints) > 0 {
		remote.Endpoints = seen.Endpoints
	}
	overcharges := seen.Rate > remote.Rate*1.02+0.0005 // beyond what rounding explains
	switch {
	case seen.Stage == listing.Ending:
		job.Halt(d.now, "%s %s", job, seen.Detail)
		blameDeadRental(d, job, seen)
	case overcharges:
		job.Halt(d.now, "%s costs %s an hour, not the %s offered", job, money.Dollars(seen.Rate), money.Dollars(remote.Rate))
		job.BlameMachine()
		remote.Rate = seen.Rate
	}
}

// followRequest marks a request as unanswered once it is surely over.
func followRequest(d *draft, job *record.Job) {
	patience := record.SubmitTimeout + time.Minute
	if job.Remote == nil {
		// Its requester may have died on another host. Being wrong about that costs no money.
		patience = min(patience, d.Config.HeartbeatTimeout.D())
	}
	if d.RequesterDied[job.N] || d.now.Sub(job.Created) > patience {
		job.MarkUnanswered(d.now)
	}
}

// followMissingRequest gives up an unanswered request that later listings lack. Should its job
// appear even so, it never works, and the sweep ends it.
func followMissingRequest(d *draft, job *record.Job) {
	if d.Unwatched[job.N] {
		return
	}
	if can := job.Kind(); !can.AbsenceMeansEnded {
		hadTimeToShow := d.listedAt(job).Sub(job.Unclear) > can.PollInterval(d.Config)
		if !hadTimeToShow {
			return
		}
		noteMissing(d, job)
		if !d.missingTwice(job) {
			return
		}
	}
	d.State.Drop(job.N)
	if speaksForRequest(job) {
		d.State.Log(d.now, "job", "%s never arrived", job)
	}
}

// followMissingJob stops a job that two listings lack, on a backend where one proves nothing.
func followMissingJob(d *draft, job *record.Job) {
	noteMissing(d, job)
	if !d.missingTwice(job) {
		return
	}
	neverBooted := !job.Halted() && job.Running.IsZero()
	leaseRuns := job.Remote != nil && d.now.Before(job.Remote.Lease)
	if neverBooted && leaseRuns {
		job.BlameMachine()
	}
	job.Halt(d.now, "%s is no longer listed", job)
}

func noteMissing(d *draft, job *record.Job) {
	if job.Missing.IsZero() {
		job.Missing = d.listedAt(job)
	}
}

// missingTwice reports that the present listing is a later one than the first that lacked the job.
func (d *draft) missingTwice(job *record.Job) bool { return d.listedAt(job).After(job.Missing) }

func noteUnreachableBackends(d *draft) {
	for _, backend := range kind.All {
		if !backend.SharesListing() {
			continue
		}
		hasJob := slices.ContainsFunc(d.State.Jobs, func(job *record.Job) bool { return job.Backend == backend.Name })
		if !hasJob {
			// With no job there, nothing would ever find out that the trouble is over.
			delete(d.State.Troubles, backend.Service)
		} else if l := d.Listings[backend.Name]; l != nil {
			d.State.Trouble(d.now, backend.Service, l.Trouble)
		}
	}
}
