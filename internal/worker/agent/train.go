package agent

import (
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// firstModelWait is how long other ranks leave round 0 to rank 0, so that the first model does
// not depend on who started first.
const firstModelWait = 10 * time.Second

// trainer is an attempt of the federated group.
type trainer struct {
	*Agent
	exec executor.Executor
	// verifiedModel is the file of the last model that was found to match its checksums.
	verifiedModel string
	// held is a task that this attempt has taken and not delivered, or nil.
	held *round.Task
	// mayHoldTask means that a take which reported an error may have landed all the same.
	mayHoldTask bool
	// ownRecord is the worker's record as it was at the last delivery.
	ownRecord store.Version[record.Worker]
	// lastUpload is how long the last update took to come home.
	lastUpload time.Duration
	// answeredCall is the last call for help with averaging that it has dealt with.
	answeredCall string
	// strategy is nil unless the run has a program of its own for that.
	strategy *strategyRunner
	// lastActive is when it last trained, or saw a round open. Polls slow down from then on.
	lastActive time.Time
	// closeAt is when to try to close the round. It is zero if there is no reason to.
	closeAt time.Time
	// closingFailsSince is when the tries to close a round began to fail, or zero.
	closingFailsSince time.Time
}

func (a *Agent) closer() round.Closer {
	return round.Closer{Run: a.Run, Weights: a.Weights, Config: a.Config}
}

// train serves round after round.
func (a *Agent) train(exec executor.Executor) ending {
	t := &trainer{Agent: a, exec: exec}
	if a.Run.Spec.Federate.HasOwnStrategy() {
		t.strategy = &strategyRunner{trainer: t}
		defer t.strategy.end()
	}
	if a.Restarted {
		a.freeClients(a.readState())
	}
	t.markActive() // the agent before this one may have died while it closed the round
	for firstPass := true; ; firstPass = false {
		s := a.readState()
		switch {
		case a.halted():
			return a.unlessHalted(ending{})
		case a.Run.TrainersAreDone(s.Rounds):
			return ending{cause: record.Done}
		case t.askedToHandBack(s) && !firstPass:
			return ending{cause: record.Moved, reason: "the rank moved back to the cluster"}
		}
		t.answerCall(s.Rounds)
		task, err := t.nextTask(s.Rounds)
		if task != nil {
			var end *ending
			end, err = t.doTask(s.Rounds, task)
			if end != nil {
				return *end
			}
			t.markActive()
			if err == nil && task.OthersOwed {
				continue
			}
		}
		if err != nil && !sys.MaybeStale(err) {
			a.Log.WithError(err).Warn("cannot do the round's task, and will try again")
		}
		wake := a.now().Add(idlePause(a.Config.Beat(), s.Rounds.Open(), err != nil))
		closeIsDue := !t.closeAt.IsZero() && !a.now().Before(t.closeAt)
		if closeIsDue {
			t.closeAt = t.tryToClose(a.readState())
		}
		if err != nil || task == nil || !task.NextIsReady {
			t.awaitChange(s, earliest(wake, t.closeAt))
		}
	}
}

// answerCall does a part of the averaging, if the closer has asked for that.
func (t *trainer) answerCall(rounds *record.Rounds) {
	if rounds.Call == "" || rounds.Call == t.answeredCall || t.Machine.Remote() {
		return
	}
	t.answeredCall = rounds.Call
	if err := t.closer().Help(t.untilHalted, rounds, t.ID.Rank); err != nil {
		t.Log.WithError(err).Debug("cannot help with the averaging")
	}
	t.lastActive = t.now() // another pass, or the next round, is near
}

// markActive makes polls quick again, and a try at closing the round due.
func (t *trainer) markActive() {
	t.lastActive = t.now()
	t.closeAt = t.lastActive
}

// askedToHandBack reports that a worker on the cluster stands by for this rank.
func (t *trainer) askedToHandBack(s *record.State) bool {
	job := s.Job(t.Job)
	return job != nil && job.Drain
}

// idlePause is how long a trainer waits before it looks for a client again, if the state stays the same.
func idlePause(beat time.Duration, openRound int, afterError bool) time.Duration {
	switch {
	case afterError:
		return min(beat, 500*time.Millisecond)
	case openRound == 0:
		return min(beat, firstModelWait/4)
	}
	return beat
}

// awaitChange waits, until the deadline, for a state that may give the trainer something to do.
func (t *trainer) awaitChange(s *record.State, deadline time.Time) {
	newRound := func(next *record.State) bool { return next.Rounds.Serial != s.Rounds.Serial }
	changed := func(next *record.State) bool {
		// A client that is to be trained again shows only as an entry in the journal.
		newEntry := next.LastEntry != s.LastEntry
		return newRound(next) || newEntry || next.Rounds.Call != s.Rounds.Call || t.askedToHandBack(next)
	}
	if round.MayBeShared(&t.Run.Spec, s.Rounds) && !t.Machine.Remote() {
		t.longestPause = round.CallDelay
	}
	goesOn := t.awaitState(t.lastActive, deadline, changed)
	if goesOn && newRound(t.cachedState()) {
		t.lastActive = t.now()
		// With async, enough updates for the round after that may be there already.
		if t.Run.Spec.Federate.Async == nil && t.strategy == nil {
			t.closeAt = time.Time{}
		}
		if clients.NoneIsDrawn(&t.Run.Spec, t.cachedState().Rounds) {
			t.markActive() // no delivery will come to close the round
		}
	}
}

// nextTask returns the task that the attempt holds, or else takes one. It is nil if there is none.
func (t *trainer) nextTask(rounds *record.Rounds) (*round.Task, error) {
	sources, err := round.Sources(t.Run, rounds)
	if err != nil {
		return nil, err
	}
	if t.held != nil && slices.ContainsFunc(sources, func(source round.Source) bool { return source.Awaits(t.held) }) {
		return t.held, nil
	}
	attempt := t.currentAttempt()
	taker := round.Taker{Rank: t.ID.Rank, Attempt: attempt.N, Place: clients.PlaceOf(&attempt)}
	t.held = nil
	// The agent before this one can take a task for the attempt until it learns that it is replaced.
	if t.Machine.OutlivesAgent() || t.mayHoldTask {
		t.held, err = firstTask(sources, taker, round.Source.Held)
	}
	leftToRankZero := rounds.Open() == 0 && t.ID.Rank != 0 && t.since(attempt.Start) <= firstModelWait
	if t.held == nil && err == nil && !leftToRankZero {
		t.held, err = firstTask(sources, taker, round.Source.Take)
	}
	t.mayHoldTask = err != nil
	return t.held, err
}

func firstTask(sources []round.Source, taker round.Taker, find func(round.Source, round.Taker) (*round.Task, error)) (*round.Task, error) {
	for _, source := range sources {
		task, err := find(source, taker)
		if task != nil || err != nil {
			return task, err
		}
	}
	return nil, nil
}

// tryToClose closes the round if it is due. It returns when to try again, or zero.
func (t *trainer) tryToClose(s *record.State) time.Time {
	closer := t.closer()
	if t.strategy != nil {
		closer.Program = t.strategy
		t.strategy.endIfReplaced(s.Rounds)
	}
	closing, err := closer.Close(t.untilHalted, s)
	if err == nil {
		t.closingFailsSince = time.Time{}
	} else if t.closingFailsSince.IsZero() {
		t.closingFailsSince = t.now()
	}
	if closing.State != nil {
		t.afterChange(closing.State)
	}
	switch {
	case err != nil:
		mayBeLate := sys.MaybeStale(err) && t.since(t.closingFailsSince) < t.Config.HeartbeatTimeout.D()/2
		if !t.halted() && !mayBeLate {
			t.reportTrouble(round.Subject, err)
		}
		return t.now().Add(min(t.Config.Beat(), 2*time.Second))
	case t.strategy != nil:
		return earliest(t.strategy.nextLook(t.readState().Rounds), closing.Again)
	case closing.State != nil && t.Run.Spec.Federate.Async != nil:
		return t.now()
	}
	return closing.Again
}

// afterChange follows up on a commit of this agent's.
func (t *trainer) afterChange(next *record.State) {
	// If tidying fails or is skipped, the next closer does it.
	t.tidying.startUnlessBusy(t.Run.Home.Clock, func() { _ = round.Tidy(t.Run, next) })
	if needsEvaluator(&t.Run.Run, next) {
		t.startTick(true)
	}
}

// needsEvaluator reports that a model waits for its scores, and that no job for that exists or is wanted.
func needsEvaluator(r *record.Run, s *record.State) bool {
	hasJob := slices.ContainsFunc(s.Jobs, func(job *record.Job) bool { return r.Evaluates(job.Group()) })
	if !r.Spec.Federate.HasEvaluator() || s.Rounds.Unscored() == nil || hasJob || len(s.Wants) > 0 {
		return false
	}
	return s.Groups[spec.EvaluateGroup].Outcome == ""
}
