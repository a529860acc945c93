package round

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/closing"
	"github.com/fedsub/fedsub/internal/sys"
)

// average stages the next model, as a built-in strategy makes it of a batch.
func (c Closer) average(ctx context.Context, rounds *record.Rounds, b *batch) (*record.Model, error) {
	if err := c.noteNoise(rounds, b); err != nil {
		return nil, err
	}
	request, result, err := c.combine(ctx, rounds, b)
	if err != nil && ctx.Err() != nil {
		return nil, err
	} else if err != nil {
		return nil, c.blameInput(rounds, b, err)
	}
	model, err := c.nameResult(request.Output, result, &b.summary)
	if err == nil && result.StateDigest != nil {
		model.Optimizer, model.OptimizerDigest = filepath.Base(request.OutputState), result.StateDigest
	}
	return model, err
}

// nameResult names a staged model, and adds its figures to the round's summary.
func (c Closer) nameResult(staged string, result aggregate.Result, summary *record.RoundRecord) (*record.Model, error) {
	summary.Norm, summary.ChangeNorm = result.Norm, result.ChangeNorm
	summary.Unchanged = result.Unchanged && c.Run.Format > 1 // older builds would drop it
	return c.nameModel(staged, summary.Round, result)
}

// blameInput says whose fault a failure to average is, if it is anybody's.
func (c Closer) blameInput(rounds *record.Rounds, b *batch, failure error) error {
	var fault *aggregate.InputError
	if !errors.As(failure, &fault) {
		if sys.Transient(failure) || errors.Is(failure, errSuperseded) {
			return failure
		}
		return badRound{failure}
	}
	if fault.Index < 0 {
		return c.blameModel(rounds, failure)
	}
	return c.blameUpdate(b, b.used()[fault.Index], failure)
}

// blameModel marks an error in reading the newest model, or what goes with it, as damage if it cannot pass.
func (c Closer) blameModel(rounds *record.Rounds, err error) error {
	if err != nil && c.damaged(err, rounds.Opened) {
		return damagedModel{err}
	}
	return err
}

// blameUpdate marks an error in reading an update's files as damage if it cannot pass.
func (c Closer) blameUpdate(b *batch, index int, err error) error {
	if err != nil && c.damaged(err, b.updates[index].End) {
		return damagedUpdate{err, index}
	}
	return err
}

// request describes the averaging, under new names for its outputs. Its inputs are the batch's used updates.
func (c Closer) request(rounds *record.Rounds, b *batch) aggregate.Request {
	f := c.Run.Spec.Federate
	stem, base := c.stem(rounds), rounds.Newest()
	request := aggregate.Request{Output: stem + stagedModel, Step: b.summary.Round, MasterWeights: f.MasterWeights, Sync: true}
	buffersByRank := map[int][]string{}
	for _, i := range b.used() {
		u := &b.updates[i]
		input := aggregate.Input{Path: b.path(u.File), Weight: b.weights[i], Digest: &u.Digest}
		if b.bases != nil && b.bases[i] != base {
			input.Base, input.BaseDigest = c.Run.Models(b.bases[i].File), &b.bases[i].Digest
		}
		request.Inputs = append(request.Inputs, input)
		if _, voted := buffersByRank[u.Rank]; !voted {
			buffersByRank[u.Rank] = u.Buffers
		}
	}
	if base == nil {
		if !request.Inputs[0].Digest.IsFolder() {
			request.Format = weights.Format(f.Init.Format)
		}
		return request
	}
	request.Base, request.BaseDigest = c.Run.Models(base.File), &base.Digest
	request.Strategy = aggregate.Strategy(f.Strategy)
	request.Strategy.Buffers = append(closing.LiteralGlobs(closing.AgreedBuffers(buffersByRank)), f.Strategy.Buffers...)
	if f.Privacy != nil {
		c.makePrivate(&request, rounds)
	}
	request.OutputState = stem + "optimizer"
	if base.Optimizer != "" {
		request.State, request.StateDigest = c.Run.Models(base.Optimizer), base.OptimizerDigest
	}
	return request
}
