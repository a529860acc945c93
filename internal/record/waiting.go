package record

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/spec"
)

// CurrentPhase says which phase a run is in, and why, given its workers as they are now. here is
// the host that asks.
func (r *Run) CurrentPhase(s *State, workers Workers, here string) (Phase, string) {
	if s.Phase.Ended() {
		return s.Phase, s.Reason
	}
	running, replacing, ran := 0, 0, false
	waiting := ""
	for _, id := range r.Workers() {
		last := workers[id].Last()
		ranInThisLife := last != nil && last.Life == s.Life
		ran = ran || ranInThisLife
		phase, _ := r.Standing(s, id, workers[id])
		if phase == Running {
			running++
		}
		if phase != Pending || !r.hasWorkToDo(s, id, last) {
			continue
		}
		if ranInThisLife && !r.Evaluates(id.Group) {
			replacing++
		}
		if waiting == "" {
			waiting = fmt.Sprintf("%s waits: %s", id, r.Waiting(s, id, workers[id], here))
		}
	}
	switch {
	case running > 0 && replacing > 0:
		return Resizing, waiting
	case running > 0:
		return Running, waiting
	case replacing > 0:
		return Restarting, waiting
	case ran || !s.Started.IsZero():
		return Running, waiting // between two stages, or about to end
	case s.Phase == Initializing:
		return Initializing, s.Reason
	}
	return Scheduling, waiting
}

// hasWorkToDo reports that a pending worker would have something to do if it started now.
func (r *Run) hasWorkToDo(s *State, id WorkerID, last *Attempt) bool {
	groupsTurn := !s.Groups[id.Group].Ready.IsZero()
	didAllTasks := last != nil && last.Life == s.Life && last.Cause == Done && !r.Batch(id.Group)
	nothingToScore := r.Evaluates(id.Group) && s.Rounds.Unscored() == nil
	return groupsTurn && !didAllTasks && !nothingToScore
}

// Waiting says what a pending worker waits for. here is the host that asks.
func (r *Run) Waiting(s *State, id WorkerID, w *Worker, here string) string {
	last := w.Last()
	_, rests := s.Groups[id.Group].Resting[id.Rank]
	switch {
	case s.Groups[id.Group].Ready.IsZero() && len(r.Before(id.Group)) > 0:
		return "it comes after " + strings.Join(r.Before(id.Group), " and ")
	case last != nil && last.Cause == Signalled && r.Spec.Group(id.Group).Script != nil:
		return "it was sent SIGTERM, and its job is ending or has been requeued"
	case last != nil && last.Cause == Signalled:
		return "it was sent SIGTERM, and the scheduler has yet to say why"
	case rests && last != nil && last.Kind().Billed:
		return "its rental sat idle for idle_timeout or was lost with nothing to do, so it is rented again once it owes work"
	case rests:
		return "it has nothing to do in this round, so it is rented only once it owes work"
	case last != nil && last.Cause == Done && s.Job(last.Job) != nil && !r.Evaluates(id.Group):
		return "it is done, and the rest of its job is not yet"
	case r.Evaluates(id.Group) && s.Rounds.Unscored() == nil:
		return "there is no model to evaluate"
	}
	if g := r.Spec.Group(id.Group); g.Slots && !w.HasStarted() {
		return r.whyRankHasNoSlot(s, g, here)
	}
	var reasons []string
	for _, job := range s.Jobs {
		if !job.Halted() && !job.Slot && w.In(job.N) == nil && job.Holds(id) {
			reasons = append(reasons, r.whyJobWaits(job))
		}
	}
	for _, want := range s.Wants {
		if holds(want.Parts, id) {
			reasons = append(reasons, whyWantWaits(s, want, here)...)
		}
	}
	if len(reasons) > 0 {
		return strings.Join(reasons, "; ")
	}
	if limit := r.Spec.Group(id.Group).MaxParallel; limit > 0 {
		return fmt.Sprintf("it waits its turn, as max_parallel is %d", limit)
	}
	return "the next tick will place it"
}

// whyRankHasNoSlot gives one reason for all of a group's ranks that have never started.
func (r *Run) whyRankHasNoSlot(s *State, g *spec.Group, here string) string {
	var reasons []string
	running, queued := false, false
	for _, job := range s.Jobs {
		switch {
		case job.Group() != g.Name || job.Halted() || job.Spent:
		case job.HasStarted():
			running = true
		case !queued || job.Remote != nil:
			queued = true
			reasons = append(reasons, r.whyJobWaits(job))
		}
	}
	for _, want := range s.Wants {
		if want.Group() == g.Name {
			reasons = append(reasons, whyWantWaits(s, want, here)...)
		}
	}
	switch {
	case running && g.MaxParallel > 0:
		return fmt.Sprintf("it waits its turn, as max_parallel is %d", g.MaxParallel)
	case len(reasons) > 0:
		return strings.Join(reasons, "; ")
	case running:
		return "it waits for a slot to finish its present rank"
	}
	return "the next tick will place it"
}

// HasBeginTime reports that a job is not to start before a time that the spec names.
func (r *Run) HasBeginTime(job *Job) bool {
	return job.Kind().Placement == kind.OnNodes && !job.Immediate && r.Spec.Group(job.Group()).Slurm.Begin != ""
}

func (r *Run) whyJobWaits(job *Job) string {
	switch {
	case job.Step() == JobUnanswered:
		return fmt.Sprintf("%s got no clear answer, and is being looked for", job)
	case job.Remote != nil && job.Remote.Doing != "":
		return fmt.Sprintf("%s is %s", job, job.Remote.Doing)
	case job.Wait != "":
		return fmt.Sprintf("%s is queued: %s", job, job.Wait)
	case job.Running.IsZero() && r.HasBeginTime(job):
		return fmt.Sprintf("%s is queued, with a `begin` time", job)
	}
	return fmt.Sprintf("%s is starting", job)
}

func whyWantWaits(s *State, want *Want, here string) (reasons []string) {
	if kind.Of(want.Backend).BoundToHost && s.Host != here {
		reasons = append(reasons, "only a tick on "+s.Host+" can start it; cancel and resume the run to move it here")
	}
	if want.Reason != "" {
		reasons = append(reasons, want.Reason)
	}
	hold, held := s.Holds[want.Backend]
	if !held && want.Backend == Elsewhere {
		hold, held = s.Holds[kind.Rentals().Name]
	}
	if held {
		reasons = append(reasons, hold.Reason)
	}
	return reasons
}

func holds(parts []Part, id WorkerID) bool {
	return slices.ContainsFunc(parts, func(p Part) bool {
		_, found := slices.BinarySearch(p.Ranks, id.Rank)
		return found && p.Group == id.Group
	})
}
