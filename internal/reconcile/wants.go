package reconcile

import (
	"maps"
	"slices"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
)

// lossesToSuspect is how many jobs must lose a worker on a node before the run avoids it.
const lossesToSuspect = 2

// findWants works out which workers need a job, and where.
func findWants(d *draft) {
	earlier := d.State.Wants
	d.State.Wants = nil
	maps.DeleteFunc(d.State.Holds, func(_ string, hold record.Hold) bool { return !d.now.Before(hold.Until) })
	if d.State.Phase.Ended() {
		return
	}
	cover := d.cover()
	for i := range d.Run.Spec.Groups {
		g := &d.Run.Spec.Groups[i]
		switch {
		case !d.hasWorkNow(g):
		case g.Gang != "":
			wantGang(d, g)
		default:
			wantAtHome(d, g, cover)
			if g.Slots {
				wantSlots(d, g)
			}
			wantElsewhere(d, g, cover)
		}
	}
	wantSuccessors(d)
	unfit, suspect := d.badNodes()
	for _, want := range d.State.Wants {
		if want.Backend != record.Elsewhere {
			want.Unfit, want.Suspect = unfit, suspect
		}
	}
	applyNeeds(d)
	for i := range d.Run.Spec.Groups {
		throttleWants(d, &d.Run.Spec.Groups[i])
	}
	for _, want := range d.State.Wants {
		// A want that was planned before keeps the result, so that it is not planned at every tick.
		if i := slices.IndexFunc(earlier, want.Same); i >= 0 {
			want.Reason, want.Planned, want.Load = earlier[i].Reason, earlier[i].Planned, earlier[i].Load
		}
	}
}

// hasWorkNow reports whether a group's workers would have anything to do.
func (d *draft) hasWorkNow(g *spec.Group) bool {
	progress := d.State.Groups[g.Name]
	switch {
	case progress.Ended() || progress.Ready.IsZero():
		return false
	case d.Run.Trains(g.Name):
		return !d.Run.TrainersAreDone(d.State.Rounds)
	case d.Run.Evaluates(g.Name):
		// To ask any sooner would hold a GPU that the trainers may need.
		return d.State.Rounds.Unscored() != nil
	}
	return true
}

// cover says which job has or will run each worker: at home, on the run's own backend, and on a
// host or a rental.
type cover struct {
	home, remote map[record.WorkerID]*record.Job
}

func (d *draft) cover() cover {
	c := cover{home: map[record.WorkerID]*record.Job{}, remote: map[record.WorkerID]*record.Job{}}
	for _, job := range d.State.Jobs {
		if job.Remote != nil {
			// A rental that is being destroyed still counts, so that a rank never has two.
			c.remote[job.FirstWorker()] = job
			continue
		}
		// A successor is of no use to a rank while its predecessor has hours to run.
		predecessor := d.predecessor(job)
		farOff := predecessor != nil && d.keepsRunning(predecessor)
		if job.Halted() || farOff || job.Slot {
			continue
		}
		for _, id := range job.Workers() {
			if d.mayStillRun(job, id) {
				c.home[id] = job
			}
		}
	}
	return c
}

// needsStart reports that a worker is pending, and that no cancel by the user may stand in its way.
func (d *draft) needsStart(id record.WorkerID) bool {
	return d.isPending(id) && !d.mayHaveBeenCancelled(d.Workers[id].Last())
}

// mayHaveBeenCancelled reports that an attempt, or another in its job, was ended by what may be the
// user's cancel. A command that fails by itself at that moment records only its own failure.
func (d *draft) mayHaveBeenCancelled(last *record.Attempt) bool {
	if last == nil || last.Life != d.State.Life {
		return false
	}
	if last.Cause == record.Signalled || last.Cause == record.Cancelled {
		return true
	}
	job := d.State.Job(last.Job)
	return job != nil && d.awaitsSignalsCause(job)
}

// mayRunAtHome reports whether a worker may be queued on the run's own backend.
func (d *draft) mayRunAtHome(id record.WorkerID) bool {
	home := clients.Place{Backend: d.Run.Spec.Backend}
	return !d.Run.Kind().Remote && clients.WorkerFits(d.Run, id, home) && !d.leavesAtOnce(id)
}

func wantAtHome(d *draft, g *spec.Group, cover cover) {
	trains := d.Run.Trains(g.Name)
	// While trainers are leaving their jobs, wait for all of them, so that they are queued as one.
	if trains && d.isLeavingItsJobs(g) {
		return
	}
	ranksAfter := map[int][]int{} // by the job that they must wait for, or zero
	for _, id := range record.Members(g) {
		if g.Slots && !d.Workers[id].HasStarted() {
			continue
		}
		// A trainer that works elsewhere keeps a place in the queue, to move back to.
		needsPlace := d.needsStart(id) || trains && d.isLiveRemotely(id)
		if needsPlace && cover.home[id] == nil && d.mayRunAtHome(id) {
			after := d.jobToWaitFor(id)
			ranksAfter[after] = append(ranksAfter[after], id.Rank)
		}
	}
	for _, after := range slices.Sorted(maps.Keys(ranksAfter)) {
		ranks := ranksAfter[after]
		want := &record.Want{Backend: d.Run.Spec.Backend, After: after, Min: 1, Parts: []record.Part{{Group: g.Name, Ranks: ranks}}}
		if trains {
			missing := clients.Needed(&d.Run.Spec) - d.trainersToCountOn(g, cover)
			want.Min = min(max(missing, 1), len(ranks))
			want.Whole = d.State.Groups[g.Name].Whole
		}
		d.State.Wants = append(d.State.Wants, want)
	}
}

// jobToWaitFor returns the job that a worker left at its time limit, for as long as that job exists,
// and otherwise zero. The user may cancel it in its last moments, which the worker would not notice.
// So the worker's next job is a successor, which does no work until a tick has seen how this one ended.
func (d *draft) jobToWaitFor(id record.WorkerID) int {
	last := d.Workers[id].Last()
	if last == nil || last.Cause != record.Limit {
		return 0
	}
	job := d.State.Job(last.Job)
	if job == nil || job.Halted() || !job.Kind().Successors {
		return 0
	}
	return job.N
}

// trainersToCountOn counts those that run already, or that can be had from elsewhere. A job at home
// is of use if it makes a quorum with them.
func (d *draft) trainersToCountOn(g *spec.Group, cover cover) int {
	sure, mayBurst := 0, 0
	for _, id := range record.Members(g) {
		if d.isLive(id) || !d.mayRunAtHome(id) {
			sure++
		} else if d.mayLeave(id) {
			mayBurst++
		}
	}
	if d.State.OutOfMoney() {
		return sure
	}
	burst := d.Run.Burst()
	room := max(burst.MaxWorkers-max(burst.MinWorkers, len(cover.remote)), 0)
	return sure + min(mayBurst, room)
}

// isLeavingItsJobs reports that one of the group's jobs at home is ending and still has live workers.
func (d *draft) isLeavingItsJobs(g *spec.Group) bool {
	return slices.ContainsFunc(d.State.Jobs, func(job *record.Job) bool {
		if job.Group() != g.Name || job.Remote != nil {
			return false
		}
		ending := job.Halted() || !d.keepsRunning(job)
		return ending && d.attemptsIn(job).live > 0
	})
}

// wantSuccessors queues a job behind each running job of trainers, so that the run outlives a time
// limit or a dead node with nobody there to submit.
func wantSuccessors(d *draft) {
	if d.State.Rounds == nil || d.Run.TrainersAreDone(d.State.Rounds) {
		return
	}
	for _, job := range d.State.Jobs {
		if !d.needsSuccessor(job) {
			continue
		}
		part := record.Part{Group: job.Group(), Ranks: []int{}}
		for _, id := range job.Workers() {
			if d.mayStillRun(job, id) {
				part.Ranks = append(part.Ranks, id.Rank)
			}
		}
		d.State.Wants = append(d.State.Wants, &record.Want{Backend: job.Backend, After: job.N, Parts: []record.Part{part}})
	}
}

func (d *draft) needsSuccessor(job *record.Job) bool {
	training := d.Run.Trains(job.Group()) && job.HasStarted() && !job.Halted()
	if !job.Kind().Successors || !training || !d.keepsRunning(job) {
		return false
	}
	// A run that ends in a moment needs none.
	delay := d.Config.HeartbeatTimeout.D() / 3
	if limit := d.Run.Spec.Group(job.Group()).Time.D(); limit > 0 {
		delay = min(delay, limit/4)
	}
	hasOne := slices.ContainsFunc(d.State.Jobs, func(next *record.Job) bool { return next.After == job.N && !next.Halted() })
	return !hasOne && d.now.Sub(job.Started) >= delay
}

// badNodes lists the nodes that failed the GPU check in this life, and those that keep losing workers.
func (d *draft) badNodes() (unfit, suspect []string) {
	jobsLostOn := map[string][]int{}
	for _, worker := range d.Workers {
		for _, a := range worker.Attempts {
			if a.Life != d.State.Life || a.Kind().Remote {
				continue
			}
			if a.Cause == record.Unfit && !slices.Contains(unfit, a.Host) {
				unfit = append(unfit, a.Host)
			}
			if a.Cause == record.Lost && !slices.Contains(jobsLostOn[a.Host], a.Job) {
				jobsLostOn[a.Host] = append(jobsLostOn[a.Host], a.Job)
			}
		}
	}
	for node, jobs := range jobsLostOn {
		if len(jobs) >= lossesToSuspect {
			suspect = append(suspect, node)
		}
	}
	slices.Sort(unfit)
	slices.Sort(suspect)
	return unfit, suspect
}
