package aggregate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/parallel"
	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
	"github.com/fedsub/fedsub/aggregate/weights"
)

// job is one call of Run, or of a function that does a part of it. Its workers only read it.
type job struct {
	Request
	updates     []*input // those that take part
	total       int64    // of their weights
	base, state *input   // nil if absent
	oldBases    []*input // the models that late updates began with
	template    *input   // the base, or else the first update
	optimizer   *optimizer
	noiseKey    []byte   // with privacy
	leftOut     []*input // the updates that krum did not choose

	model  model
	roles  []role // of the model's tensors
	sorter kernel.Network
	spill  *tensorfile.Spill // nil where the work is shared

	pool       []*worker // kept from one pass to the next, if their sizing is the same
	poolSizing sizing
	// checksMeasuring means that the pass that measures must verify the inputs too, as no later one reads them all.
	checksMeasuring bool

	output       *output
	outputState  *tensorfile.Writer
	putState     func(tensor int, first int64, data []byte) error
	stateCreated bool
}

// role says how one tensor is treated.
type role struct {
	learned  bool // it goes through the optimizer
	clipped  bool // it counts toward an update's norm, and shrinks with it
	exact    bool // 64-bit integers throughout, which float64 cannot hold
	width    int  // bytes per value of the widest form that a worker holds it in
	shifted  bool // a late update's change to it is added to the base
	variance bool // it is never negative
	master   bool // the optimizer's state has a float32 copy of it
	state    int  // index of its first tensor in the optimizer's state
}

func (j *job) inputs() []*input {
	return slices.DeleteFunc(slices.Concat([]*input{j.base, j.state}, j.updates, j.oldBases), func(in *input) bool { return in == nil })
}

func (j *job) close() {
	for _, in := range slices.Concat(j.inputs(), j.leftOut) {
		in.close()
	}
	if j.spill != nil {
		j.spill.Close()
	}
}

func (j *job) run(ctx context.Context) (Result, error) {
	j.spill = &tensorfile.Spill{Dir: filepath.Dir(j.Output)}
	if err := j.open(ctx); err != nil {
		return Result{}, err
	}
	all := blockRange{0, j.output.Blocks()}
	if j.NeedsMeasuring() {
		if err := j.measureAlone(ctx, all); err != nil {
			return Result{}, err
		}
	}
	if err := j.create(); err != nil {
		return Result{}, err
	}
	squares, err := j.makeBlocks(ctx, all)
	if err != nil {
		return Result{}, err
	}
	for _, in := range j.inputs() {
		if err := in.verify(ctx); err != nil {
			return Result{}, err
		}
	}
	return j.finish(ctx, squares)
}

// blockRange is the output's blocks from first up to end.
type blockRange struct{ first, end int }

func (r blockRange) count() int { return r.end - r.first }

func (j *job) eachBlock(ctx context.Context, size sizing, blocks blockRange, do func(w *worker, block int) error) error {
	if size != j.poolSizing {
		j.pool, j.poolSizing = make([]*worker, size.workers), size
	}
	return parallel.Do(ctx, len(j.pool), blocks.count(), func(i, k int) error {
		if j.pool[i] == nil {
			j.pool[i] = newWorker(ctx, j, size)
		}
		return do(j.pool[i], blocks.first+k)
	})
}

// makeBlocks writes blocks of the output, and returns the norms of each.
func (j *job) makeBlocks(ctx context.Context, blocks blockRange) ([]norms, error) {
	squares := make([]norms, blocks.count())
	err := j.eachBlock(ctx, j.size(), blocks, func(w *worker, block int) (err error) {
		squares[block-blocks.first], err = w.makeBlock(block)
		return err
	})
	return squares, err
}

// open reads every file's table, and plans the outputs.
func (j *job) open(ctx context.Context) error {
	budget := tensorfile.NewBudget(len(j.updates) + len(j.oldBases) + 2)
	first := j.template
	template, err := first.open(budget)
	if err != nil {
		return err
	}
	j.model = newModel(first.Path, template)
	if err := refuseEmpty(template); err != nil {
		return first.fault(err)
	}
	j.output, err = layOutput(j.Request, first, template, &j.model)
	if err != nil {
		return err
	}
	if err := first.bind(ctx, template, &j.model, j.spill); err != nil {
		return err
	}
	openers := 1
	if len(j.updates) > 16 || j.output.Blocks() > 1 {
		openers = min(parallel.Cores(), 8)
	}
	others := slices.Concat(j.updates, j.oldBases)
	err = parallel.Do(ctx, openers, len(others), func(_, i int) error {
		in := others[i]
		if in == first {
			return nil
		}
		file, err := in.open(budget)
		if err != nil {
			return err
		}
		if err := refuseEmpty(file); err != nil {
			return in.fault(err)
		}
		return in.bind(ctx, file, &j.model, j.spill)
	})
	if err != nil {
		return err
	}
	j.assignRoles()
	if j.optimizer != nil {
		return j.openState(ctx, budget)
	}
	return nil
}

func (j *job) assignRoles() {
	j.roles = make([]role, len(j.model.tensors))
	for i, t := range j.model.tensors {
		r := &j.roles[i]
		r.learned = t.DType.Float() && !j.Strategy.isBuffer(t.Name)
		r.exact = t.DType == kernel.I64 || t.DType == kernel.U64
		r.width = t.DType.Size()
		if r.learned && j.optimizer != nil {
			r.width = stateType(t.DType).Size()
			r.master = j.MasterWeights && t.DType.Size() < r.width
		}
		r.shifted = t.DType.Float() && len(j.oldBases) > 0
		r.variance = lastPart(t.Name) == runningVariance
		r.clipped = r.learned && j.Strategy.Clip > 0 || t.DType.Float() && j.Privacy != nil
		if r.shifted || r.clipped {
			r.width = kernel.F64.Size()
		}
		for _, in := range j.oldBases {
			r.width = max(r.width, in.places[i].DType.Size())
		}
		for _, in := range j.updates {
			d := in.places[i].DType
			r.exact, r.width = r.exact && d == t.DType, max(r.width, d.Size())
		}
	}
	if j.Strategy.ranks() {
		j.sorter = kernel.NewNetwork(len(j.updates))
	}
}

// refuseOverwriting fails if an output is also an input.
func (j *job) refuseOverwriting() error {
	paths := []string{j.Output}
	for _, shard := range j.output.shards {
		paths = append(paths, filepath.Join(j.Output, shard.Name))
	}
	if j.outputState != nil {
		paths = append(paths, j.OutputState)
	}
	for _, path := range paths {
		existing, err := os.Stat(path)
		if err == nil && slices.ContainsFunc(j.inputs(), func(in *input) bool { return in.is(existing) }) {
			return fmt.Errorf("%s is also an input; write to another path", path)
		}
	}
	return nil
}

func (j *job) create() error {
	if err := j.refuseOverwriting(); err != nil {
		return err
	}
	if err := j.output.create(); err != nil || j.outputState == nil {
		return err
	}
	err := j.outputState.Create(j.OutputState, j.Sync)
	j.stateCreated = err == nil
	return err
}

func (j *job) discard() {
	if j.output != nil {
		j.output.discard()
	}
	if j.stateCreated {
		j.outputState.Discard()
	}
}

func (j *job) finish(ctx context.Context, squares []norms) (Result, error) {
	var total norms
	for _, block := range squares {
		total.add(block)
	}
	result := Result{Format: j.output.format, Norm: root(total.model), ChangeNorm: root(total.change)}
	result.Unchanged = j.base != nil && !total.pulled
	for _, in := range j.leftOut {
		result.LeftOut = append(result.LeftOut, in.index)
	}
	var err error
	result.Digest, err = j.output.finish(ctx)
	if err == nil && j.outputState != nil {
		result.StateDigest = &weights.Digest{Size: j.outputState.Size()}
		result.StateDigest.Blocks, err = j.outputState.Finish(ctx)
	}
	return result, err
}

// explain looks behind a fault of content: a stale or half-copied file can show as any of them, even
// as another file's fault if it was the template.
func (j *job) explain(ctx context.Context, err error) error {
	if _, system := errors.AsType[*fs.PathError](err); system || ctx.Err() != nil || errors.Is(err, ErrDigest) {
		return err
	}
	fault, blamed := errors.AsType[*InputError](err)
	if !blamed && !errors.Is(err, errOverflow) && !errors.Is(err, errInfinityGone) {
		return err
	}
	for _, in := range j.inputs() {
		if in.Digest == nil || blamed && in.index != fault.Index && in != j.template {
			continue
		}
		for _, file := range in.Digest.Manifest() {
			size, blocks, err := tensorfile.Sum(ctx, filepath.Join(in.Path, file.Name))
			if err := cmp.Or(err, in.compare(file.Name, size, blocks)); err != nil {
				return in.fault(err)
			}
		}
	}
	return err
}
