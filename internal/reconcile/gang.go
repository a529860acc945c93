package reconcile

import (
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// settleGang ends the groups of a gang together, and stops a job that one of its members has left.
func settleGang(d *draft, g *spec.Group) {
	gang := d.Run.Gang(g.Name)
	first := gang[0]
	var members []record.WorkerID
	for _, group := range gang {
		members = append(members, record.Members(group)...)
	}
	if d.gangIsDone(first, members) {
		for _, group := range gang {
			reason := group.Name + " finished"
			if first.Leader && !group.Leader {
				reason = fmt.Sprintf("%s ended with its leader, %s", group.Name, first.Name)
			}
			endGroup(d, group, record.Finished, reason)
		}
		return
	}
	if failed, reason := d.failures(members); failed > 0 {
		for _, group := range gang {
			endGroup(d, group, record.Errored, reason)
		}
	}
	for _, job := range d.State.Jobs {
		if job.Group() != first.Name || d.awaitsSignalsCause(job) {
			continue
		}
		for _, id := range members {
			if d.leftGangEarly(job, id) {
				job.Halt(d.now, "%s left the gang, which starts again together", id)
			}
		}
	}
}

// gangIsDone goes by the gang's newest job: what a member did in an earlier one no longer counts.
// If the gang has a leader, only that group has to finish.
func (d *draft) gangIsDone(first *spec.Group, members []record.WorkerID) bool {
	newestJob := 0
	for _, id := range members {
		if last := d.Workers[id].Last(); last != nil && last.Life == d.State.Life {
			newestJob = max(newestJob, last.Job)
		}
	}
	mustFinish := members
	if first.Leader {
		mustFinish = record.Members(first)
	}
	for _, id := range mustFinish {
		if a := d.Workers[id].In(newestJob); a == nil || a.Cause != record.Done {
			return false
		}
	}
	return true
}

// leftGangEarly reports a member that the others would wait for in vain. One that left at the time
// limit is no such member, since then each stops by itself, in the time that it was promised.
func (d *draft) leftGangEarly(job *record.Job, id record.WorkerID) bool {
	a := d.Workers[id].In(job.N)
	leftInOrder := a != nil && (a.Cause == record.Done || a.Cause == record.Limit)
	return !d.mayStillRun(job, id) && !leftInOrder
}

// wantGang asks for one job for a whole gang, once every member is free to start. g is any of its groups.
func wantGang(d *draft, g *spec.Group) {
	gang := d.Run.Gang(g.Name)
	if gang[0] != g {
		return // the first group asks for all
	}
	for _, job := range d.State.Jobs {
		inUse := func(id record.WorkerID) bool { return d.mayStillRun(job, id) }
		if job.Group() == g.Name && !job.Halted() && slices.ContainsFunc(job.Workers(), inUse) {
			return
		}
	}
	want := &record.Want{Backend: d.Run.Spec.Backend}
	for _, group := range gang {
		part := record.Part{Group: group.Name}
		for _, id := range record.Members(group) {
			if !d.needsStart(id) {
				return
			}
			part.Ranks = append(part.Ranks, id.Rank)
		}
		want.Parts = append(want.Parts, part)
	}
	d.State.Wants = append(d.State.Wants, want)
}
