package reconcile

import (
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
)

// sighting is what its backend's listing says of a job. If it is neither listed nor absent,
// nothing is known.
type sighting struct {
	listing.Seen
	listed bool
	// absent means that a good listing, which began after the job was sure to show, lacks it.
	absent bool
}

func (s Snapshot) sight(job *record.Job) sighting {
	l := s.Listings[job.Backend]
	if l == nil {
		return sighting{}
	}
	if seen, listed := l.Find(record.JobName(s.Installation, s.Run.ID, job.RequestNumber()), job); listed {
		return sighting{Seen: seen, listed: true}
	}
	requestEnded := job.Recorded
	if !job.HasID() {
		requestEnded = job.Unclear
	}
	askedSince := !requestEnded.IsZero() && l.Began.After(requestEnded.Add(record.ClockSlack))
	askedItsCluster := slices.Contains(l.Scopes, listing.Scope(job.ID))
	wouldShowIt := s.Run.Spec.Group(job.Group()).Script == nil || slices.Contains(l.Scopes, listing.WithScripts)
	return sighting{absent: askedSince && askedItsCluster && wouldShowIt}
}

// listedAt is when the listing of a job's backend began. There must be one.
func (s Snapshot) listedAt(job *record.Job) time.Time { return s.Listings[job.Backend].Began }

// fate is what has become of a job.
type fate struct {
	listing.Seen
	ended bool
	// vanished means that it has left the listing, and that nothing says how it ended.
	vanished bool
}

func (s Snapshot) fateOf(job *record.Job) fate {
	fate := s.reportedFate(job)
	if s.KilledForMemory[job.N] {
		fate.Cause, fate.Detail = record.Failed, "was killed for exceeding its memory limit"
	}
	if fate.Cause != record.Cancelled {
		return fate
	}
	// A cluster cancels a job whose launch fails on one of its nodes, which looks like the user's doing.
	// A node that has run one of the job's workers must have failed some other job.
	for _, node := range s.FailedNodes[job.N] {
		if !s.hadWorkerOn(job, node) {
			fate.Cause, fate.Detail = record.Lost, "could not be launched on "+node
		}
	}
	return fate
}

func (s Snapshot) hadWorkerOn(job *record.Job, node string) bool {
	return slices.ContainsFunc(s.workersOf(job), func(id record.WorkerID) bool {
		a := s.Workers[id].In(job.N)
		return a != nil && a.Host == node
	})
}

// JobsCancelledByOthers lists the jobs on a cluster's nodes that have ended as cancelled, though not by fedsub.
func (s Snapshot) JobsCancelledByOthers() (jobs []*record.Job) {
	for _, job := range s.State.Jobs {
		fate := s.reportedFate(job)
		if job.Kind().Placement == kind.OnNodes && !job.Halted() && fate.ended && fate.Cause == record.Cancelled {
			jobs = append(jobs, job)
		}
	}
	return jobs
}

func (s Snapshot) reportedFate(job *record.Job) fate {
	sighting := s.sight(job)
	if sighting.listed {
		return fate{Seen: sighting.Seen, ended: sighting.Stage == listing.Ended}
	}
	if !sighting.absent || !job.HasID() {
		return fate{}
	}
	if !job.Kind().AbsenceMeansEnded {
		absentAfterCancel := job.Step() == record.JobCancelling && s.listedAt(job).After(job.Cancelled)
		return fate{Seen: listing.Seen{Detail: "is gone"}, ended: absentAfterCancel}
	}
	beatSinceListing := s.attemptsIn(job).lastBeat.After(s.listedAt(job).Add(record.ClockSlack))
	if beatSinceListing {
		return fate{} // it is alive, so the listing is of another cluster
	}
	if recalled := s.Recalled[job.N]; recalled.Stage == listing.Ended {
		return fate{Seen: recalled, ended: true}
	}
	if s.awaitsAccounting(job) {
		return fate{}
	}
	return fate{Seen: listing.Seen{Detail: "has left the queue"}, ended: true, vanished: true}
}

// pollsForAccounting is for how many poll intervals accounting may fail before a run does without it.
// Some sites never let users ask.
const pollsForAccounting = 5

// awaitsAccounting reports an absent job whose end matters to the run, and may yet be explained.
func (s Snapshot) awaitsAccounting(job *record.Job) bool {
	if !s.AccountingSilent || !job.Kind().ForgetsEndedJobs || job.Halted() {
		return false
	}
	mayHaveBeenCutShort := job.Slot && !job.Spent || slices.ContainsFunc(s.workersOf(job), s.hasWorkLeft)
	return !s.LastChanceToRecall(job) && mayHaveBeenCutShort
}

// LastChanceToRecall reports that an absent job is dropped now, whether or not accounting answers.
func (s Snapshot) LastChanceToRecall(job *record.Job) bool {
	patience := pollsForAccounting * job.Kind().PollInterval(s.Config)
	return !job.Missing.IsZero() && s.listedAt(job).Sub(job.Missing) >= patience
}

// AnyJobEnded reports whether the listings show the end of any of the run's jobs.
func (s Snapshot) AnyJobEnded() bool {
	return slices.ContainsFunc(s.State.Jobs, func(job *record.Job) bool { return s.fateOf(job).ended })
}

// JobsToRecall lists the jobs whose ends only the backend's accounting could explain.
func (s Snapshot) JobsToRecall() (jobs []*record.Job) {
	for _, job := range s.State.Jobs {
		if job.Kind().ForgetsEndedJobs && !job.Halted() && s.fateOf(job).vanished {
			jobs = append(jobs, job)
		}
	}
	return jobs
}

// MatchRecalled finds the jobs among accounting's answers, and returns what it says of them by their
// numbers. Ids are reused, so an answer must bear the job's name, unless that is a script's own.
func (s Snapshot) MatchRecalled(jobs []*record.Job, answers []listing.Seen) map[int]listing.Seen {
	unnamed := slices.Clone(answers)
	for i := range unnamed {
		unnamed[i].Name = ""
	}
	index := listing.NewIndex(listing.Listing{Jobs: slices.Concat(answers, unnamed)})
	recalled := map[int]listing.Seen{}
	for _, job := range jobs {
		name := record.JobName(s.Installation, s.Run.ID, job.RequestNumber())
		if s.Run.Spec.Group(job.Group()).Script != nil {
			name = ""
		}
		if seen, found := index.Find(name, job); found {
			recalled[job.N] = seen
		}
	}
	return recalled
}

// Awaited is the time of the last event that should soon show in a backend's listing, such as a
// job's end or a request with no answer. It is zero if there is none.
func (s Snapshot) Awaited(backend string) (since time.Time) {
	for _, job := range s.State.Jobs {
		if job.Backend == backend {
			since = record.Latest(since, s.awaitedOf(job))
		}
	}
	return since
}

func (s Snapshot) awaitedOf(job *record.Job) time.Time {
	attempts := s.attemptsIn(job)
	switch {
	case !job.HasID():
		return job.Unclear
	case job.Step() == record.JobCancelling:
		return job.Cancelled
	case job.Kind().Billed:
		return time.Time{} // a rental does not end until it is cancelled
	case job.Slot && !job.Spent && (attempts.lastCause == record.Done || attempts.lastCause == record.Failed):
		return time.Time{} // it is between two ranks
	case attempts.allLeft():
		return attempts.lastEnd
	case job.Halted() && attempts.count == 0:
		return job.Stopped // its cancel waits for a query that works
	case job.Spent, s.predecessor(job) != nil:
		return job.Started // one that found no work ends at once, and a successor starts when its predecessor ends
	}
	return time.Time{}
}
