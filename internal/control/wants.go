package control

import (
	"maps"
	"slices"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
)

// suspectAfter is how many jobs must lose a worker on a node before the run avoids it.
const suspectAfter = 2

// findWants works out which workers need a job, and where.
func (v *view) findWants() {
	old := v.state.Wants
	v.state.Wants = nil
	maps.DeleteFunc(v.state.Holds, func(_ string, h record.Hold) bool { return !v.now.Before(h.Until) })
	if v.state.Phase.Ended() {
		return
	}
	cover := v.cover()
	for i := range v.run.Spec.Groups {
		g := &v.run.Spec.Groups[i]
		gs, rounds := v.state.Groups[g.Name], v.state.Rounds
		switch {
		case gs.Outcome != "" || gs.Ready.IsZero():
		case v.run.Trains(g.Name) && rounds.Complete():
		case v.run.Evaluates(g.Name) && rounds.Unscored() == nil:
			// Asking any sooner would hold a GPU that the trainers may need.
		case g.Gang != "":
			v.wantGang(g)
		default:
			v.wantHome(g, cover)
			v.wantElsewhere(g, cover)
		}
	}
	v.wantSuccessors()
	unfit, suspect := v.badNodes()
	for _, want := range v.state.Wants {
		if want.Backend != record.Elsewhere {
			want.Unfit, want.Suspect = unfit, suspect
		}
		if i := slices.IndexFunc(old, want.Same); i >= 0 {
			want.Reason, want.Planned, want.Load = old[i].Reason, old[i].Planned, old[i].Load
		}
	}
}

// cover says which job, at home and elsewhere, has or will run each worker.
type cover struct {
	home, remote map[record.WorkerID]*record.Job
}

func (v *view) cover() cover {
	c := cover{map[record.WorkerID]*record.Job{}, map[record.WorkerID]*record.Job{}}
	for _, job := range v.state.Jobs {
		// A rental that is being destroyed still counts, so that a rank never has two.
		if job.Remote != nil {
			c.remote[job.Workers()[0]] = job
			continue
		}
		// A successor is of no use to a rank while the job before it has hours to run.
		if before := v.state.Job(job.After); job.Stop != "" || before != nil && v.holdsOn(before) {
			continue
		}
		for _, id := range job.Workers() {
			if !v.vacated(job, id) {
				c.home[id] = job
			}
		}
	}
	return c
}

// holdsOn reports that a job is not about to end.
func (v *view) holdsOn(job *record.Job) bool {
	t := v.tally(job)
	return t.live > 0 && t.causes[record.Limit] == nil && t.causes[record.Preempted] == nil && t.causes[record.Signalled] == nil
}

// open reports that a worker needs to be started.
func (v *view) open(id record.WorkerID) bool {
	last := v.workers[id].Last()
	shut := last != nil && last.Life == v.state.Life && (last.Cause == record.Signalled || last.Cause == record.Cancelled)
	return v.standing(id) == record.Pending && !shut
}

// atHome reports whether a worker may be queued on the run's own backend.
func (v *view) atHome(id record.WorkerID) bool {
	s := &v.run.Spec
	return !isRemote(s.Backend) && (!v.run.Trains(id.Group) || clients.Fits(s, id.Rank, clients.Place{Backend: s.Backend})) && !v.reserved(id)
}

func (v *view) wantHome(g *spec.Group, cover cover) {
	want := &record.Want{Backend: v.run.Spec.Backend, Min: 1, Parts: []record.Part{{Group: g.Name}}}
	coming, spare := 0, 0
	for _, id := range v.members(g) {
		// A trainer that works elsewhere keeps a place in the queue, to move back to.
		away := v.run.Trains(g.Name) && v.live(id) && isRemote(v.workers[id].Last().Backend)
		if (v.open(id) || away) && cover.home[id] == nil && v.atHome(id) {
			want.Parts[0].Ranks = append(want.Parts[0].Ranks, id.Rank)
		}
		if v.live(id) || !v.atHome(id) {
			coming++
		} else if v.mayLeave(id) {
			spare++
		}
	}
	n := len(want.Parts[0].Ranks)
	if n == 0 {
		return
	}
	if v.run.Trains(g.Name) {
		// A part of the group is of use on the cluster if bursting can make up its quorum.
		if burst := v.run.Burst(); !v.state.Holds[spec.Vast].Final {
			coming += min(spare, max(burst.MaxWorkers-max(burst.MinWorkers, len(cover.remote)), 0))
		}
		want.Min, want.Whole = min(max(clients.Needed(&v.run.Spec)-coming, 1), n), v.state.Groups[g.Name].Whole
		// While the group is leaving its jobs, wait for all of it, so that it is queued as one.
		leaving := slices.ContainsFunc(v.state.Jobs, func(job *record.Job) bool {
			live := v.tally(job).live > 0
			return job.Parts[0].Group == g.Name && job.Remote == nil && live && (job.Stop != "" || !v.holdsOn(job))
		})
		if leaving {
			return
		}
	}
	v.state.Wants = append(v.state.Wants, want)
}

func (v *view) wantGang(g *spec.Group) {
	gang := v.run.Gang(g.Name)
	if gang[0] != g {
		return
	}
	for _, job := range v.state.Jobs {
		if job.Parts[0].Group == g.Name && job.Stop == "" && slices.ContainsFunc(job.Workers(), func(id record.WorkerID) bool { return !v.vacated(job, id) }) {
			return
		}
	}
	want := &record.Want{Backend: v.run.Spec.Backend}
	for _, member := range gang {
		part := record.Part{Group: member.Name}
		for _, id := range v.members(member) {
			if !v.open(id) {
				return
			}
			part.Ranks = append(part.Ranks, id.Rank)
		}
		want.Parts = append(want.Parts, part)
	}
	v.state.Wants = append(v.state.Wants, want)
}

// wantSuccessors queues a job behind each running job of trainers, so that the run outlives a time
// limit or a dead node with nobody there to submit. A run that ends in a moment needs none.
func (v *view) wantSuccessors() {
	if v.state.Rounds == nil || v.state.Rounds.Complete() {
		return
	}
	for _, job := range v.state.Jobs {
		part := job.Parts[0]
		if job.Backend != spec.Slurm || !v.run.Trains(part.Group) || job.Stop != "" || job.Started.IsZero() || !v.holdsOn(job) {
			continue
		}
		delay := v.config.HeartbeatTimeout.D() / 3
		if limit := v.run.Spec.Group(part.Group).Time.D(); limit > 0 {
			delay = min(delay, limit/4)
		}
		has := slices.ContainsFunc(v.state.Jobs, func(next *record.Job) bool { return next.After == job.N && next.Stop == "" })
		if has || v.now.Sub(job.Started) < delay {
			continue
		}
		ranks := slices.DeleteFunc(slices.Clone(part.Ranks), func(rank int) bool {
			return v.vacated(job, record.WorkerID{Group: part.Group, Rank: rank})
		})
		v.state.Wants = append(v.state.Wants, &record.Want{Backend: spec.Slurm, After: job.N, Parts: []record.Part{{Group: part.Group, Ranks: ranks}}})
	}
}

// badNodes lists the cluster's nodes that failed the GPU check in this life, and those that keep
// losing workers.
func (v *view) badNodes() (unfit, suspect []string) {
	losses := map[string][]int{}
	for _, w := range v.workers {
		for _, a := range w.Attempts {
			switch {
			case a.Life != v.state.Life || isRemote(a.Backend):
			case a.Cause == record.Unfit && !slices.Contains(unfit, a.Host):
				unfit = append(unfit, a.Host)
			case a.Cause == record.Lost && !slices.Contains(losses[a.Host], a.Job):
				losses[a.Host] = append(losses[a.Host], a.Job)
				if len(losses[a.Host]) == suspectAfter {
					suspect = append(suspect, a.Host)
				}
			}
		}
	}
	slices.Sort(unfit)
	slices.Sort(suspect)
	return unfit, suspect
}
