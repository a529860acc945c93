package round

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/weights"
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
	closing, err := c.close(ctx, s)
	var bad badRound
	if errors.As(err, &bad) {
		closing.State, err = c.reopen(s.Rounds, func(s *record.State, now time.Time) {
			s.Enter(now, record.Errored, fmt.Sprintf("round %d failed: %v", s.Rounds.Open(), bad.error))
		})
	}
	if errors.Is(err, errSuperseded) || sys.MaybeStale(err) && c.superseded(s.Rounds) {
		return Closing{}, nil
	}
	return closing, err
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
	if due, again, err := in.due(s); !due {
		return Closing{Again: again}, err
	}
	release, again, err := in.leaseFor(ctx, min(c.Config.HeartbeatTimeout.D()/2, 30*time.Second))
	if release == nil {
		return Closing{Again: again}, err
	}
	state, err := c.average(ctx, s.Rounds, in)
	release(state == nil || state.Rounds.Inbox == in.Name)
	return Closing{State: state}, err
}

// overdue reports that a file which was published at that time cannot merely be late.
func (c Closer) overdue(published time.Time) bool {
	return c.Run.Home.Now().Sub(published) > max(c.Config.HeartbeatTimeout.D()/2, 20*time.Second)
}

func (c Closer) average(ctx context.Context, rounds *record.Rounds, in *Inbox) (*record.State, error) {
	var updates []Update
	for _, client := range in.selected {
		if !in.slots[client].done {
			continue
		}
		var u Update
		if err := in.read(in.name(client, "done"), &u); errors.Is(err, store.ErrDamaged) {
			return c.discard(in, client, err)
		} else if err != nil {
			return nil, err
		}
		updates = append(updates, u)
	}
	summary, shares, err := summarize(in.Round, updates)
	if err != nil {
		return nil, badRound{err}
	}
	request, parts := c.request(rounds, in, updates, shares)
	result, err := c.Weights.Run(ctx, request)
	var fault *aggregate.InputError
	switch {
	case err == nil:
		summary.Norm, summary.ChangeNorm = result.Norm, result.ChangeNorm
		return c.commit(rounds, request, result, summary)
	case ctx.Err() != nil:
		return nil, err
	case !errors.As(err, &fault) && !sys.Transient(err):
		return nil, badRound{err}
	case fault != nil && fault.Index < 0 && c.damaged(fault, rounds.Opened):
		return c.FallBack(rounds, err)
	case fault != nil && fault.Index >= 0 && c.damaged(fault, parts[fault.Index].End):
		return c.discard(in, parts[fault.Index].Client, err)
	}
	return nil, err
}

// damaged tells a bad file from a bad view of a good one. Every file is written and closed, under a
// name of its own, before anyone hears of it, so a stale cache can hide it but cannot show other bytes.
func (c Closer) damaged(err error, published time.Time) bool {
	return !sys.Transient(err) || errors.Is(err, fs.ErrNotExist) && c.overdue(published)
}

func (c Closer) request(rounds *record.Rounds, in *Inbox, updates []Update, shares []int64) (aggregate.Request, []Update) {
	f := c.Run.Spec.Federate
	stem := c.stem(rounds)
	request := aggregate.Request{Output: stem + "model", Step: in.Round, Sync: true, Format: weights.Format(f.Init.Format)}
	var parts []Update
	for i, u := range updates {
		if shares[i] > 0 {
			request.Inputs = append(request.Inputs, aggregate.Input{Path: in.path(u.File), Weight: shares[i], Digest: &updates[i].Digest})
			parts = append(parts, u)
		}
	}
	if base := rounds.Newest(); base != nil {
		request.Base, request.BaseDigest, request.Format = c.Run.Models(base.File), &base.Digest, ""
		request.Strategy = aggregate.Strategy(f.Strategy)
		request.Strategy.Buffers = append(literalGlobs(agreedBuffers(parts)), f.Strategy.Buffers...)
		request.OutputState = stem + "optimizer"
		if base.Optimizer != "" {
			request.State, request.StateDigest = c.Run.Models(base.Optimizer), base.OptimizerDigest
		}
	}
	return request, parts
}

// discard has a client trained again, unless that has not helped before.
func (c Closer) discard(in *Inbox, client int, why error) (*record.State, error) {
	const tries = 8
	if in.slots[client].try >= tries {
		return nil, badRound{fmt.Errorf("client %d's update was unusable again and again: %w", client, why)}
	}
	return in.void(client, why.Error())
}
