package reconcile

import (
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
)

// Snapshot is all that a decision about one run rests on.
type Snapshot struct {
	Run    *record.Run
	State  *record.State
	Config spec.Config
	// Workers and taken are set by SetWorkers.
	Workers record.Workers
	taken   map[int][]record.WorkerID

	// Installation is the mark in the names of this home's jobs, and Host is where the tick runs.
	Installation, Host string
	// JobLog only builds the path of a job's log, for messages.
	JobLog func(*record.Job) string

	// Listings are by backend, and lack those that were not asked. Workers are read after any
	// listing that shows an end, so a job's last record is at hand whenever its end is.
	Listings map[string]*listing.Index
	// Recalled is what accounting knows of jobs that have left their listing, by job number.
	Recalled map[int]listing.Seen
	// AccountingSilent means that Recalled is empty only because accounting has not answered.
	AccountingSilent bool
	// FailedNodes has, by job number, those of a cancelled job's nodes on which launching has failed.
	FailedNodes map[int][]string
	// KilledForMemory has the jobs whose logs say that they were killed for using too much memory.
	KilledForMemory map[int]bool
	// WrongArchitecture has the jobs whose logs say that their nodes cannot run the agent's program.
	WrongArchitecture map[int]bool
	// RequesterDied has the jobs whose requester died before it recorded an answer.
	RequesterDied map[int]bool
	// Unwatched has the unanswered requests whose jobs no sweep would look for if they were given up now.
	Unwatched map[int]bool
	// OwesNothing has the trainers' ranks for which the inbox named InboxRead has no work. It is nil unless MayRest.
	OwesNothing map[int]bool
	InboxRead   string
	// Accounts is nil unless the run has rentals that this tick may look after.
	Accounts *Accounts
}

// SameJobs reports whether a snapshot that was taken with one state still speaks for the other.
// Rounds may commit in between, but workers and listings say nothing about jobs that came later.
// And a tick that read the workers earlier must not undo what a later tick has concluded from them.
func SameJobs(a, b *record.State) bool {
	sameJob := func(a, b *record.Job) bool {
		sameIdentity := a.N == b.N && a.ID == b.ID
		sameProgress := a.HasStarted() == b.HasStarted() && a.Spent == b.Spent && len(a.Left) == len(b.Left)
		return sameIdentity && sameProgress
	}
	sameRun := a.Life == b.Life && a.LastJob == b.LastJob && a.Clean == b.Clean && a.Phase == b.Phase
	return sameRun && slices.EqualFunc(a.Jobs, b.Jobs, sameJob) && slices.EqualFunc(a.Wants, b.Wants, (*record.Want).Same)
}

// isLive reports whether a worker is running now.
func (s Snapshot) isLive(id record.WorkerID) bool { return s.Workers[id].Last().Live() }

// isLiveRemotely reports whether a worker is running on a host or a rental.
func (s Snapshot) isLiveRemotely(id record.WorkerID) bool {
	return s.isLive(id) && s.Workers[id].Last().Kind().Remote
}

func (s Snapshot) standing(id record.WorkerID) record.Phase {
	phase, _ := s.Run.Standing(s.State, id, s.Workers[id])
	return phase
}

func (s Snapshot) isPending(id record.WorkerID) bool { return s.standing(id) == record.Pending }

// hasWorkLeft reports that a worker is running, or is yet to.
func (s Snapshot) hasWorkLeft(id record.WorkerID) bool { return !s.standing(id).Ended() }

// failures counts the workers that have been given up on, and returns the first one's reason.
func (s Snapshot) failures(ids []record.WorkerID) (count int, firstReason string) {
	for _, id := range ids {
		phase, reason := s.Run.Standing(s.State, id, s.Workers[id])
		if phase != record.Errored {
			continue
		}
		if count == 0 {
			firstReason = reason
		}
		count++
	}
	return count, firstReason
}

// runningTrainers are the federated group's workers that are running now.
func (s Snapshot) runningTrainers() clients.Crew {
	crew := clients.Crew{}
	for _, id := range record.Members(s.Run.Spec.Group(s.Run.Spec.Federate.Group)) {
		if s.isLive(id) {
			crew[id.Rank] = clients.PlaceOf(s.Workers[id].Last())
		}
	}
	return crew
}

// makesQuorum reports whether a crew alone could bring the open round to its quorum.
func (s Snapshot) makesQuorum(crew clients.Crew) bool {
	return clients.Quorate(&s.Run.Spec, s.State.Rounds, crew)
}

// jobAttempts sums up the newest attempt of each worker in one job.
type jobAttempts struct {
	count, live int
	// ended has one attempt for each cause with which any has ended.
	ended   map[record.Cause]*record.Attempt
	lastEnd time.Time
	// lastCause is that of the attempt that ended last.
	lastCause record.Cause
	lastBeat  time.Time // of those that are live
}

func (a jobAttempts) anyEnded(cause record.Cause) bool { return a.ended[cause] != nil }

// allLeft reports that the job has had attempts, and that none of them is live.
func (a jobAttempts) allLeft() bool { return a.count > 0 && a.live == 0 }

func (s Snapshot) attemptsIn(job *record.Job) jobAttempts {
	attempts := jobAttempts{ended: map[record.Cause]*record.Attempt{}}
	for _, id := range s.workersOf(job) {
		a := s.Workers[id].In(job.N)
		if a == nil {
			continue
		}
		attempts.count++
		if a.Live() {
			attempts.live++
			attempts.lastBeat = record.Latest(attempts.lastBeat, a.Beat)
		} else {
			attempts.ended[a.Cause] = a
			if !a.End.Before(attempts.lastEnd) {
				attempts.lastEnd, attempts.lastCause = a.End, a.Cause
			}
		}
	}
	return attempts
}

// isSpent reports that all of a job's workers have left it.
func (s Snapshot) isSpent(job *record.Job) bool {
	attempts := s.attemptsIn(job)
	allHaveEnded := !job.Slot && attempts.count == len(job.Workers())
	return attempts.live == 0 && (job.AllHaveLeft() || allHaveEnded)
}

// awaitsSignalsCause reports that a worker of the job was sent SIGTERM, and that the backend has yet
// to say why. To stop the job now would pass a user's own cancel off as fedsub's.
func (s Snapshot) awaitsSignalsCause(job *record.Job) bool {
	return s.attemptsIn(job).anyEnded(record.Signalled)
}

// keepsRunning reports that a job has live workers and is not about to end.
func (s Snapshot) keepsRunning(job *record.Job) bool {
	attempts := s.attemptsIn(job)
	ending := attempts.anyEnded(record.Limit) || attempts.anyEnded(record.Preempted) || attempts.anyEnded(record.Signalled)
	return attempts.live > 0 && !ending
}

// predecessor returns the job that a successor waits for, or nil once that one is gone.
func (s Snapshot) predecessor(job *record.Job) *record.Job { return s.State.Job(job.After) }

// mayStillRun reports that a job runs one of its workers, or may yet start it.
func (d *draft) mayStillRun(job *record.Job, id record.WorkerID) bool {
	worker := d.Workers[id]
	if a := worker.In(job.N); a != nil {
		return a.Live() || a.Cause == record.Signalled
	}
	hasLeft := slices.Contains(job.Left, id.Rank)
	if hasLeft || job.Slot && worker.HasStarted() || !d.Run.Suits(d.State, job, id, worker) {
		return false
	}
	began := record.Latest(job.Started, job.Running)
	if began.IsZero() || job.Remote != nil {
		return true
	}
	last := worker.Last()
	if last.Live() {
		// The job's agent waits for a trainer to come back from another machine, and for no other worker.
		return d.Run.Trains(id.Group) && last.Kind().Remote
	}
	if last != nil {
		began = record.Latest(began, last.End)
	}
	// An agent that has not claimed a free rank in all this time never started.
	return d.now.Sub(began) <= d.timeToClaim()
}
