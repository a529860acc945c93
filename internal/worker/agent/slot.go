package agent

import (
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// slot is what an agent in a slot keeps from one rank to the next.
type slot struct {
	// ownRank is the one that the agent was started for.
	ownRank int
	// next is where the search for a rank goes on. From the group's count on, it goes through gaps instead.
	next   int
	gaps   []int
	listed bool
	// hasWorked means that the agent has had a rank, and shortOfTime that the present one has less than its full time.
	hasWorked, shortOfTime bool
	// lastWasShort means that the last rank took less than shortRank.
	lastWasShort bool
	// ranOut means that no rank was left to take.
	ranOut bool
	// served has the ranks that a restarted agent has had. Their success may not be on record yet, and
	// a second claim would take such an attempt for one that the killed agent has left.
	served map[int]bool
	// confirming is the recording of earlier ranks' successes.
	confirming []*backgroundWork
}

const (
	// A slot takes further ranks during the first 1/openShare of its time, so that each has nearly all of it.
	openShare = 20
	// openWhileLimitUnknown is how long it does so before a tick has seen the limit that the site gave it.
	openWhileLimitUnknown = 30 * time.Second
	// noDelay is the time that a rank does not miss.
	noDelay = 2 * time.Second
	// Slots that all took the lowest free rank would spend more on racing for short ranks than on running
	// them. So after a rank that took less than shortRank, a slot goes through a stretch of its own.
	shortRank = time.Second
	stretch   = 16
)

// slotIsOpen reports whether a slot that has run for so long may take another rank.
func slotIsOpen(g *spec.Group, job *record.Job, age time.Duration) bool {
	limit := effectiveLimit(g.Time.D(), job.Time.D())
	if limit > 0 {
		return age <= limit/openShare
	}
	siteMayHaveLimit := job.Kind().ChoosesNodes() && job.Running.IsZero()
	return !siteMayHaveLimit || age <= openWhileLimitUnknown
}

// slotGoesOn reports whether a slot takes another rank after one that ended in that way.
func slotGoesOn(g *spec.Group, end ending) bool {
	failureIsHarmless := g.OnFailure == "continue" && !g.MayStartSteps()
	return end.cause == record.Done || end.cause == record.Failed && failureIsHarmless
}

// ownRank is the rank that the agent was started for.
func (a *Agent) ownRank() int {
	if a.slot != nil {
		return a.slot.ownRank
	}
	return a.ID.Rank
}

func (a *Agent) inSlot() bool {
	job := a.cachedState().Job(a.Job)
	return job != nil && job.Slot
}

// workSlot serves rank after rank, and returns how the last one ended.
func (a *Agent) workSlot() (end ending) {
	a.slot = &slot{ownRank: a.ID.Rank, next: a.ID.Rank + 1}
	if a.Restarted {
		a.slot.hasWorked, a.slot.shortOfTime, a.slot.served = true, true, map[int]bool{}
		ranks := a.ranksOfKilledAgent()
		for _, rank := range ranks[1:] {
			a.ID.Rank = rank
			if a.claim() {
				a.serveRank()
			}
		}
		a.ID.Rank = ranks[0]
	}
	for claimed := a.claim() || a.claimNextRank(); claimed; claimed = a.claimNextRank() {
		a.slot.hasWorked = true
		end = a.serveRank()
		a.slot.lastWasShort = a.since(a.currentAttempt().Start) < shortRank
		if !slotGoesOn(a.group(), end) {
			break
		}
		// Ranks that are shorter than a heartbeat would otherwise never tick.
		s := a.cachedState()
		if a.since(s.Started) > a.Config.Beat() && !a.tickedLately(s) {
			a.startTick(false)
		}
	}
	return a.awaitConfirmations(end)
}

func (a *Agent) serveRank() ending {
	if a.Restarted {
		a.slot.served[a.ID.Rank] = true
	}
	return a.runAttempts()
}

// ranksOfKilledAgent finds the attempts that the agent before this one has left live, or else gives its own rank.
// A tick ends one that cannot be read, once its heartbeat is overdue.
func (a *Agent) ranksOfKilledAgent() (ranks []int) {
	workers, _ := a.Run.ReadWorkers()
	for _, id := range record.Members(a.group()) {
		worker := workers[id]
		if worker == nil {
			break
		}
		last := worker.Last()
		if last.Live() && last.Job == a.Job && startedFor(id, last) == a.slot.ownRank {
			ranks = append(ranks, id.Rank)
		}
	}
	if len(ranks) == 0 {
		return []int{a.slot.ownRank}
	}
	return ranks
}

// claimNextRank makes the agent the owner of a rank that has never started, and reports whether it did.
func (a *Agent) claimNextRank() bool {
	for {
		job := a.readState().Job(a.Job)
		// A job is spent if the agent before this one was killed as it left. Others have its place by now.
		if a.halted() || job == nil || job.Spent {
			return false
		}
		age := a.since(job.Started)
		if a.slot.hasWorked && !slotIsOpen(a.group(), job, age) {
			return false
		}
		rank, found := a.findUnstartedRank()
		if !found {
			return false
		}
		a.ID.Rank = rank
		a.slot.shortOfTime = a.slot.hasWorked && age > noDelay
		if a.claim() {
			return true
		}
	}
}

// findUnstartedRank suggests each rank at most once. If it cannot look, it finds none, and a tick
// asks for another slot.
func (a *Agent) findUnstartedRank() (rank int, found bool) {
	s, g := a.slot, a.group()
	taken := func(rank int) bool {
		made, _ := a.Run.HasCell(record.WorkerID{Group: g.Name, Rank: rank}) // in doubt, the claim finds out
		return made || s.served[rank]
	}
	s.next = nextFreeRank(s.next, g.Count, s.lastWasShort, taken)
	if s.next < g.Count {
		s.next++
		return s.next - 1, true
	}
	if !s.listed {
		made, err := a.Run.WorkersWithCells()
		if err != nil {
			return 0, false
		}
		s.listed, s.gaps = true, ranksMissingFrom(made, g)
		if s.lastWasShort && len(s.gaps) > 0 {
			start := s.ownRank * stretch % len(s.gaps) // so that the slots begin at different gaps
			s.gaps = slices.Concat(s.gaps[start:], s.gaps[:start])
		}
	}
	for len(s.gaps) > 0 {
		rank, s.gaps = s.gaps[0], s.gaps[1:]
		if !taken(rank) {
			return rank, true
		}
	}
	s.ranOut = true
	return 0, false
}

// nextFreeRank finds a rank in [from, count) that is not taken, or returns count. In stretches, it
// gives the rest of from's stretch for as long as nobody else is in it, and then the start of a free one.
func nextFreeRank(from, count int, inStretches bool, taken func(rank int) bool) int {
	if !inStretches {
		return firstWithout(from, count, taken)
	}
	if from >= count || !taken(from) {
		return from
	}
	stretches := (count + stretch - 1) / stretch
	free := firstWithout(from/stretch+1, stretches, func(n int) bool { return taken(n * stretch) })
	return min(free*stretch, count)
}

// firstWithout finds a rank in [from, count) that lacks something, or returns count. Ranks start
// roughly in order, so it looks in growing strides and then between the last two. It may pass over a gap.
func firstWithout(from, count int, has func(rank int) bool) int {
	low, high := from, from
	for stride := 1; high < count && has(high); stride *= 2 {
		low, high = high+1, high+stride
	}
	high = min(high, count)
	for low < high {
		middle := (low + high) / 2
		if has(middle) {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return high
}

func ranksMissingFrom(ids []record.WorkerID, g *spec.Group) (missing []int) {
	present := make([]bool, g.Count)
	for _, id := range ids {
		if id.Group == g.Name {
			present[id.Rank] = true
		}
	}
	for rank, isPresent := range slices.All(present) {
		if !isPresent {
			missing = append(missing, rank)
		}
	}
	return missing
}
