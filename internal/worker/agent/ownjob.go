package agent

import (
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// A batch group whose workers have jobs of their own may have thousands. Their agents say in the state
// when they leave, so that each can tell without reading the others' cells whether a tick is due.

// leaveOwnJob records that the agent has left, and reports whether the run needs a tick for that.
func (a *Agent) leaveOwnJob(end ending) (needsTick bool) {
	ownRank, ranOut := a.ownRank(), a.slot != nil && a.slot.ranOut
	// The signal may be the user's cancel, which must not pass for a job that had done its work.
	if halt := a.haltReason(); halt != nil && halt.cause == record.Signalled {
		return true
	}
	err := a.changeState(func(s *record.State) {
		job := s.Job(a.Job)
		if job != nil && !slices.Contains(job.Left, ownRank) {
			job.Left = append(job.Left, ownRank)
		}
		needsTick = leavingNeedsTick(a.group(), s.Jobs, a.Job, end, ranOut)
	})
	return needsTick || err != nil
}

// leavingNeedsTick reports that an agent which leaves job own must tick, and cannot leave that to its group's others.
func leavingNeedsTick(g *spec.Group, jobs []*record.Job, own int, end ending, ranOut bool) bool {
	failureChangesNothing := end.cause == record.Failed && g.Retries == 0 && g.OnFailure == "continue" && !end.outOfMemory
	if end.cause != "" && end.cause != record.Done && !failureChangesNothing {
		return true
	}
	running, queued, leftBefore := 0, 0, 0
	for _, job := range jobs {
		switch {
		case job.Group() != g.Name || job.Halted() || job.Remote != nil:
		case job.AllHaveLeft() && job.N != own:
			leftBefore++
		case job.AllHaveLeft():
		case job.HasStarted():
			running++
		default:
			queued++
		}
	}
	queuedAreOfNoUse := ranOut && queued > 0 && leftBefore == 0
	moreMayBeWanted := queued == 0 && (g.Slots && !ranOut || g.MaxParallel > 0)
	return running == 0 || queuedAreOfNoUse || moreMayBeWanted
}

// awaitEndOfUselessSlots keeps a slot that has run out of ranks for a moment, until the tick of the first
// that did so has cancelled those in the queue. They would otherwise start in its place, only to leave again.
func (a *Agent) awaitEndOfUselessSlots() {
	const longest, pause = 5 * time.Second, 200 * time.Millisecond
	if a.slot == nil || !a.slot.ranOut {
		return
	}
	isQueued := func(job *record.Job) bool {
		return job.Slot && job.Group() == a.ID.Group && job.Step() < record.JobCancelling && !job.HasStarted()
	}
	for start := a.now(); a.since(start) < longest && slices.ContainsFunc(a.readState().Jobs, isQueued); {
		if !a.sleep(pause) {
			return
		}
	}
}

// groupIsFull reports that max_parallel lets a job not start. Only bursting can bring that about: a
// worker elsewhere takes the turn of a job that is queued at home.
func groupIsFull(r *record.Run, s *record.State, starting *record.Job) bool {
	g := r.Spec.Group(starting.Group())
	if g.MaxParallel == 0 || r.Spec.Burst == nil {
		return false
	}
	workers := len(starting.Parts[0].Ranks)
	for _, job := range s.Jobs {
		working := job.HasStarted() && !job.Spent && !job.AllHaveLeft() && !job.Halted()
		if working && job.Group() == g.Name {
			workers += len(job.Parts[0].Ranks)
		}
	}
	return workers > g.MaxParallel
}
