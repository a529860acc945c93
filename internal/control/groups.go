package control

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
)

// settleGroups starts the groups whose turn has come, and ends those, and the run, that are done.
func (v *view) settleGroups() {
	// One group's end can settle another's, in any order in the spec.
	for changed := true; changed && !v.state.Phase.Ended(); {
		changed = false
		for i := range v.run.Spec.Groups {
			g := &v.run.Spec.Groups[i]
			if gs := v.state.Groups[g.Name]; gs.Outcome == "" {
				v.settle(g, gs)
				changed = changed || gs.Outcome != ""
			}
		}
	}
	if timeout := v.run.Spec.QueueTimeout.D(); timeout > 0 && v.state.Started.IsZero() && v.now.Sub(v.state.Since) > timeout {
		_, reason := v.run.CurrentPhase(v.state, v.workers, v.run.Home.Self.Host)
		v.state.Enter(v.now, record.Errored, fmt.Sprintf("nothing started within queue_timeout (%s); %s", timeout, reason))
	}
	outcome, reason := record.Finished, "all workers finished"
	if rounds := v.state.Rounds; rounds != nil {
		reason = fmt.Sprintf("round %d of %d is committed", rounds.Committed(), rounds.Target)
	}
	for _, g := range v.run.Spec.Groups {
		switch gs := v.state.Groups[g.Name]; {
		case gs.Outcome == "":
			return
		case gs.Outcome == record.Errored && outcome != record.Errored, gs.Outcome == record.Aborted && outcome == record.Finished:
			outcome, reason = gs.Outcome, gs.Reason
		}
	}
	v.state.Enter(v.now, outcome, reason)
}

func (v *view) settle(g *spec.Group, gs *record.Group) {
	if gs.Ready.IsZero() {
		for _, name := range v.run.Before(g.Name) {
			if before := v.state.Groups[name].Outcome; before == "" {
				return
			} else if before != record.Finished {
				v.conclude(g, record.Aborted, fmt.Sprintf("%s was not started, because %s %s", g.Name, name, before))
				return
			}
		}
		gs.Ready = v.now
	}
	switch {
	case v.run.Trains(g.Name):
		v.settleTrainers(g, gs)
	case v.run.Evaluates(g.Name):
		v.settleEvaluator(g)
	case g.Gang != "":
		v.settleGang(g)
	default:
		v.settleBatch(g)
	}
	if hold := v.state.Holds[spec.Vast]; gs.Outcome == "" && v.run.Spec.Backend == spec.Vast && hold.Final && v.stranded(g) {
		v.state.Enter(v.now, record.Errored, hold.Reason+"; `fedsub resume` continues the run, and takes --budget")
	}
}

// conclude ends a group. A failure ends the run too, unless the group says to continue.
func (v *view) conclude(g *spec.Group, outcome record.Phase, reason string) {
	gs := v.state.Groups[g.Name]
	if gs.Outcome != "" {
		return
	}
	gs.Outcome, gs.Reason = outcome, reason
	if len(v.run.Spec.Groups) > 1 {
		v.state.Log(v.now, "group", "%s", reason)
	}
	if outcome == record.Errored && !v.run.Evaluates(g.Name) && (g.OnFailure != "continue" || v.run.Trains(g.Name)) {
		v.state.Enter(v.now, record.Errored, reason)
	}
}

// failure returns the reason of the first of the workers that has been given up on, and their number.
func (v *view) failure(ids []record.WorkerID) (reason string, n int) {
	for _, id := range ids {
		if phase, why := v.run.Standing(v.state, id, v.workers[id]); phase == record.Errored {
			n++
			if n == 1 {
				reason = why
			}
		}
	}
	return reason, n
}

func (v *view) settleBatch(g *spec.Group) {
	ids := v.members(g)
	reason, failed := v.failure(ids)
	open := slices.ContainsFunc(ids, func(id record.WorkerID) bool { return !v.standing(id).Ended() })
	switch {
	case failed > 0 && (!open || g.OnFailure != "continue"):
		if failed > 1 {
			reason = fmt.Sprintf("%d of %d workers failed; %s", failed, len(ids), reason)
		}
		v.conclude(g, record.Errored, reason)
	case !open:
		v.conclude(g, record.Finished, g.Name+" finished")
	}
}

// settleGang goes by the gang's newest job: what a member did in an earlier one no longer counts.
func (v *view) settleGang(g *spec.Group) {
	gang := v.run.Gang(g.Name)
	var all []record.WorkerID
	newest := 0
	for _, member := range gang {
		for _, id := range v.members(member) {
			all = append(all, id)
			if v.workers[id].Last() != nil && v.workers[id].Last().Life == v.state.Life {
				newest = max(newest, v.workers[id].Last().Job)
			}
		}
	}
	deciding := all
	if gang[0].Leader {
		deciding = v.members(gang[0])
	}
	done := !slices.ContainsFunc(deciding, func(id record.WorkerID) bool {
		a := v.workers[id].In(newest)
		return a == nil || a.Cause != record.Done
	})
	reason, failed := v.failure(all)
	for _, member := range gang {
		if done && gang[0].Leader && !member.Leader {
			v.conclude(member, record.Finished, fmt.Sprintf("%s ended with its leader, %s", member.Name, gang[0].Name))
		} else if done {
			v.conclude(member, record.Finished, member.Name+" finished")
		} else if failed > 0 {
			v.conclude(member, record.Errored, reason)
		}
	}
	for _, job := range v.state.Jobs {
		if done || job.Parts[0].Group != gang[0].Name || v.tally(job).causes[record.Signalled] != nil {
			continue
		}
		for _, id := range all {
			// At the time limit every member stops by itself, in the time that it was promised.
			if a := v.workers[id].In(job.N); v.vacated(job, id) && (a == nil || a.Cause != record.Done && a.Cause != record.Limit) {
				job.Halt(v.now, "%s left the gang, which starts again together", id)
			}
		}
	}
}

func (v *view) settleTrainers(g *spec.Group, gs *record.Group) {
	ids, crew := v.members(g), v.crew()
	if v.state.Rounds.Complete() {
		if len(crew) == 0 {
			v.conclude(g, record.Finished, g.Name+" finished")
		}
		return
	}
	able := clients.Crew{}
	for _, id := range ids {
		if v.standing(id) != record.Errored {
			able[id.Rank] = clients.Place{}
		}
	}
	// The first model is client 0's to make. If that is pinned, other ranks may never be allowed to.
	_, first := able[0]
	_, pinned := v.run.Spec.Federate.Pin[0]
	if !v.quorate(able) || v.state.Rounds.Open() == 0 && pinned && !first && !clients.Pooled(&v.run.Spec) {
		reason, _ := v.failure(ids)
		v.conclude(g, record.Errored, fmt.Sprintf("round %d cannot reach its quorum: %s", v.state.Rounds.Open(), reason))
		return
	}
	maps.DeleteFunc(gs.Resting, func(_ int, rest record.Rest) bool {
		return rest.Serial != v.state.Rounds.Serial || v.now.After(rest.Until)
	})
	// A resting rank has done its part, and the others must be left to do theirs.
	for rank := range gs.Resting {
		if _, running := crew[rank]; !running && len(crew) > 0 {
			crew[rank] = clients.Place{}
		}
	}
	idle := v.run.Spec.Federate.IdleTimeout.D()
	switch {
	case len(crew) == 0:
		gs.Starved = time.Time{}
	case v.quorate(crew):
		gs.Starved, gs.Whole = time.Time{}, false
	case gs.Starved.IsZero():
		gs.Starved = v.now
	case v.now.Sub(latest(gs.Starved, v.state.Rounds.Opened)) > idle && !v.bursting(g, gs.Starved):
		gs.Starved, gs.Whole = time.Time{}, true
		for _, job := range v.state.Jobs {
			if job.Parts[0].Group == g.Name && v.tally(job).causes[record.Signalled] == nil {
				job.Halt(v.now, "%d of %d workers could not make a quorum for %s, so the group gives its GPUs back and queues again whole", len(crew), len(ids), idle)
			}
		}
	}
}

// bursting reports that workers from elsewhere have not yet had their time to complete a quorum.
func (v *view) bursting(g *spec.Group, since time.Time) bool {
	burst := v.run.Burst()
	waited := v.now.Sub(since) - v.run.Spec.Federate.IdleTimeout.D()
	booting := slices.ContainsFunc(v.state.Jobs, func(job *record.Job) bool {
		return job.Remote != nil && job.Parts[0].Group == g.Name && job.Stop == "" && job.Started.IsZero()
	})
	queued := !isRemote(v.run.Spec.Backend) && burst.MaxWorkers > burst.MinWorkers && !v.state.Holds[spec.Vast].Final
	return queued && waited < burst.After.D() || booting && waited < burst.After.D()+burst.BootTimeout.D()
}

func (v *view) settleEvaluator(g *spec.Group) {
	ids := v.members(g)
	trainers := v.state.Groups[v.run.Spec.Federate.Group].Outcome
	reason, failed := v.failure(ids)
	switch {
	case failed > 0:
		v.conclude(g, record.Errored, reason)
	case trainers == record.Aborted:
		v.conclude(g, record.Aborted, "training was stopped")
	case v.state.Rounds.Complete() && v.state.Rounds.Unscored() == nil && !v.live(ids[0]):
		v.conclude(g, record.Finished, "evaluation finished")
	}
}

// stranded reports that a group has work which only a new rental could do.
func (v *view) stranded(g *spec.Group) bool {
	crew := clients.Crew{}
	for _, job := range v.state.Jobs {
		if id := job.Workers()[0]; id.Group == g.Name && (job.Stop == "" || v.live(id)) {
			crew[id.Rank] = clients.Place{Backend: job.Backend}
		}
	}
	switch {
	case v.run.Trains(g.Name):
		return !v.state.Rounds.Complete() && !v.quorate(crew)
	case v.run.Evaluates(g.Name):
		return len(crew) == 0 && v.state.Rounds.Complete() && v.state.Rounds.Unscored() != nil
	}
	return len(crew) == 0
}
