package reconcile

import (
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
)

// settleTrainers ends the federated group when its rounds are done or can no longer be, and has it
// give its GPUs back when too few of its workers run.
func settleTrainers(d *draft, g *spec.Group) {
	running := d.runningTrainers()
	if d.Run.TrainersAreDone(d.State.Rounds) {
		if failure := d.State.Rounds.Output.Failure; failure != "" {
			endGroup(d, g, record.Errored, fmt.Sprintf("every round is done, but %s; `fedsub export %s PATH` writes the model elsewhere", failure, d.Run.ID))
		} else if len(running) == 0 && !d.outputIsDue() {
			endTrainers(d, g)
		}
		return
	}
	// Scoring goes by the clients that are left, so only training can lose its quorum.
	if !d.State.Rounds.Complete() && !d.quorumIsPossible(g) {
		_, reason := d.failures(record.Members(g))
		endGroup(d, g, record.Errored, fmt.Sprintf("round %d cannot reach its quorum: %s", d.State.Rounds.Open(), reason))
		return
	}
	progress := d.State.Groups[g.Name]
	followRests(d, g)
	if len(running) == 0 {
		progress.Starved = time.Time{}
		return
	}
	// A resting rank has done its part of the round, so it counts, and the others are left to do theirs.
	for rank := range progress.Resting {
		if _, runs := running[rank]; !runs {
			running[rank] = clients.Anywhere
		}
	}
	switch {
	case d.makesQuorum(running):
		progress.Starved = time.Time{}
		progress.Whole = false
	case progress.Starved.IsZero():
		progress.Starved = d.now
	case d.starvedTooLong(g):
		queueAgainWhole(d, g, len(running))
	}
}

// endTrainers ends a group that has nothing left to do. Like an evaluator, it fails if it could not score the last model.
func endTrainers(d *draft, g *spec.Group) {
	failed, reason := d.failures(record.Members(g))
	if failed > 0 && lacksLastScores(d.State.Rounds) {
		endGroup(d, g, record.Errored, "every round is done, but the last model was not scored: "+reason)
		return
	}
	endGroup(d, g, record.Finished, g.Name+" finished")
}

// lacksLastScores reports that training is over, and that no client has scored its last model.
func lacksLastScores(rounds *record.Rounds) bool {
	return rounds.Complete() && rounds.Newest().ScoringSkipped
}

// quorumIsPossible reports whether the workers that have not been given up on could close the open round.
func (d *draft) quorumIsPossible(g *spec.Group) bool {
	able := clients.Crew{}
	for _, id := range record.Members(g) {
		if d.standing(id) != record.Errored {
			able[id.Rank] = clients.Anywhere
		}
	}
	// The first model is client 0's to make. If that is pinned, other ranks may never be allowed to.
	needsRankZero := d.State.Rounds.Open() == 0 && d.Run.Spec.Federate.Pinned(0) && !clients.Pooled(&d.Run.Spec)
	_, hasRankZero := able[0]
	return d.makesQuorum(able) && (hasRankZero || !needsRankZero)
}

// starvedTooLong reports that the group has lacked a quorum for idle_timeout, and that workers from
// elsewhere have had their time to complete it.
func (d *draft) starvedTooLong(g *spec.Group) bool {
	starved, idleTimeout := d.State.Groups[g.Name].Starved, d.Run.Spec.Federate.IdleTimeout.D()
	if d.now.Sub(record.Latest(starved, d.State.Rounds.Opened)) <= idleTimeout {
		return false
	}
	burst := d.Run.Burst()
	overdue := d.now.Sub(starved) - idleTimeout
	mayBurst := !d.Run.Kind().Remote && burst.MaxWorkers > burst.MinWorkers && !d.State.OutOfMoney()
	aboutToBurst := mayBurst && overdue < burst.After.D()
	booting := slices.ContainsFunc(d.State.Jobs, func(job *record.Job) bool {
		return job.Remote != nil && job.Group() == g.Name && !job.Halted() && !job.HasStarted()
	})
	aboutToBoot := booting && overdue < burst.After.D()+burst.BootTimeout.D()
	neverPlanned := slices.ContainsFunc(d.State.Wants, func(want *record.Want) bool {
		return want.Backend == record.Elsewhere && want.Group() == g.Name && want.Planned.IsZero()
	})
	awaitsCron := neverPlanned && overdue < timeForCron
	return !aboutToBurst && !aboutToBoot && !awaitsCron
}

// timeForCron is how long a starved group waits for a tick that can find it workers elsewhere. The
// ticks of its own agents cannot, and without that wait it might give up before each turn of cron.
const timeForCron = 15 * time.Minute

func queueAgainWhole(d *draft, g *spec.Group, running int) {
	progress := d.State.Groups[g.Name]
	progress.Starved = time.Time{}
	progress.Whole = true
	for _, job := range d.State.Jobs {
		if job.Group() == g.Name && !d.awaitsSignalsCause(job) {
			job.Halt(d.now, "%d of %d workers could not make a quorum for %s, so the group gives its GPUs back and queues again whole",
				running, g.Count, d.Run.Spec.Federate.IdleTimeout.D())
		}
	}
}
