package aggregate

import (
	"errors"
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/aggregate/internal/tensorfile"
)

var errNoTensors = errors.New("the file holds no tensors")

func refuseEmpty(file *tensorfile.File) error {
	if len(file.Tensors) == 0 {
		return errNoTensors
	}
	if slices.ContainsFunc(file.Tensors, func(t tensorfile.Tensor) bool { return t.Len() > 0 }) {
		return nil
	}
	return errors.New("its tensors hold no values; under ZeRO-3, gather the parameters before saving, as stage3_gather_16bit_weights_on_model_save does")
}

// model is the names, shapes and types that other files must match.
type model struct {
	origin  string // what to call it in a message
	tensors []tensorfile.Tensor
	ties    map[string]string
}

func newModel(origin string, file *tensorfile.File) model {
	return model{origin, slices.Clone(file.Tensors), file.Metadata}
}

func bare(name string) string { return tensorfile.BareName(name) }

// match returns the file's tensor for each of the model's.
func (m *model) match(file *tensorfile.File) ([]*tensorfile.Tensor, error) {
	// Exact names come first, for a model that has both "w" and "module.w".
	matched, err := m.matchBy(file, func(name string) string { return name })
	if err != nil {
		matched, err = m.matchBy(file, bare)
		if err != nil {
			return nil, err
		}
	}
	for i, t := range matched {
		if want := m.tensors[i].Shape; !slices.Equal(t.Shape, want) {
			return nil, &tensorfile.TensorError{Name: t.Name, Err: fmt.Errorf("its shape is %v, but %v in %s", t.Shape, want, m.origin)}
		}
	}
	return matched, nil
}

func (m *model) matchBy(file *tensorfile.File, key func(name string) string) ([]*tensorfile.Tensor, error) {
	index := make(map[string]int, len(file.Tensors))
	for i, t := range file.Tensors {
		index[key(t.Name)] = i
	}
	// safetensors' save_model keeps one name of a tied pair, and notes "dropped": "kept" in the metadata.
	tiedTo := func(metadata map[string]string) map[string]int {
		ties := map[string]int{}
		for dropped, kept := range metadata {
			if i, ok := index[key(kept)]; ok {
				ties[key(dropped)] = max(i, ties[key(dropped)])
			}
		}
		return ties
	}
	matched, used, ties := make([]*tensorfile.Tensor, len(m.tensors)), make([]bool, len(file.Tensors)), tiedTo(file.Metadata)
	for i, want := range m.tensors {
		k, ok := index[key(want.Name)]
		if ok && used[k] {
			return nil, &tensorfile.TensorError{Name: file.Tensors[k].Name, Err: fmt.Errorf("it could be either of two tensors in %s; use that file's names", m.origin)}
		}
		if ok {
			used[k] = true
			matched[i] = &file.Tensors[k]
			continue
		}
		k, tied := ties[key(want.Name)]
		if !tied {
			return nil, &tensorfile.TensorError{Name: want.Name, Err: fmt.Errorf("it is missing, though %s has it", m.origin)}
		}
		matched[i] = &file.Tensors[k]
	}
	ties = tiedTo(m.ties)
	for k, t := range file.Tensors {
		if _, tied := ties[key(t.Name)]; !used[k] && !tied {
			return nil, &tensorfile.TensorError{Name: t.Name, Err: fmt.Errorf("%s has no such tensor", m.origin)}
		}
	}
	return matched, nil
}
