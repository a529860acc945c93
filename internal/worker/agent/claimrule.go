package agent

import (
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
)

// claimant is all that the rule for claims knows of an agent.
type claimant struct {
	run *record.Run
	id  record.WorkerID
	job int
	// token marks the attempts of this claim.
	token string
	// restarted and halted are the agent's, and outlivesAgent and remote its machine's.
	restarted, halted     bool
	outlivesAgent, remote bool
	// inSlot and requeued are its job's. ownRank is the one that the agent was started for.
	inSlot, requeued bool
	ownRank          int
}

// verdict is what a claimant is to do about a rank.
type verdict int

const (
	// beginAttempt means that the rank is free, and needs an attempt.
	beginAttempt verdict = iota
	// alreadyOwner means that an earlier try at this claim committed, though it reported an error.
	alreadyOwner
	// takeUpAttempt means that the job's last agent has left its command running.
	takeUpAttempt
	// endKilledAttempt means that the job's last agent was killed, and its command with it.
	endKilledAttempt
	// beginAgain means that the job has been started over, which ended its last attempt.
	beginAgain
	// standBy means that the rank may come free.
	standBy
	// notNeeded means that the rank needs nothing from this job.
	notNeeded
)

// decide is the rule for claims.
func (c claimant) decide(s *record.State, w *record.Worker) verdict {
	last := w.Last()
	liveInThisJob := last.Live() && last.Job == c.job
	// A training rank that has burst to a remote machine moves back once the cluster has room for it.
	comesBack := last.Live() && last.Kind().Remote && !c.remote && c.run.Trains(c.id.Group)
	interruptedByRequeue := c.requeued && last != nil && last.Job == c.job && (last.Live() || c.rankIsPending(s, w))
	switch {
	case last.Live() && last.Token == c.token:
		return alreadyOwner
	case liveInThisJob && c.outlivesAgent:
		return takeUpAttempt
	case liveInThisJob && c.restarted && c.wasPredecessors(last):
		return endKilledAttempt
	case c.inSlot && w.HasStarted():
		return notNeeded
	case interruptedByRequeue && !c.halted:
		return beginAgain
	case w.In(c.job) != nil || c.halted:
		return notNeeded
	case c.inSlot && clients.LeavesAtOnce(c.run, s, c.id):
		return notNeeded
	case comesBack:
		return standBy
	case last != nil && last.Cause == record.Signalled:
		return standBy // until a tick has found out whether the user sent the signal
	case last != nil && last.Cause == record.Cancelled && last.Life == s.Life:
		return notNeeded
	case !c.rankIsPending(s, w) || !c.jobSuits(s, w):
		return notNeeded
	}
	return beginAttempt
}

// wasPredecessors reports that an attempt of this job was made by the agent in whose place this one runs.
// The agents of a slot that share a GPU may take each other's own ranks.
func (c claimant) wasPredecessors(attempt *record.Attempt) bool {
	return !c.inSlot || startedFor(c.id, attempt) == c.ownRank
}

// startedFor returns the rank for which the agent of a worker's attempt was started.
func startedFor(id record.WorkerID, attempt *record.Attempt) int {
	if attempt.InPlaceOf != nil {
		return *attempt.InPlaceOf
	}
	return id.Rank
}

// mayRetryInPlace reports that a new attempt may follow, in the same job, the one that has just
// ended. A job keeps the GPU of a task that has ended, so a retry that went to the queue could wait
// on its own job for ever. A gang starts again together, in a new job, and so does a worker that
// needs more memory or another node, or that may have left steps running.
func (c claimant) mayRetryInPlace(s *record.State, w *record.Worker) bool {
	g := c.run.Spec.Group(c.id.Group)
	needsNewJob := g.Gang != "" || g.MayStartSteps()
	return c.rankIsPending(s, w) && !needsNewJob && !c.halted && c.jobSuits(s, w)
}

func (c claimant) jobSuits(s *record.State, w *record.Worker) bool {
	return c.run.Suits(s, s.Job(c.job), c.id, w)
}

func (c claimant) rankIsPending(s *record.State, w *record.Worker) bool {
	phase, _ := c.run.Standing(s, c.id, w)
	return phase == record.Pending
}
