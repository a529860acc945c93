package record

import (
	"fmt"
	"slices"
	"strings"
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
	if _, cancelled := slices.BinarySearch(group.Cancelled, id.Rank); cancelled {
		return Aborted, "its element of the array was cancelled outside fedsub"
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
	if !w.HasStarted() {
		return ""
	}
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
		case a.earnsMoreMemory(g.Resources):
		case a.Cause == Failed:
			failures, failure = failures+1, a
		case a.Cause == Limit && a.ShortOfTime:
			// It had only what was left of its slot's time. Its next job is all its own.
		case a.Cause == Limit && r.Batch(id.Group) && !g.Checkpoint:
			return fmt.Sprintf("%s reached its time limit; raise `time`, or set `checkpoint: true` if the command can continue", id)
		case a.Progress || !r.Batch(id.Group) && s.Rounds.Committed() > a.Round:
			stalls, interruptions = 0, 0
		case a.Cause == Limit:
			stalls, interruptions = stalls+limitWeight, interruptions+1
		case a.Cause == Unfit && strings.HasPrefix(a.Reason, a.Host+" "+HasFullDisk):
			// The host is passed over until it has room, so the worker may wait for others as long as it takes.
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
