package round

import (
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

// Close commits the open round if it is due and nobody else is at it. An error leaves the round
// open and whole. The caller should Tidy after a commit.
func (c Closer) Close(ctx context.Context, s *record.State) (Closing, error) {
	if s.Phase.Ended() || s.Rounds.Complete() {
		return Closing{}, nil
	}
	result, err := c.close(ctx, s)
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
	return err == nil && v.Value.Rounds.Inbox != rounds.Inbox
}

func (c Closer) close(ctx context.Context, s *record.State) (Closing, error) {
	in, err := List(c.Run, s.Rounds)
	if errors.Is(err, fs.ErrNotExist) && c.overdue(s.Rounds.Opened) {
		state, err := c.reopen(s.Rounds, func(s *record.State, now time.Time) {
			s.Log(now, "trouble", "the inbox of round %d is missing, so the round starts again", s.Rounds.Open())
		})
		return Closing{State: state}, err
	} else if err != nil {
		return Closing{}, err
	}
	decision, err := in.due(s)
	if !decision.Due {
		return Closing{Again: decision.Again}, err
	}
	lock, again, err := in.lock(ctx, min(c.Config.HeartbeatTimeout.D()/2, 30*time.Second))
	if lock == nil {
		return Closing{Again: again}, err
	}
	state, err := c.average(ctx, s.Rounds, in)
	stillOpen := state == nil || state.Rounds.Inbox == in.Name
	lock.release(stillOpen)
	return Closing{State: state}, err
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
