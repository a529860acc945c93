// Package aggregate combines updates, which are weight files, into a new model.
//
// It streams, so memory does not grow with the model. Sums are in float64, in the order of the
// inputs, and are rounded once. The same request gives the same bytes and norms on any number of
// cores, with or without assembly, on amd64 and arm64.
package aggregate

import (
	"context"
	"errors"
	"fmt"

	"github.com/fedsub/fedsub/aggregate/weights"
)

// Input is one update.
type Input struct {
	Path string
	// Weight is usually a number of samples. An input of weight 0 takes no part and is not read.
	Weight int64
	// Digest, if set, is verified. Of a sharded index it covers only that file, and of a folder its weights.
	Digest *weights.Digest

	// Base is the model that the update began with, if that is not Request.Base. Such a late update counts
	// as Request.Base + (update - Base), with every strategy, in clipping, and in floating-point buffers.
	// Tensors that are not floating-point count as they are, and so does a running_var that the sum would
	// make negative. Base must have the infinities of Request.Base, which stay. Inputs that share it read it once.
	Base       string
	BaseDigest *weights.Digest // verified if set
}

// Request describes one server step. One input without a Base is a first model: it is copied,
// whatever the strategy, and no state is written. A sharded index becomes one file, and a folder stays one.
type Request struct {
	Inputs []Input

	// Base is the previous model. It gives the output its format, names, order, types and torch
	// wrapper, and a folder's shards and other files; without it, the first input does. Optimizers and clipping need it.
	Base       string
	BaseDigest *weights.Digest // verified if set

	// State is the optimizer state that the previous step wrote. Without it, state starts at zero.
	State       string
	StateDigest *weights.Digest // verified if set

	Strategy Strategy
	Step     int // counts from 1; fedadam's step size depends on it
	// MasterWeights keeps a float32 copy of each narrower tensor in an optimizer's state, so that steps
	// below the tensor's precision add up. It must be the same for every step of a run.
	MasterWeights bool

	// Privacy, if set, makes the step differentially private.
	Privacy *Privacy

	// Output and OutputState are written in place, so stage and rename them. Only strategies with an
	// optimizer write OutputState. Compressed inputs are expanded into a nameless file beside Output.
	Output, OutputState string

	Format weights.Format // if set, overrides the output's format
	Sync   bool           // fsync the outputs, though not their folder
}

// Result describes what Run wrote.
type Result struct {
	Format      weights.Format
	Digest      weights.Digest
	StateDigest *weights.Digest // nil if no state was written

	// Norm is the L2 norm of the output's floating-point tensors, and ChangeNorm that of their
	// difference from Base, or 0 without one. Both are finite.
	Norm, ChangeNorm float64
	// Unchanged means that the updates, combined, do not differ from Base. An optimizer may still have moved it.
	Unchanged bool
	// LeftOut lists, by their index in Request.Inputs, the updates that krum did not choose.
	LeftOut []int
}

// maxTotal keeps the sum of the weights exact in float64.
const maxTotal = 1 << 53

// Run takes one step. A fault of a file that it reads is an *InputError. If it fails after it has
// begun to write an output, it removes that output.
func Run(ctx context.Context, r Request) (Result, error) {
	j, err := newJob(r)
	if err != nil {
		return Result{}, err
	}
	defer j.close()
	result, err := j.run(ctx)
	if err != nil {
		j.discard()
		return Result{}, j.explain(ctx, err)
	}
	return result, nil
}

func (r Request) isFirstModel() bool { return len(r.Inputs) == 1 && r.Base == "" }

func (j *job) weighEqually() {
	for _, in := range j.updates {
		in.Weight = 1
	}
	j.total = int64(len(j.updates))
}

func newJob(r Request) (*job, error) {
	if err := r.Strategy.Validate(); err != nil {
		return nil, fmt.Errorf("strategy: %w", err)
	}
	j := &job{Request: r}
	for i, in := range r.Inputs {
		if in.Weight < 0 || in.Weight > maxTotal-j.total {
			return nil, &InputError{Index: i, Path: in.Path, Err: fmt.Errorf("its weight, %d, is negative or takes the sum past 2^53", in.Weight)}
		}
		j.total += in.Weight
		if in.Weight > 0 {
			j.updates = append(j.updates, &input{Input: in, index: i, scale: 1})
		}
	}
	if len(j.updates) == 1 || r.Privacy != nil {
		j.weighEqually() // of one update, since w·x/w need not be x
	}
	if r.Privacy != nil {
		if err := r.validatePrivacy(); err != nil {
			return nil, fmt.Errorf("privacy: %w", err)
		}
		j.noiseKey = r.noiseKey()
	}
	if r.isFirstModel() {
		j.Strategy = Strategy{}
	}
	j.optimizer = newOptimizer(j.Strategy, r.Step)
	j.findOldBases()
	switch {
	case len(r.Inputs) == 0 && r.Privacy == nil:
		return nil, errors.New("there are no inputs")
	case j.total == 0 && r.Privacy == nil:
		return nil, errors.New("the weights sum to zero, so there is nothing to average")
	case r.Output == "":
		return nil, errors.New("there is no output path")
	case j.optimizer != nil && r.Base == "":
		return nil, fmt.Errorf("%s needs the previous model as a base", j.Strategy.Name)
	case j.Strategy.Clip > 0 && r.Base == "":
		return nil, errors.New("clipping needs the previous model as a base")
	case len(j.oldBases) > 0 && r.Base == "":
		return nil, errors.New("a late update needs the previous model as a base")
	case j.optimizer != nil && (r.OutputState == "" || r.OutputState == r.Output):
		return nil, fmt.Errorf("%s needs a path of its own for its new state", j.Strategy.Name)
	}
	if r.Base != "" {
		j.base = &input{Input: Input{Path: r.Base, Digest: r.BaseDigest}, index: baseIndex}
	}
	j.template = j.base
	if j.base == nil {
		j.template = j.updates[0]
	}
	if r.State != "" && j.optimizer != nil {
		j.state = &input{Input: Input{Path: r.State, Digest: r.StateDigest}, index: stateIndex}
	}
	return j, nil
}
