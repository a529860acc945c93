package reconcile

import (
	"cmp"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
)

// timeToEndByItself is how long a job whose workers have left is given before it is stopped.
const timeToEndByItself = 15 * time.Second

// stopJobs asks the jobs that are of no more use to stop.
func stopJobs(d *draft) {
	for _, job := range d.State.Jobs {
		if !job.Halted() {
			stopJobIfUseless(d, job)
		}
	}
}

func stopJobIfUseless(d *draft, job *record.Job) {
	attempts, group := d.attemptsIn(job), d.State.Groups[job.Group()]
	endsByItself := group.Outcome == record.Finished && job.HasStarted() && attempts.live == 0
	switch {
	case group.Ended() && !endsByItself:
		job.Halt(d.now, "%s", group.Reason)
	case d.awaitsSignalsCause(job):
	case job.Remote != nil:
		stopRemoteJobIfUseless(d, job, attempts)
	case !job.HasStarted() && !job.Slot && d.overtaken(job):
		job.Halt(d.now, "some of its workers have started in another job")
	case d.predecessor(job) != nil:
		if failed, _ := d.failures(job.Workers()); failed > 0 || d.overtaken(job) {
			job.Halt(d.now, "some of its workers are no longer in the job that it was to succeed")
		}
	case attempts.live == 0 && !d.anyWorkerNeeds(job):
		// A job ends by itself when its agents leave. One that went silent may never.
		lingers := d.now.Sub(record.Latest(attempts.lastEnd, job.Started)) > timeToEndByItself
		if !job.HasStarted() || attempts.anyEnded(record.Lost) || lingers {
			job.Halt(d.now, "none of its workers needs it")
		}
	case d.missedItsNodes(job):
		job.Halt(d.now, "it did not start on the nodes that were chosen, and is planned again")
		group.Replans++
	}
}

// anyWorkerNeeds reports that a job with no live attempt may yet have one.
func (d *draft) anyWorkerNeeds(job *record.Job) bool {
	if job.Slot {
		return d.slotIsNeeded(job)
	}
	return slices.ContainsFunc(job.Workers(), func(id record.WorkerID) bool {
		// A trainer that runs elsewhere moves back to a job on the run's own backend. No other worker moves.
		mayMoveHere := job.Remote == nil && d.Run.Trains(id.Group)
		staysElsewhere := d.isLive(id) && !mayMoveHere
		return !staysElsewhere && d.hasWorkLeft(id) && d.mayStillRun(job, id)
	})
}

// overtaken reports that another job on the run's own backend runs some of a job's workers. If this
// job stayed queued, its other workers could wait for GPUs that those hold, and those for a quorum.
func (d *draft) overtaken(job *record.Job) bool {
	return slices.ContainsFunc(job.Workers(), func(id record.WorkerID) bool {
		last := d.Workers[id].Last()
		return last.Live() && !last.Kind().Remote && last.Job != job.N && last.Job != job.After
	})
}

// missedItsNodes reports a job that was pinned to free nodes, and is still queued though the cluster
// has had time to start it.
func (d *draft) missedItsNodes(job *record.Job) bool {
	shouldStartAtOnce := job.Pinned && job.Fits && !d.Run.HasBeginTime(job)
	if !shouldStartAtOnce || job.HasStarted() || d.sight(job).Stage != listing.Queued {
		return false
	}
	patience := max(2*job.Kind().PollInterval(d.Config), 10*time.Second)
	return d.listedAt(job).Sub(job.Recorded) > patience
}

func stopRemoteJobIfUseless(d *draft, job *record.Job, attempts jobAttempts) {
	id, billed := job.FirstWorker(), job.Kind().Billed
	hasPlaceAtHome := d.hasStartedJobAtHome(id)
	// A trainer moves back once it has delivered its present task.
	job.Drain = hasPlaceAtHome && d.Run.Trains(id.Group)
	bootTimeout := d.Run.Burst().BootTimeout.D()
	switch {
	case billed && job.HasID() && d.leaseIsEnding(job):
		job.Halt(d.now, "its lease could not be renewed")
	case attempts.live > 0:
		if billed && d.Run.Trains(id.Group) && d.idleTooLong(job) {
			stopIdleRental(d, job)
		}
	case attempts.count > 0:
		last := d.Workers[id].In(job.N)
		job.Halt(d.now, "%s", cmp.Or(last.Reason, "its worker has finished"))
		blameForAttempt(d, job, last)
	case job.Remote.Over:
		job.Halt(d.now, "%s", cmp.Or(job.Remote.Doing, "its worker did not need it"))
	case hasPlaceAtHome || !d.anyWorkerNeeds(job):
		job.Halt(d.now, "%s no longer needs it", id)
	case d.now.Sub(job.Created) > bootTimeout:
		job.Halt(d.now, "%s was not ready within boot_timeout (%s)", job, bootTimeout)
		blameLateMachine(d, job)
	}
}

// hasStartedJobAtHome reports that a job on the run's own backend has begun, and can take the worker.
func (d *draft) hasStartedJobAtHome(id record.WorkerID) bool {
	return slices.ContainsFunc(d.State.Jobs, func(job *record.Job) bool {
		working := job.Remote == nil && job.HasStarted() && !job.Halted()
		return working && job.Holds(id) && d.mayStillRun(job, id)
	})
}

// idleTooLong reports a trainer's rental that has waited idle_timeout for its round to close.
// A group that lacks a quorum is left to settleTrainers, which stops all its jobs together.
func (d *draft) idleTooLong(job *record.Job) bool {
	starved := !d.State.Groups[job.Group()].Starved.IsZero()
	if job.Remote.Idle.IsZero() || starved {
		return false
	}
	idleSince := record.Latest(job.Remote.Idle, d.State.Rounds.Opened)
	return d.now.Sub(idleSince) > d.Run.Spec.Federate.IdleTimeout.D()
}

func stopIdleRental(d *draft, job *record.Job) {
	job.Halt(d.now, "it had nothing to do for idle_timeout (%s)", d.Run.Spec.Federate.IdleTimeout.D())
	beginRest(d, job.FirstWorker())
}
