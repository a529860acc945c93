package sim

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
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

// rebased is what a late update counts as.
func rebased(update, base []byte) []byte { return blend(update, "from", base) }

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
		if input.Base != "" {
			began, err := s.read(i, input.Base, input.BaseDigest)
			if err != nil {
				return result, err
			}
			update = rebased(update, began)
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

func (s scales) PrepareParts(_ context.Context, _ aggregate.Request, most int) (int, error) {
	if s.p.w.chance(0.3) {
		return 0, aggregate.ErrNotShareable
	}
	return most, nil
}

func (s scales) MeasurePart(ctx context.Context, r aggregate.Request, part aggregate.Part) (aggregate.PartResult, error) {
	return s.doPart(ctx, r, part, "measured")
}

func (s scales) RunPart(ctx context.Context, r aggregate.Request, part aggregate.Part, measured []aggregate.PartResult) (aggregate.PartResult, error) {
	if r.NeedsMeasuring() {
		s.checkParts(r, measured, "measured")
	}
	return s.doPart(ctx, r, part, "done")
}

// doPart reads an update, as a part reads a share of all. Its result names the request and the pass.
func (s scales) doPart(ctx context.Context, r aggregate.Request, part aggregate.Part, pass string) (aggregate.PartResult, error) {
	index := part.Index % len(r.Inputs)
	if _, err := s.read(index, r.Inputs[index].Path, r.Inputs[index].Digest); err != nil {
		return aggregate.PartResult{}, err
	}
	s.p.brink(20)
	err := s.p.Sleep(ctx, s.p.w.between(0, pick(&s.p.w.scheduler, time.Second, time.Second, 10*time.Second)))
	return aggregate.PartResult{Part: part, Seal: blend(r.Output, part, pass)}, err
}

// checkParts fails the simulation unless the results are those of every part of that request and pass.
func (s scales) checkParts(r aggregate.Request, results []aggregate.PartResult, pass string) {
	for index := range max(len(results), 1) {
		want := blend(r.Output, aggregate.Part{Index: index, Of: len(results)}, pass)
		if !slices.ContainsFunc(results, func(result aggregate.PartResult) bool { return bytes.Equal(result.Seal, want) }) {
			s.p.w.fail(WholeModels, "part %d of %s was not %s", index, r.Output, pass)
		}
	}
}

func (s scales) FinishParts(ctx context.Context, r aggregate.Request, _, done []aggregate.PartResult) (aggregate.Result, error) {
	s.checkParts(r, done, "done")
	return s.Run(ctx, r)
}

func (s scales) Seal(dir string) (weights.Digest, error) {
	var names []string
	s.p.w.disk.walk(dir, func(path string, e *entry) {
		if !e.folder {
			names = append(names, strings.TrimPrefix(path, dir+"/"))
		}
	})
	var files []weights.FileDigest
	for _, name := range names {
		digest, err := s.Sum(dir + "/" + name)
		if err != nil {
			return digest, err
		}
		files = append(files, weights.FileDigest{Name: name, Size: digest.Size, Blocks: digest.Blocks})
	}
	return weights.DigestOfFiles(files), nil
}

func (s scales) Copy(from, to string) error {
	data, err := mount(s).ReadFile(from)
	if err == nil {
		err = mount(s).Remove(to)
	}
	if err != nil {
		return err
	}
	return mount(s).Create(to, data, 0o600)
}
