package round

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// Closer closes a run's rounds.
type Closer struct {
	Run     *store.Run
	Weights Weights
	Config  spec.Config
	// Program runs the user's own strategy. A closer without it leaves such rounds to others.
	Program Program
}

// Closing is what came of a try at closing a round.
type Closing struct {
	// State is the run's state after this process changed it, or nil.
	State *record.State
	// Again, if set, is when another try may succeed though no update has arrived.
	Again time.Time
}

// errSuperseded means that the round was closed, or the run ended, while this process worked on it.
var errSuperseded = errors.New("the round is no longer open")

// badRound is a fault that training the same round again may not cure. It ends the run.
type badRound struct{ error }

// damagedModel is a fault of the newest model, or of the states that go with it. The run falls back.
type damagedModel struct{ error }

// Close records the clients' scores that are complete. It then commits the open round, if that is due
// and nobody else is at it. An error leaves the round open and whole. The caller should Tidy after a change.
func (c Closer) Close(ctx context.Context, s *record.State) (Closing, error) {
	if s.Phase.Ended() {
		return Closing{}, nil
	}
	scoring, scoringErr := c.closeScores(s)
	s = cmp.Or(scoring.State, s)
	if s.Phase.Ended() || s.Rounds.Complete() {
		return scoring, scoringErr
	}
	result, err := c.closeRound(ctx, s)
	return Closing{State: cmp.Or(result.State, scoring.State), Again: sooner(result.Again, scoring.Again)}, cmp.Or(err, scoringErr)
}

// sooner returns the earlier of two times, either of which is zero if there is none.
func sooner(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func (c Closer) closeRound(ctx context.Context, s *record.State) (Closing, error) {
	result, err := c.closeIfDue(ctx, s)
	var bad badRound
	if errors.As(err, &bad) {
		result.State, err = c.reopen(s.Rounds, func(s *record.State, now time.Time) {
			s.Enter(now, record.Errored, fmt.Sprintf("round %d failed: %v", s.Rounds.Open(), bad.error))
		})
	}
	// A file that is missing because another process has closed the round is no fault.
	if errors.Is(err, errSuperseded) || sys.MaybeStale(err) && c.superseded(s.Rounds) {
		return Closing{}, nil
	}
	return result, err
}

func (c Closer) superseded(rounds *record.Rounds) bool {
	v, err := c.Run.State().Read()
	return err == nil && v.Value.Rounds.Serial != rounds.Serial
}

func (c Closer) closeIfDue(ctx context.Context, s *record.State) (Closing, error) {
	in, err := openIntake(c.Run, s.Rounds)
	if errors.Is(err, fs.ErrNotExist) && c.overdue(s.Rounds.Opened) {
		state, err := c.reopen(s.Rounds, func(s *record.State, now time.Time) {
			s.Log(now, "trouble", "the folder for the updates of round %d is missing, so the round starts again", s.Rounds.Open())
		})
		return Closing{State: state}, err
	} else if err != nil {
		return Closing{}, err
	}
	decision, err := in.due(s)
	if !decision.Due {
		return Closing{Again: decision.Again}, err
	}
	stage := c.average
	if c.Run.Spec.Federate.HasOwnStrategy() && s.Rounds.Open() > 0 {
		if c.Program == nil {
			return Closing{}, nil
		}
		if turn := c.Program.Turn(s); turn.After(c.Run.Home.Now()) {
			return Closing{Again: turn}, nil
		}
		stage = c.runProgram
	}
	lock, again, err := in.lock(ctx, min(c.Config.HeartbeatTimeout.D()/2, 30*time.Second))
	if lock == nil {
		return Closing{Again: again}, err
	}
	state, err := c.closeLocked(ctx, s.Rounds, in, stage)
	stillOpen := state == nil || state.Rounds.Inbox == s.Rounds.Inbox
	lock.release(stillOpen)
	return Closing{State: state}, err
}

// stageFunc writes the model that a batch makes, and all that goes with it, under names that no state has yet.
type stageFunc func(context.Context, *record.Rounds, *batch) (*record.Model, error)

// closeLocked makes the next model and commits it. If an input is damaged it has that made again instead.
func (c Closer) closeLocked(ctx context.Context, rounds *record.Rounds, in intake, stage stageFunc) (*record.State, error) {
	b, err := in.gather()
	var model *record.Model
	if err == nil {
		model, err = stage(ctx, rounds, b)
	}
	if err == nil {
		model.ClientStates, err = c.stageClientStates(rounds, b)
	}
	var (
		badUpdate damagedUpdate
		badModel  damagedModel
		failure   ProgramFailure
	)
	switch {
	case err == nil:
		return c.commit(rounds, b, model)
	case model != nil:
		c.removeUncommitted(rounds, model)
	}
	switch {
	case errors.As(err, &badUpdate) && c.superseded(rounds):
		return nil, errSuperseded // its files have been tidied away
	case errors.As(err, &badUpdate):
		return b.discard(badUpdate.index, badUpdate.error)
	case errors.As(err, &badModel):
		return c.FallBack(rounds, badModel.error)
	case errors.Is(err, errDiffersFromParent):
		return c.leaveParent(rounds)
	case errors.As(err, &failure):
		return c.noteProgramFailure(rounds, failure)
	}
	return nil, err
}

// overdue reports that a file which was published at that time cannot merely be late.
func (c Closer) overdue(published time.Time) bool {
	return c.Run.Home.Now().Sub(published) > max(c.Config.HeartbeatTimeout.D()/2, 20*time.Second)
}

// damaged tells a bad file from a stale read of a good one. Every file is written and closed, under a
// name of its own, before anyone hears of it, so a stale cache can hide it but cannot show other bytes.
func (c Closer) damaged(err error, published time.Time) bool {
	missingForGood := errors.Is(err, fs.ErrNotExist) && c.overdue(published)
	return !sys.Transient(err) || missingForGood
}
