package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// Answer is what came of a request for a job.
type Answer struct {
	// ID is set if the job exists. Failure may be set as well.
	ID      string
	Failure error
	// Refusal is set if there is surely no job. A Failure with neither leaves the outcome open.
	Refusal Refusal
}

// Refusal says why a backend made no job.
type Refusal int

// The refusals.
const (
	NotRefused Refusal = iota
	// TryLater means that the same request may be taken later.
	TryLater
	// TooMany is TryLater for a request of which a part might be taken now.
	TooMany
	// Unauthorized is TryLater for a key that may not make the request.
	Unauthorized
	// OfferTaken means that the offer has gone, and that another may do.
	OfferTaken
	// Never means that waiting will not help.
	Never
)

// RecordAnswer returns the state after the answer to the request for job n.
func RecordAnswer(r *record.Run, before *record.State, n int, answer Answer, config spec.Config, now time.Time) *record.State {
	s := before.Clone()
	jobs := s.Requested(n)
	switch {
	case len(jobs) == 0 || jobs[0].HasID():
		// Another tick has given the request up, or has found the job by its name.
	case answer.ID != "":
		acceptJobs(r, s, jobs, answer, now)
	case answer.Refusal == TooMany && MayBeHalved(r, record.Request(jobs)):
		halveArray(s, jobs, jobs[0].Kind().PollInterval(config), now)
	case answer.Refusal != NotRefused:
		dropRefusedJobs(r, s, jobs, answer, config, now)
	default:
		for _, job := range jobs {
			job.MarkUnanswered(now)
		}
		s.Log(now, "job", "%s got no clear answer, and will be looked for by name: %v", jobs[0], answer.Failure)
	}
	return s
}

func acceptJobs(r *record.Run, s *record.State, jobs []*record.Job, answer Answer, now time.Time) {
	for _, job := range jobs {
		job.Accept(job.OwnID(answer.ID), now)
	}
	job := jobs[0]
	if job.Kind().Successors {
		s.Trouble(now, nextJobSubject, "")
	}
	switch can := job.Kind(); {
	case can.Billed:
		s.NoteSearch("", false)
		s.Log(now, "job", "rented %s for %s: %s at %s an hour", job.ID, job.DescribeWorkers(), job.Remote.Model, money.Dollars(job.Remote.Rate))
	case can.NamedHosts:
		// A host may turn out busy again and again, which would fill the journal.
	default:
		what, workers := describeRequest(jobs)
		s.Log(now, "job", "submitted %s for %s", what, workers)
	}
	if answer.Failure != nil {
		job.Halt(now, "%s was refused, and created all the same: %v", job, answer.Failure)
		job.BlameMachine()
		if job.Remote != nil && job.Remote.Bid > 0 { // which is how a provider answers a bid that is too low
			r.DoubtMachine(job, record.Outbid)
		}
	}
}

func dropRefusedJobs(r *record.Run, s *record.State, jobs []*record.Job, answer Answer, config spec.Config, now time.Time) {
	for _, job := range jobs {
		s.Drop(job.N)
	}
	job := jobs[0]
	can := job.Kind()
	poll := cmp.Or(can.PollInterval(config), config.Beat())
	reason := answer.Failure.Error()
	switch {
	case answer.Refusal == OfferTaken:
		wantAnotherOffer(r, s, job, now)
	case answer.Refusal == Unauthorized:
		// A key that may search but not rent would use up the day's searches.
		s.Pause(now, job.Backend, record.Hold{Until: now.Add(10 * poll), Reason: reason})
	case answer.Refusal == Never && can.Billed:
		s.Pause(now, job.Backend, record.FinalHold(now, reason))
	case answer.Refusal == TryLater || answer.Refusal == TooMany || job.After != 0: // the run can do without a successor
		s.Pause(now, job.Backend, record.Hold{Until: now.Add(poll), Reason: reason})
		warnOfStall(s, job, answer, now)
	default:
		_, workers := describeRequest(jobs)
		s.Enter(now, record.Errored, fmt.Sprintf("the job for %s was not accepted: %s", workers, reason))
	}
}

// wantAnotherOffer puts a job's worker back at the head of the wants, so that the same tick can try again.
func wantAnotherOffer(r *record.Run, s *record.State, job *record.Job, now time.Time) {
	if s.Phase.Ended() {
		return
	}
	want := &record.Want{Backend: record.Elsewhere, To: r.Burst().To, Parts: job.Parts, Min: 1, Planned: now}
	s.Wants = slices.Insert(s.Wants, 0, want)
}
