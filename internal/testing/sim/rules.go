package sim

import (
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// began checks a command that is about to start.
func (w *world) began(c *command) {
	r := c.run
	once := r.Batch(c.id.Group) && r.Spec.Group(c.id.Group).Gang == ""
	for _, other := range w.commands {
		if other.run != r || other.id != c.id {
			continue
		}
		// A far machine takes one order at a time from whichever ferry has the attempt.
		handedOver := c.remote && other.attempt.N == c.attempt.N && other.by != c.by
		if other.end > w.now && !handedOver && !w.silenced(other) && !w.silenced(c) {
			w.fail(OneOwner, "%s runs %s while %s still does", c.by, c.id, other.by)
		}
		// Between a command's exit and its record, a process can be lost. Then it runs again.
		disturbed := other.by.killed || other.by.signalled || w.silenced(other) || other.remote && !w.reach(other.box)
		finished := once && other.succeeded(w.now) && !r.Spec.Group(c.id.Group).Checkpoint && other.attempt.Life == c.attempt.Life
		if finished && !disturbed && !w.overtakenAtStart(c, other) {
			w.fail(RunsOnce, "%s runs %s, which has finished under %s", c.by, c.id, other.by)
		}
	}
	w.checkMaxParallel(c)
	if v, err := r.Worker(c.id).Read(); err == nil && once && slices.ContainsFunc(v.Value.Attempts, func(a *record.Attempt) bool { return a.Cause == record.Done && a.N < c.attempt.N }) {
		w.fail(RunsOnce, "%s runs %s, which is recorded as finished", c.by, c.id)
	}
	if j := r.scancel; j != nil && c.attempt.Job > j.record.N && c.attempt.Backend == spec.Slurm && slices.Contains(r.stopped, c.id) {
		holder := r.state.Value.Job(c.attempt.Job)
		isSuccessor := holder != nil && holder.After == j.record.N
		requestedKnowingly := holder != nil && holder.Created.After(r.scancelAt) && !requestedUnawares(holder, j, r.frozenAtScancel[c.id])
		if (isSuccessor || requestedKnowingly) && !w.hadFailedItsCheck(c, j) {
			w.fail(Scancel, "%s runs %s after the user cancelled job %d", c.by, c.id, j.record.N)
		}
	}
}

// requestedUnawares is the one case in which a job that was requested after a scancel may work until the
// run is aborted. No agent felt it, as the cancelled job was still queued or the worker's agent was frozen,
// and no listing had shown its end yet.
// No check can prevent that, since a scancel can come between any listing and the next request.
func requestedUnawares(job *record.Job, cancelled *slurmJob, agentWasFrozen bool) bool {
	wasQueued := len(cancelled.tasks) == 0
	return (wasQueued || agentWasFrozen) && (len(cancelled.told) == 0 || cancelled.firstTold.After(job.Created))
}

// checkMaxParallel counts the commands of a group that run beside one that is about to start.
func (w *world) checkMaxParallel(c *command) {
	limit, beside := c.run.Spec.Group(c.id.Group).MaxParallel, 0
	for _, other := range w.commands {
		sameGroup := other.run == c.run && other.id.Group == c.id.Group && other.id != c.id
		if sameGroup && other.end > w.now && !w.silenced(other) {
			beside++
		}
	}
	if limit > 0 && beside >= limit && !w.silenced(c) {
		w.fail(Throttled, "%s runs %s beside %d others, and max_parallel is %d", c.by, c.id, beside, limit)
	}
}

// overtakenAtStart is the one case in which a command may start although another, undisturbed, has
// finished its work. Its agent was frozen between its last check of ownership and the start, for
// long enough to be given up on, and the other is the replacement that ran meanwhile. No check can
// prevent that, since a process can be frozen after any check.
func (w *world) overtakenAtStart(c, other *command) bool {
	frozenSinceCheck := c.by.frozen - c.frozenAtCheck
	replacedSinceCheck := other.attempt.N > c.attempt.N && other.start >= c.checkedAt
	return frozenSinceCheck >= w.config.HeartbeatTimeout.D()*2/3 && replacedSinceCheck
}

func (c *command) succeeded(now time.Duration) bool { return c.end <= now && c.code == 0 && !c.saved }

// silenced reports that a command's owner was out of touch for long enough to be given up on.
func (w *world) silenced(c *command) bool {
	timeout := w.config.HeartbeatTimeout.D()
	return c.by.frozen >= timeout*2/3 || c.remote && (c.by.killed || c.box.cutUntil > 0 && c.box.cutUntil+w.config.Beat() > c.start)
}

// requested checks a request that reaches a backend.
func (w *world) requested(name string) {
	if w.names[name] {
		w.fail(OneRequest, "%s was requested twice", name)
	}
	w.names[name] = true
}

func (w *world) rented(made *rental) {
	for _, other := range w.market.existing() {
		if other.run == made.run && other.worker == made.worker && !other.overlooked && !made.overlooked {
			w.fail(OneRequest, "%s is rented for %s beside %s", made.name, made.worker, other.name)
		}
	}
}

func (w *world) readMeter() {
	for _, r := range w.runs {
		spent := 0.0
		for _, rented := range w.market.rentals {
			if total, idle := rented.bill(w.now); rented.run == r && !rented.overlooked {
				spent += total - idle
			}
		}
		if s := r.state.Value; s != nil && spent > s.Budget {
			w.fail(Budget, "%s has cost $%.4f of $%.4f", r.ID, spent, s.Budget)
		}
	}
}

// hadFailedItsCheck reports a worker whose agent in that job had found its machine unfit, and was frozen
// before it could say so. The job had no more to do for that worker, so its scancel did not stop it.
func (w *world) hadFailedItsCheck(c *command, j *slurmJob) bool {
	worker, err := c.run.Worker(c.id).Read()
	if err != nil {
		return false
	}
	attempt := worker.Value.In(j.record.N)
	return attempt != nil && attempt.Cause == record.Unfit && c.run.frozenAtScancel[c.id]
}

// scancelled notes the user's scancel of a job.
func (w *world) scancelled(j *slurmJob) {
	r := j.run
	r.cancelled = true
	if job := r.state.Value.Job(j.record.N); job != nil && job.Stop == "" && job.ID != "" && !job.Spent {
		r.scancel, r.scancelAt = j, epoch.Add(w.now)
		workers, _ := r.ReadWorkers()
		r.stopped = slices.DeleteFunc(job.Workers(), func(id record.WorkerID) bool { return workers[id].In(job.N) != nil && !workers[id].In(job.N).Live() })
		r.frozenAtScancel = map[record.WorkerID]bool{}
		for _, id := range r.stopped {
			attempt := workers[id].In(job.N)
			r.frozenAtScancel[id] = attempt != nil && w.processes[attempt.PID-2].thaw > w.now
		}
	}
}

// cleaned checks a run that says that nothing is left of it.
func (w *world) cleaned(r *run) {
	for _, j := range w.cluster.jobs {
		if j.run == r && j.stage != listing.Ended && j.stage != listing.Held {
			w.fail(NothingLeft, "%s is clean while Slurm job %s is %s", r.ID, j.id, j.stage)
		}
	}
	for _, rented := range w.market.existing() {
		if rented.run == r && !rented.overlooked {
			w.fail(NothingLeft, "%s is clean while rental %s exists", r.ID, rented.id)
		}
	}
}

// ended checks why a run has ended.
func (w *world) ended(r *run, s *record.State) {
	says := func(words string) bool { return strings.Contains(s.Reason, words) }
	// Without accounting, the end of a job that nobody saw in time could have been a scancel.
	forgotten := slices.ContainsFunc(w.cluster.jobs, func(j *slurmJob) bool { return j.run == r && w.forgotten(j) })
	switch s.Phase {
	case record.Finished:
		w.finished(r, s)
		return
	case record.Aborted:
		if r.cancelled || forgotten && says("left the queue") {
			return
		}
	default:
		// An agent that could not look at the disk until there was room again has to blame the command.
		misled := r.cramped != nil && (r.cramped.frozen > 0 || w.weather.hungUntil > 0 || w.weather.staleUntil > 0)
		// Faults elsewhere can hold a quorum up for as many time limits as make a worker give up.
		if !w.weather.calm && r.Spec.Burst != nil && says("no progress") && s.Rounds != nil &&
			epoch.Add(w.now).Sub(s.Rounds.Opened) > 4*r.Spec.Group(r.Spec.Federate.Group).Time.D() {
			return
		}
		if (r.doomed || misled) && says("failed") || says("budget") && s.Budget < 1 {
			return
		}
	}
	w.fail(EndsRightly, "%s %s: %s", r.ID, s.Phase, s.Reason)
}

func (w *world) finished(r *run, s *record.State) {
	if s.Rounds != nil {
		if !s.Rounds.Complete() || s.Rounds.Unscored() != nil || s.Rounds.Committed() != s.Rounds.Target && s.Rounds.Stopped == "" {
			w.fail(EndsRightly, "%s finished at round %d of %d, or before its last score", r.ID, s.Rounds.Committed(), s.Rounds.Target)
		}
		return
	}
	for _, id := range r.Workers() {
		g := r.Spec.Group(id.Group)
		done := slices.ContainsFunc(w.commands, func(c *command) bool { return c.run == r && c.id == id && c.succeeded(w.now) })
		if !done && (g.Leader || !r.Gang(g.Name)[0].Leader) {
			w.fail(EndsRightly, "%s finished though %s never did", r.ID, id)
		}
	}
}
