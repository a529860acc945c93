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

// job is one call of Run. Its workers only read it.
type job struct {
	Request
	updates     []*input // those that take part
	total       int64    // of their weights
	base, state *input   // nil if absent
	template    *input   // the base, or else the first update
	optimizer   *optimizer

	model  model
	roles  []role // of the model's tensors
	sorter kernel.Network
	spill  tensorfile.Spill

	output       *output
	outputState  *tensorfile.Writer
	putState     func(tensor int, first int64, data []byte) error
	stateCreated bool
}

// role says how one tensor is treated.
type role struct {
	learned bool // it goes through clipping and the optimizer
	exact   bool // 64-bit integers throughout, which float64 cannot hold
	width   int  // bytes per value of the widest form that a worker holds it in
	master  bool // the optimizer's state has a float32 copy of it
	state   int  // index of its first tensor in the optimizer's state
}

func (j *job) inputs() []*input {
	return slices.DeleteFunc(slices.Concat([]*input{j.base, j.state}, j.updates), func(in *input) bool { return in == nil })
}

func (j *job) close() {
	for _, in := range j.inputs() {
		in.close()
	}
	j.spill.Close()
}

func (j *job) run(ctx context.Context) (Result, error) {
	if err := j.open(ctx); err != nil {
		return Result{}, err
	}
	size := j.size()
	workers := make([]*worker, size.workers)
	eachBlock := func(do func(w *worker, block int) error) error {
		return parallel.Do(ctx, len(workers), j.output.Blocks(), func(i, block int) error {
			if workers[i] == nil {
				workers[i] = newWorker(ctx, j, size)
			}
			return do(workers[i], block)
		})
	}
	if j.Strategy.Clip > 0 {
		if err := j.setScales(eachBlock); err != nil {
			return Result{}, err
		}
	}
	if err := j.create(); err != nil {
		return Result{}, err
	}
	squares := make([]norms, j.output.Blocks())
	err := eachBlock(func(w *worker, block int) (err error) {
		squares[block], err = w.makeBlock(block)
		return err
	})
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

// open reads every file's table, and plans the outputs.
func (j *job) open(ctx context.Context) error {
	budget := tensorfile.NewBudget(len(j.updates) + 2)
	j.spill.Dir = filepath.Dir(j.Output)
	first := cmp.Or(j.base, j.updates[0])
	j.template = first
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
	if err := first.bind(ctx, template, &j.model, &j.spill); err != nil {
		return err
	}
	openers := 1
	if len(j.updates) > 16 || j.output.Blocks() > 1 {
		openers = min(parallel.Cores(), 8)
	}
	err = parallel.Do(ctx, openers, len(j.updates), func(_, i int) error {
		in := j.updates[i]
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
		return in.bind(ctx, file, &j.model, &j.spill)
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
		if r.learned && j.Strategy.Clip > 0 {
			r.width = kernel.F64.Size()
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

func (j *job) create() error {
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
		if in.Digest == nil || blamed && in.index != fault.Index && in != cmp.Or(j.base, j.updates[0]) {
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
