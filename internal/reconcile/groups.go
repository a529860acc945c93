package reconcile

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/round/closing"
	"github.com/fedsub/fedsub/internal/spec"
)

// settleGroups starts the groups whose turn has come, and ends those that are done.
func settleGroups(d *draft) {
	// One group's end can settle another, in any order in the spec, so go round until none ends.
	for anyEnded := true; anyEnded && !d.State.Phase.Ended(); {
		anyEnded = false
		for i := range d.Run.Spec.Groups {
			g := &d.Run.Spec.Groups[i]
			if d.State.Groups[g.Name].Ended() {
				continue
			}
			settleGroup(d, g)
			anyEnded = anyEnded || d.State.Groups[g.Name].Ended()
		}
	}
}

// settleRun ends a run that has waited too long for its first job, or whose groups have all ended.
func settleRun(d *draft) {
	timeout := d.Run.Spec.QueueTimeout.D()
	queuedTooLong := timeout > 0 && d.State.Started.IsZero() && d.now.Sub(d.State.Since) > timeout
	if queuedTooLong {
		_, reason := d.Run.CurrentPhase(d.State, d.Workers, d.Host)
		d.State.Enter(d.now, record.Errored, fmt.Sprintf("nothing started within queue_timeout (%s); %s", timeout, reason))
	}
	outcome, reason := record.Finished, "all workers finished"
	if rounds := d.State.Rounds; rounds != nil {
		reason = fmt.Sprintf("round %d of %d is committed", rounds.Committed(), rounds.Target)
		if rounds.Stopped != "" {
			reason = fmt.Sprintf("stopped after round %d of %d: %s", rounds.Committed(), rounds.Target, rounds.Stopped)
		}
		if why := closing.WhyUnchanged(rounds); why != "" {
			reason += ", but " + why
		}
	}
	for _, g := range d.Run.Spec.Groups {
		progress := d.State.Groups[g.Name]
		if !progress.Ended() {
			return
		}
		if severity[progress.Outcome] > severity[outcome] {
			outcome, reason = progress.Outcome, progress.Reason
		}
	}
	d.State.Enter(d.now, outcome, reason)
}

// severity orders outcomes. A run ends as the first of its worst groups did.
var severity = map[record.Phase]int{record.Finished: 0, record.Aborted: 1, record.Errored: 2}

func settleGroup(d *draft, g *spec.Group) {
	progress := d.State.Groups[g.Name]
	if progress.Ready.IsZero() {
		startGroupInTurn(d, g)
	}
	if progress.Ready.IsZero() {
		return
	}
	switch {
	case d.Run.Trains(g.Name):
		settleTrainers(d, g)
	case d.Run.Evaluates(g.Name):
		settleEvaluator(d, g)
	case g.Gang != "":
		settleGang(d, g)
	default:
		settleBatch(d, g)
	}
	canOnlyRent := d.Run.Kind().Billed
	if !progress.Ended() && canOnlyRent && d.State.OutOfMoney() && d.needsNewJob(g) {
		d.State.Enter(d.now, record.Errored, withResumeAdvice(d.State.RentalHold().Reason))
	}
}

func withResumeAdvice(reason string) string {
	if strings.Contains(reason, "fedsub resume") {
		return reason
	}
	return reason + "; `fedsub resume` continues the run, and takes --budget"
}

// startGroupInTurn makes a group ready once the groups before it have finished, and aborts it if one never will.
func startGroupInTurn(d *draft, g *spec.Group) {
	for _, name := range d.Run.Before(g.Name) {
		before := d.State.Groups[name]
		if !before.Ended() {
			return
		}
		if before.Outcome != record.Finished {
			endGroup(d, g, record.Aborted, fmt.Sprintf("%s was not started, because %s %s", g.Name, name, before.Outcome))
			return
		}
	}
	d.State.Groups[g.Name].Ready = d.now
}

// endGroup ends a group. A failure ends the run too, unless the run can go on without the group.
func endGroup(d *draft, g *spec.Group, outcome record.Phase, reason string) {
	progress := d.State.Groups[g.Name]
	if progress.Ended() {
		return
	}
	progress.Outcome, progress.Reason = outcome, reason
	if len(d.Run.Spec.Groups) > 1 {
		d.State.Log(d.now, "group", "%s", reason)
	}
	runGoesOn := d.Run.Evaluates(g.Name) || continuesAfterFailure(g) && !d.Run.Trains(g.Name)
	if outcome == record.Errored && !runGoesOn {
		d.State.Enter(d.now, record.Errored, reason)
	}
}

func continuesAfterFailure(g *spec.Group) bool { return g.OnFailure == "continue" }

func settleBatch(d *draft, g *spec.Group) {
	members := record.Members(g)
	failed, reason := d.failures(members)
	allEnded := !slices.ContainsFunc(members, d.hasWorkLeft)
	switch {
	case failed > 0 && (allEnded || !continuesAfterFailure(g)):
		if failed > 1 {
			reason = fmt.Sprintf("%d of %d workers failed; %s", failed, len(members), reason)
		}
		endGroup(d, g, record.Errored, reason)
	case allEnded && len(d.State.Groups[g.Name].Cancelled) > 0:
		cancelled := len(d.State.Groups[g.Name].Cancelled)
		endGroup(d, g, record.Aborted, fmt.Sprintf("%d of %d elements of %s were cancelled outside fedsub", cancelled, len(members), g.Name))
	case allEnded:
		endGroup(d, g, record.Finished, g.Name+" finished")
	}
}

func settleEvaluator(d *draft, g *spec.Group) {
	members := record.Members(g)
	failed, reason := d.failures(members)
	trainers := d.State.Groups[d.Run.Spec.Federate.Group]
	allScored := d.State.Rounds.Complete() && d.State.Rounds.Unscored() == nil
	switch {
	case failed > 0:
		endGroup(d, g, record.Errored, reason)
	case trainers.Outcome == record.Aborted:
		endGroup(d, g, record.Aborted, "training was stopped")
	case allScored && !d.isLive(members[0]):
		endGroup(d, g, record.Finished, "evaluation finished")
	}
}

// needsNewJob reports that a group of remote workers has work which its present jobs cannot do.
func (d *draft) needsNewJob(g *spec.Group) bool {
	crew := clients.Crew{}
	for _, job := range d.State.Jobs {
		id := job.FirstWorker()
		if id.Group == g.Name && (!job.Halted() || d.isLive(id)) {
			crew[id.Rank] = clients.Place{Backend: job.Backend}
		}
	}
	rounds := d.State.Rounds
	switch {
	case d.Run.Trains(g.Name):
		return !d.Run.TrainersAreDone(rounds) && !d.makesQuorum(crew)
	case d.Run.Evaluates(g.Name):
		return len(crew) == 0 && rounds.Complete() && rounds.Unscored() != nil
	}
	return len(crew) == 0
}
