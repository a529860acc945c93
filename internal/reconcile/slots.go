package reconcile

import (
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// A slot is a job that runs rank after rank of one group. It takes only ranks that have never started.
// A rank that needs another attempt gets an ordinary job, which has what that attempt needs.

// SetWorkers puts the workers into the snapshot, and notes which of them each slot has taken.
func (s *Snapshot) SetWorkers(workers record.Workers) {
	s.Workers, s.taken = workers, nil
	for i := range s.Run.Spec.Groups {
		g := &s.Run.Spec.Groups[i]
		if !g.Slots {
			continue
		}
		if s.taken == nil {
			s.taken = map[int][]record.WorkerID{}
		}
		for _, id := range record.Members(g) {
			if worker := workers[id]; worker.HasStarted() {
				first := worker.Attempts[0].Job
				s.taken[first] = append(s.taken[first], id)
			}
		}
	}
}

// workersOf lists the workers that may have an attempt in a job.
func (s Snapshot) workersOf(job *record.Job) []record.WorkerID {
	if job.Slot {
		return s.taken[job.N]
	}
	return job.Workers()
}

// wantSlots asks for slots for the ranks that have never started, but for no more than could find work.
func wantSlots(d *draft, g *spec.Group) {
	asked, queued := map[int]bool{}, 0
	for _, job := range d.State.Jobs {
		if job.Group() != g.Name || !job.Slot || !d.slotIsOpen(job) {
			continue
		}
		for _, rank := range job.Parts[0].Ranks {
			asked[rank] = true
		}
		if len(d.taken[job.N]) == 0 {
			queued += len(job.Parts[0].Ranks)
		}
	}
	unstarted := d.unstartedRanks(g)
	ranks := slices.DeleteFunc(slices.Clone(unstarted), func(rank int) bool { return asked[rank] })
	ranks = ranks[:min(len(ranks), max(len(unstarted)-queued, 0))]
	if len(ranks) > 0 {
		want := &record.Want{Backend: d.Run.Spec.Backend, Slot: true, Min: 1, Parts: []record.Part{{Group: g.Name, Ranks: ranks}}}
		d.State.Wants = append(d.State.Wants, want)
	}
}

// unstartedRanks lists the ranks of a group that a slot could take.
func (d *draft) unstartedRanks(g *spec.Group) []int {
	if ranks, known := d.unstarted[g.Name]; known {
		return ranks
	}
	var ranks []int
	for _, id := range record.Members(g) {
		if !d.Workers[id].HasStarted() && d.mayRunAtHome(id) {
			ranks = append(ranks, id.Rank)
		}
	}
	d.unstarted[g.Name] = ranks
	return ranks
}

// slotIsOpen reports that a slot runs a rank, or may yet take one.
func (d *draft) slotIsOpen(job *record.Job) bool {
	attempts := d.attemptsIn(job)
	if job.Halted() || job.Spent {
		return false
	}
	began := record.Latest(job.Started, job.Running)
	if attempts.live > 0 || began.IsZero() {
		return true
	}
	// Its agent goes from one rank to the next in a moment, unless the last one's end was its own.
	wentOn := attempts.count == 0 || attempts.lastCause == record.Done || attempts.lastCause == record.Failed
	silence := d.now.Sub(record.Latest(began, attempts.lastEnd))
	return wentOn && silence <= d.timeToClaim()
}

// timeToClaim is how long an agent that is alive may take to claim a free rank.
func (d *draft) timeToClaim() time.Duration {
	return 2*d.Config.HeartbeatTimeout.D() + record.ClockSlack
}

// slotIsNeeded reports that a slot with no live attempt may yet have one.
func (d *draft) slotIsNeeded(job *record.Job) bool {
	return d.slotIsOpen(job) && len(d.unstartedRanks(d.Run.Spec.Group(job.Group()))) > 0
}

// workIsLeftFor reports that work which a job was there for has yet to be done.
func (d *draft) workIsLeftFor(job *record.Job) bool {
	if slices.ContainsFunc(d.workersOf(job), d.hasWorkLeft) {
		return true
	}
	mightHaveTakenMore := job.Slot && !job.Spent && !d.State.Groups[job.Group()].Ended()
	return mightHaveTakenMore && len(d.unstartedRanks(d.Run.Spec.Group(job.Group()))) > 0
}
