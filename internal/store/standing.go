package store

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/spec"
)

// Attempts without progress weigh this much each, and stallLimit stops the worker: five time
// limits in a row, or twenty mishaps.
const (
	limitWeight  = 4
	mishapWeight = 1
	stallLimit   = 20
)

// Standing says where a worker stands, from its attempts and its group's outcome.
func (r *Run) Standing(s *State, id WorkerID, w *Worker) (Phase, string) {
	last, group := w.Last(), s.Groups[id.Group]
	if last.Live() {
		return Running, ""
	}
	if r.Batch(id.Group) && last != nil && last.Cause == Done && r.Spec.Group(id.Group).Gang == "" {
		return Finished, ""
	}
	if reason := r.givenUp(s, id, w); reason != "" {
		return Errored, reason
	}
	switch group.Outcome {
	case "":
		return Pending, ""
	case Finished:
		return Finished, ""
	}
	return Aborted, group.Reason
}

// givenUp says why a worker gets no further attempt in this life, if that is so.
func (r *Run) givenUp(s *State, id WorkerID, w *Worker) string {
	g := r.Spec.Group(id.Group)
	failures, stalls, interruptions := 0, 0, 0
	var failure *Attempt
	for _, a := range w.Attempts {
		if a.Life != s.Life {
			continue
		}
		if a.Progress && !r.Batch(id.Group) {
			failures = 0
		}
		switch {
		case a.Final:
			return fmt.Sprintf("%s failed: %s", id, a.Reason)
		case a.Cause == Failed:
			failures, failure = failures+1, a
		case a.Cause == Limit && r.Batch(id.Group) && !g.Checkpoint:
			return fmt.Sprintf("%s reached its time limit; raise `time`, or set `checkpoint: true` if the command can continue", id)
		case a.Progress || !r.Batch(id.Group) && s.Rounds.Committed() > a.Round:
			stalls, interruptions = 0, 0
		case a.Cause == Limit:
			stalls, interruptions = stalls+limitWeight, interruptions+1
		case a.Cause == Lost || a.Cause == Preempted || a.Cause == Unfit:
			stalls, interruptions = stalls+mishapWeight, interruptions+1
		}
	}
	switch {
	case failures > g.Retries && failures > 1:
		return fmt.Sprintf("%s failed %d times in a row; last, %s", id, failures, failure.Reason)
	case failures > g.Retries:
		return fmt.Sprintf("%s failed: %s", id, failure.Reason)
	case stalls >= stallLimit:
		progress := "a finished round"
		if r.Batch(id.Group) {
			progress = "a change in $FEDSUB_STATE or `outputs`"
		}
		return fmt.Sprintf("%s made no progress (%s) in %d attempts in a row; last, %s", id, progress, interruptions, w.Last().Reason)
	}
	return ""
}

// Workers holds a run's workers as they were read.
type Workers map[WorkerID]*Worker

// ReadWorkers reads every worker of the run.
func (r *Run) ReadWorkers() (Workers, error) {
	workers := Workers{}
	for _, id := range r.Workers() {
		v, err := r.Worker(id).Read()
		if err != nil {
			return nil, err
		}
		workers[id] = v.Value
	}
	return workers, nil
}

// Course says which phase a run is in, and why, given its workers as they are now.
func (r *Run) Course(s *State, workers Workers) (Phase, string) {
	if s.Phase.Ended() {
		return s.Phase, s.Reason
	}
	running, replacing, ran := 0, 0, false
	waiting := ""
	for _, id := range r.Workers() {
		last := workers[id].Last()
		current := last != nil && last.Life == s.Life
		ran = ran || current
		switch phase, _ := r.Standing(s, id, workers[id]); {
		case phase == Running:
			running++
		case phase != Pending || s.Groups[id.Group].Ready.IsZero():
		case current && last.Cause == Done && !r.Batch(id.Group):
		case r.Evaluates(id.Group) && s.Rounds.Unscored() == nil:
		default:
			if current && !r.Evaluates(id.Group) {
				replacing++
			}
			if waiting == "" {
				waiting = fmt.Sprintf("%s waits: %s", id, r.Waiting(s, id, workers[id]))
			}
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

// Waiting says what a pending worker waits for.
func (r *Run) Waiting(s *State, id WorkerID, w *Worker) string {
	last := w.Last()
	switch {
	case s.Groups[id.Group].Ready.IsZero() && len(r.Before(id.Group)) > 0:
		return "it comes after " + strings.Join(r.Before(id.Group), " and ")
	case last != nil && last.Cause == Signalled:
		return "it was sent SIGTERM, and the scheduler has yet to say why"
	case s.Groups[id.Group].Resting[id.Rank] != Rest{}:
		return "its rental sat idle for idle_timeout, so it is rented again for the next round"
	case last != nil && last.Cause == Done && s.Job(last.Job) != nil && !r.Evaluates(id.Group):
		return "it is done, and the rest of its job is not yet"
	case r.Evaluates(id.Group) && s.Rounds.Unscored() == nil:
		return "there is no model to evaluate"
	}
	var reasons []string
	for _, job := range s.Jobs {
		if job.Stop != "" || w.In(job.N) != nil || !holds(job.Parts, id) {
			continue
		}
		switch {
		case job.ID == "" && !job.Unclear.IsZero():
			reasons = append(reasons, fmt.Sprintf("%s got no clear answer, and is being looked for", job))
		case job.Remote != nil && job.Remote.Doing != "":
			reasons = append(reasons, fmt.Sprintf("%s is %s", job, job.Remote.Doing))
		case job.Wait != "":
			reasons = append(reasons, fmt.Sprintf("%s is queued: %s", job, job.Wait))
		case job.Backend == spec.Slurm && !job.Immediate && job.Running.IsZero() && r.Spec.Group(job.Parts[0].Group).Slurm.Begin != "":
			reasons = append(reasons, fmt.Sprintf("%s is queued, with a `begin` time", job))
		default:
			reasons = append(reasons, fmt.Sprintf("%s is starting", job))
		}
	}
	for _, want := range s.Wants {
		if want.After != 0 || !holds(want.Parts, id) {
			continue
		}
		if want.Backend == spec.Local && s.Host != r.Home.Self.Host {
			reasons = append(reasons, "only a tick on "+s.Host+" can start it; cancel and resume the run to move it here")
		}
		if want.Reason != "" {
			reasons = append(reasons, want.Reason)
		}
		if hold, ok := s.Holds[want.Backend]; ok {
			reasons = append(reasons, hold.Reason)
		} else if hold, ok := s.Holds[spec.Vast]; ok && want.Backend == Elsewhere {
			reasons = append(reasons, hold.Reason)
		}
	}
	if len(reasons) == 0 {
		return "the next tick will place it"
	}
	return strings.Join(reasons, "; ")
}

func holds(parts []Part, id WorkerID) bool {
	return slices.ContainsFunc(parts, func(p Part) bool {
		_, found := slices.BinarySearch(p.Ranks, id.Rank)
		return found && p.Group == id.Group
	})
}

// Gang lists the groups that start together with a group, itself included.
func (r *Run) Gang(group string) []*spec.Group {
	own := r.Spec.Group(group)
	if own.Gang == "" {
		return []*spec.Group{own}
	}
	var gang []*spec.Group
	for i := range r.Spec.Groups {
		if g := &r.Spec.Groups[i]; g.Gang == own.Gang {
			gang = append(gang, g)
		}
	}
	// The leader's first worker is rank 0 of the gang.
	if i := slices.IndexFunc(gang, func(g *spec.Group) bool { return g.Leader }); i > 0 {
		leader := gang[i]
		gang = slices.Insert(slices.Delete(gang, i, i+1), 0, leader)
	}
	return gang
}

// Before lists the groups that must finish before a group, or its gang, starts.
func (r *Run) Before(group string) []string {
	var before []string
	for _, g := range r.Gang(group) {
		before = append(before, g.After...)
	}
	slices.Sort(before)
	return slices.Compact(before)
}
