package agent

import (
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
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
	// heldClient is a client that this attempt has taken and not delivered, if heldInbox is not empty.
	heldClient int
	heldInbox  string
	// mayHoldClient means that a take which reported an error may have landed all the same.
	mayHoldClient bool
	// lastActive is when it last trained, or saw a round open. Polls slow down from then on.
	lastActive time.Time
	// closeAt is when to try to close the round. It is zero if there is no reason to.
	closeAt time.Time
}

func (a *Agent) closer() round.Closer {
	return round.Closer{Run: a.Run, Weights: a.Weights, Config: a.Config}
}

// train serves round after round.
func (a *Agent) train(exec executor.Executor) ending {
	t := &trainer{Agent: a, exec: exec}
	if a.Restarted {
		a.freeClients(a.readState())
	}
	t.markActive() // the agent before this one may have died while it closed the round
	for firstPass := true; ; firstPass = false {
		s := a.readState()
		switch {
		case a.halted():
			return a.unlessHalted(ending{})
		case s.Rounds.Complete():
			return ending{cause: record.Done}
		case t.askedToHandBack(s) && !firstPass:
			return ending{cause: record.Moved, reason: "the rank moved back to the cluster"}
		}
		inbox, client, found, err := t.nextClient(s)
		if found {
			var end *ending
			end, err = t.trainClient(s, inbox, client)
			if end != nil {
				return *end
			}
			t.markActive()
			moreClients := clients.Pooled(&a.Run.Spec) && len(inbox.Owing()) > 0
			if err == nil && moreClients {
				continue
			}
		}
		if err != nil && !sys.MaybeStale(err) {
			a.Log.WithError(err).Warn("cannot do the round's task, and will try again")
		}
		wake := a.now().Add(idlePause(a.Config.Beat(), s.Rounds.Open(), err != nil))
		closeIsDue := !t.closeAt.IsZero() && !a.now().Before(t.closeAt)
		if closeIsDue {
			t.closeAt = t.tryToClose(s)
		}
		t.awaitChange(s, earliest(wake, t.closeAt))
	}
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
	newRound := func(next *record.State) bool { return next.Rounds.Inbox != s.Rounds.Inbox }
	changed := func(next *record.State) bool {
		// A client that is to be trained again shows only as an entry in the journal.
		newEntry := next.LastEntry != s.LastEntry
		return newRound(next) || newEntry || t.askedToHandBack(next)
	}
	if t.awaitState(t.lastActive, deadline, changed) && newRound(t.cachedState()) {
		t.lastActive, t.closeAt = t.now(), time.Time{}
	}
}

// nextClient finds a client to train.
func (t *trainer) nextClient(s *record.State) (inbox *round.Inbox, client int, found bool, err error) {
	inbox, err = round.List(t.Run, s.Rounds)
	if err != nil {
		return nil, 0, false, err
	}
	if t.heldInbox == inbox.Name && slices.Contains(inbox.Owing(), t.heldClient) {
		return inbox, t.heldClient, true, nil
	}
	client, found, err = t.takeClient(inbox)
	t.mayHoldClient = err != nil
	if found {
		t.heldClient, t.heldInbox = client, inbox.Name
	}
	return inbox, client, found, err
}

// takeClient returns a client that the attempt turns out to hold already, or else takes a free one.
func (t *trainer) takeClient(inbox *round.Inbox) (client int, found bool, err error) {
	attempt := t.currentAttempt()
	// The agent before this one can take a client for the attempt until it learns that it is replaced.
	if t.Machine.OutlivesAgent() || t.mayHoldClient {
		client, found, err = inbox.Held(t.ID.Rank, attempt.N)
		if found || err != nil {
			return client, found, err
		}
	}
	leftToRankZero := inbox.Round == 0 && t.ID.Rank != 0 && t.since(attempt.Start) <= firstModelWait
	if leftToRankZero {
		return 0, false, nil
	}
	return inbox.Take(t.ID.Rank, attempt.N, clients.PlaceOf(&attempt))
}

// tryToClose closes the round if it is due. It returns when to try again, or zero.
func (t *trainer) tryToClose(s *record.State) time.Time {
	closing, err := t.closer().Close(t.untilHalted, s)
	if err != nil {
		if !t.halted() && !sys.MaybeStale(err) {
			t.reportTrouble(round.Subject, err)
		}
		return t.now().Add(min(t.Config.Beat(), 2*time.Second))
	}
	next := closing.State
	if next == nil {
		return closing.Again
	}
	committed := next.Rounds.Open() > s.Rounds.Open()
	if committed {
		t.verifiedModel = next.Rounds.Newest().File // this process has just written it
	}
	// If tidying fails or is skipped, the next closer does it.
	t.tidying.startUnlessBusy(t.Run.Home.Clock, func() { _ = round.Tidy(t.Run, next) })
	if needsEvaluator(&t.Run.Run, next) {
		t.startTick(true)
	}
	return closing.Again
}

// needsEvaluator reports that a model waits for its scores, and that no job for that exists or is wanted.
func needsEvaluator(r *record.Run, s *record.State) bool {
	hasJob := slices.ContainsFunc(s.Jobs, func(job *record.Job) bool { return r.Evaluates(job.Group()) })
	if s.Rounds.Unscored() == nil || hasJob || len(s.Wants) > 0 {
		return false
	}
	return s.Groups[spec.EvaluateGroup].Outcome == ""
}
