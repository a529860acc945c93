package sim

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/aggregate"
	"github.com/fedsub/fedsub/aggregate/weights"
)

// A simulated weight file is a hash of all that went into it, in order. So a model is right only
// if every step before it was, and the checks can work out what it must be.

const weightsSize = 16

func blend(parts ...any) []byte {
	return fmt.Appendf(nil, "%016x", xxh3.HashString(fmt.Sprintln(parts...)))
}

func trained(params []byte, round, client int) []byte { return blend(string(params), round, client) }

func samplesOf(client int) int64 { return int64(10 + client) }

// step is a server's step. Without a base it only copies the first model.
func step(base, state []byte, round int, updates [][]byte, shares []int64) (model, nextState []byte) {
	if base == nil {
		return updates[0], nil
	}
	model = blend(base, state, round, updates, shares)
	return model, blend(model)
}

func digestOf(data []byte) weights.Digest {
	return weights.Digest{Size: int64(len(data)), Blocks: []uint64{xxh3.Hash(data)}}
}

// scales implements round.Weights for one process.
type scales struct{ p *process }

func (s scales) read(index int, path string, want *weights.Digest) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	data, err := mount(s).ReadFile(path)
	switch {
	case err != nil:
	case want != nil && !digestOf(data).Equal(*want):
		err = aggregate.ErrDigest
	case len(data) != weightsSize:
		err = errors.New("it is cut short")
	default:
		return data, nil
	}
	return nil, &aggregate.InputError{Index: index, Path: path, Err: err}
}

func (s scales) Run(ctx context.Context, r aggregate.Request) (result aggregate.Result, err error) {
	base, err := s.read(-1, r.Base, r.BaseDigest)
	if err != nil {
		return result, err
	}
	state, err := s.read(-2, r.State, r.StateDigest)
	if err != nil {
		return result, err
	}
	var updates [][]byte
	var shares []int64
	for i, input := range r.Inputs {
		update, err := s.read(i, input.Path, input.Digest)
		if err != nil {
			return result, err
		}
		updates, shares = append(updates, update), append(shares, input.Weight)
	}
	s.p.brink(40)
	if err := s.p.Sleep(ctx, s.p.w.between(0, pick(&s.p.w.scheduler, time.Second, time.Second, 20*time.Second))); err != nil {
		return result, err
	}
	model, state := step(base, state, r.Step, updates, shares)
	result = aggregate.Result{Format: "safetensors", Digest: digestOf(model)}
	err = mount(s).Create(r.Output, model, 0o600)
	if err == nil && base != nil && r.Strategy.Momentum > 0 {
		result.StateDigest = new(digestOf(state))
		err = mount(s).Create(r.OutputState, state, 0o600)
		if err != nil {
			_ = mount(s).Remove(r.Output)
		}
	}
	return result, err
}

func (s scales) Check(_ context.Context, path, like string) (weights.Digest, error) {
	if _, err := s.read(-1, like, nil); err != nil {
		return weights.Digest{}, err
	}
	data, err := s.read(0, path, nil)
	return digestOf(data), err
}

func (s scales) Sum(path string) (weights.Digest, error) {
	data, err := mount(s).ReadFile(path)
	return digestOf(data), err
}
