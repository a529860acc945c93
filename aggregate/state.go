package aggregate

import (
	"context"
	"fmt"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

// An optimizer's state is a safetensors file with a tensor MOMENT/NAME for each of its moments and
// each learned tensor. Its metadata names the strategy.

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
		for _, name := range j.optimizer.moments {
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
	if err := j.state.bind(ctx, file, state, &j.spill); err != nil {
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
	return nil
}

// step turns a strip of sums into the optimizer's new values. It fails if the new state is not finite.
func (w *worker) step(values []float64, divisor float64, before []float64, at int) bool {
	for i, x := range before {
		values[i] = values[i]/divisor - x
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
	return true
}

func (w *worker) saveState(p piece) error {
	for k := range w.optimizer.moments {
		if err := w.putState(w.roles[p.tensor].state+k, p.first, w.moments[k].data); err != nil {
			return err
		}
	}
	return nil
}
