package app

import (
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

// pace says how often something is done for all of a wait's queued runs. Each run adds to the pause, so
// that a thousand cost no more than a few dozen. A few are not slowed, since other pauses are longer.
type pace struct {
	// The pause for each run is leastPerRun just after some run has moved on, and grows to mostPerRun.
	leastPerRun, mostPerRun time.Duration
	// longest bounds the pause, however many runs there are.
	longest time.Duration
}

var (
	readPace = pace{leastPerRun: 4 * time.Millisecond, mostPerRun: 15 * time.Millisecond, longest: 15 * time.Second}
	tickPace = pace{leastPerRun: 10 * time.Millisecond, mostPerRun: 180 * time.Millisecond, longest: 3 * time.Minute}
)

// stillAtStart is how long the runs are taken to have stood still when a wait begins.
const stillAtStart = time.Minute

// pause is the least time between two passes over so many runs. still is the time since any run moved on.
func (p pace) pause(runs int, still time.Duration) time.Duration {
	least := time.Duration(runs) * p.leastPerRun
	most := time.Duration(runs) * p.mostPerRun
	return min(max(still/2, least), most, p.longest)
}

// onlyWaits reports that all of a run's work is in a queue, whether fedsub's own or a scheduler's.
func onlyWaits(s *record.State) bool {
	needsAttention := func(job *record.Job) bool {
		inQueue := job.Step() == record.JobReleased && job.Kind().HasQueue()
		return !inQueue || !job.Missing.IsZero()
	}
	hasWork := len(s.Jobs) > 0 || len(s.Wants) > 0
	return hasWork && !s.Phase.Ended() && !slices.ContainsFunc(s.Jobs, needsAttention)
}

// hasMovedOn tells a change that matters from a new note of why a run waits, or of when that was checked.
func hasMovedOn(before, after *record.State) bool {
	return !onlyWaits(before) || !onlyWaits(after) || after.LastEntry != before.LastEntry
}
