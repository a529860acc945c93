package aggregate

import (
	"context"
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// An optimizer's state is a safetensors file with a tensor MOMENT/NAME for each of its moments and
// each learned tensor, and master/NAME if it keeps master weights. Its metadata names the strategy.

const strategyKey = "strategy"

func stateType(d kernel.DType) kernel.DType {
	if d == kernel.F64 {
		return kernel.F64
	}
	return kernel.F32
}

// moment holds a piece of one part of the state, and a strip of it.
type moment struct {
	slot
	values []float64
}

func (j *job) openState(ctx context.Context, budget *tensorfile.Budget) (err error) {
	state := &model{origin: "the model's " + j.Strategy.Name + " state"}
	for i, t := range j.model.tensors {
		if !j.roles[i].learned {
			continue
		}
		j.roles[i].state = len(state.tensors)
		parts := j.optimizer.moments
		if j.roles[i].master {
			parts = append(slices.Clone(parts), "master")
		}
		for _, name := range parts {
			state.tensors = append(state.tensors, tensorfile.Tensor{Name: name + "/" + t.Name, Shape: t.Shape, Place: tensorfile.Place{DType: stateType(t.DType)}})
		}
	}
	frame := tensorfile.Frame{Metadata: map[string]string{strategyKey: j.Strategy.Name}}
	j.outputState, err = tensorfile.Lay(tensorfile.Safetensors, state.tensors, frame)
	if err != nil {
		return fmt.Errorf("%s: %w", j.OutputState, err)
	}
	j.putState = j.outputState.Scattered()
	if j.state == nil {
		return nil
	}
	file, err := j.state.open(budget)
	if err != nil {
		return err
	}
	if file.Metadata[strategyKey] != j.Strategy.Name || file.Format != tensorfile.Safetensors {
		return j.state.fault(fmt.Errorf("this is not a state that %s wrote; keep to one strategy, or start without state", j.Strategy.Name))
	}
	if err := j.state.bind(ctx, file, state, j.spill); err != nil {
		return err
	}
	for i, t := range state.tensors {
		if got := j.state.places[i].DType; got != t.DType {
			return j.state.tensorFault(i, fmt.Errorf("its dtype is %s, not %s", got, t.DType))
		}
	}
	return nil
}

func (w *worker) loadState(p piece) error {
	for k := range w.optimizer.moments {
		m := &w.moments[k]
		if m.values == nil {
			m.values = make([]float64, w.strip)
		}
		if w.state == nil {
			w.fit(&m.slot, stateType(w.model.tensors[p.tensor].DType), p, 0)
			clear(m.data)
		} else if err := w.readFinite(&m.slot, w.state, nil, piece{w.roles[p.tensor].state + k, p.first, p.count}); err != nil {
			return err
		}
	}
	if w.roles[p.tensor].master {
		return w.loadMaster(p)
	}
	return nil
}

// masterOf is the piece of the state that holds the master weights for a piece of the model.
func (w *worker) masterOf(p piece) piece {
	p.tensor = w.roles[p.tensor].state + len(w.optimizer.moments)
	return p
}

// loadMaster starts from the base's own values where there is no state yet.
func (w *worker) loadMaster(p piece) error {
	m := &w.master
	if m.values == nil {
		m.values = make([]float64, w.strip)
	}
	if w.state != nil {
		return w.readFinite(&m.slot, w.state, nil, w.masterOf(p))
	}
	w.fit(&m.slot, kernel.F32, p, 0)
	for at := 0; at < p.count; at += w.strip {
		values := m.values[:min(w.strip, p.count-at)]
		kernel.Widen(values, w.baseSlot.dtype, w.baseSlot.from(at))
		kernel.Narrow(m.from(at), kernel.F32, values, 1) // float32 holds every narrower value
	}
	return nil
}

// step turns a strip of sums into the optimizer's new values. It fails if the new state is not finite.
func (w *worker) step(values []float64, divisor float64, before []float64, at int, hasMaster bool, pull *kernel.Squares) bool {
	for i, x := range before {
		values[i] = values[i]/divisor - x
	}
	pull.Add(values)
	// The change is from the rounded weights, which the workers were given. The step is from the exact ones.
	if hasMaster {
		before = w.master.values[:len(values)]
		kernel.Widen(before, kernel.F32, w.master.from(at))
	}
	var strips [2][]float64
	moments := w.moments[:len(w.optimizer.moments)]
	for k, m := range moments {
		strips[k] = m.values[:len(values)]
		kernel.Widen(strips[k], m.dtype, m.from(at))
	}
	w.optimizer.apply(values, before, strips)
	for k, m := range moments {
		if !kernel.Narrow(m.from(at), m.dtype, strips[k], 1) {
			return false
		}
	}
	return !hasMaster || kernel.Narrow(w.master.from(at), kernel.F32, values, 1)
}

func (w *worker) saveState(p piece) error {
	for k := range w.optimizer.moments {
		if err := w.putState(w.roles[p.tensor].state+k, p.first, w.moments[k].data); err != nil {
			return err
		}
	}
	if w.roles[p.tensor].master {
		return w.putState(w.masterOf(p).tensor, p.first, w.master.data)
	}
	return nil
}
