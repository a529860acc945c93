package round

import (
	"context"
	"errors"
	"fmt"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/weights"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/closing"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// maxTries is how often a client is trained again because its update was unusable.
const maxTries = 8

// average makes the next model of the inbox's updates, and commits it. If an input is damaged it has
// that made again instead.
func (c Closer) average(ctx context.Context, rounds *record.Rounds, in *Inbox) (*record.State, error) {
	var updates []Update
	var parts []record.Contribution
	for _, client := range in.reported() {
		update, err := in.update(client)
		if errors.Is(err, store.ErrDamaged) {
			return c.discard(in, client, err)
		} else if err != nil {
			return nil, err
		}
		updates = append(updates, update)
		parts = append(parts, update.Contribution)
	}
	summary, shares, err := closing.Summarize(in.Round, parts)
	if err != nil {
		return nil, badRound{err}
	}
	request, inputs := c.request(rounds, in, updates, shares)
	result, err := c.Weights.Run(ctx, request)
	if err != nil && ctx.Err() != nil {
		return nil, err
	} else if err != nil {
		return c.replaceDamagedInput(rounds, in, inputs, err)
	}
	summary.Norm, summary.ChangeNorm = result.Norm, result.ChangeNorm
	summary.Unchanged = result.Unchanged && c.Run.Format > 1 // older builds would drop it
	return c.commit(rounds, request, result, summary)
}

// replaceDamagedInput deals with a failure to average the inputs.
func (c Closer) replaceDamagedInput(rounds *record.Rounds, in *Inbox, inputs []Update, failure error) (*record.State, error) {
	var fault *aggregate.InputError
	if !errors.As(failure, &fault) {
		if sys.Transient(failure) {
			return nil, failure
		}
		return nil, badRound{failure}
	}
	modelAtFault := fault.Index < 0
	switch {
	case modelAtFault && c.damaged(fault, rounds.Opened):
		return c.FallBack(rounds, failure)
	case !modelAtFault && c.damaged(fault, inputs[fault.Index].End):
		return c.discard(in, inputs[fault.Index].Client, failure)
	}
	return nil, failure
}

// request describes the averaging. It also returns the updates that have any weight, which are its inputs.
func (c Closer) request(rounds *record.Rounds, in *Inbox, updates []Update, shares []int64) (aggregate.Request, []Update) {
	f := c.Run.Spec.Federate
	stem := c.stem(rounds)
	request := aggregate.Request{Output: stem + stagedModel, Step: in.Round, MasterWeights: f.MasterWeights, Sync: true}
	var inputs []Update
	buffersByRank := map[int][]string{}
	for i, u := range updates {
		if shares[i] == 0 {
			continue
		}
		request.Inputs = append(request.Inputs, aggregate.Input{Path: in.path(u.File), Weight: shares[i], Digest: &updates[i].Digest})
		inputs = append(inputs, u)
		if _, voted := buffersByRank[u.Rank]; !voted {
			buffersByRank[u.Rank] = u.Buffers
		}
	}
	base := rounds.Newest()
	if base == nil {
		if !inputs[0].Digest.IsFolder() {
			request.Format = weights.Format(f.Init.Format)
		}
		return request, inputs
	}
	request.Base, request.BaseDigest = c.Run.Models(base.File), &base.Digest
	request.Strategy = aggregate.Strategy(f.Strategy)
	request.Strategy.Buffers = append(closing.LiteralGlobs(closing.AgreedBuffers(buffersByRank)), f.Strategy.Buffers...)
	request.OutputState = stem + "optimizer"
	if base.Optimizer != "" {
		request.State, request.StateDigest = c.Run.Models(base.Optimizer), base.OptimizerDigest
	}
	return request, inputs
}

// discard has a client trained again, unless that has not helped before.
func (c Closer) discard(in *Inbox, client int, why error) (*record.State, error) {
	if in.tries[client].n >= maxTries {
		return nil, badRound{fmt.Errorf("client %d's update was unusable again and again: %w", client, why)}
	}
	return in.void(client, why.Error())
}
