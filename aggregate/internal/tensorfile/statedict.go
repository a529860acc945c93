package tensorfile

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/aggregate/internal/pickle"
)

// wrapperKeys are where checkpoints keep the state_dict, in order of preference. fedsub.py has the same.
var wrapperKeys = []string{"state_dict", "model_state_dict", "model", "model_state", "module", "net"}

const (
	maxWrappers = 4
	maxPlain    = 8 << 20 // bytes of plain values that are kept, at each level
)

// findStateDict returns the entries that are tensors, and keeps the way to them in f's Frame.
func (f *File) findStateDict(root any) ([]pickle.Item, error) {
	f.Format = Torch
	dict, ok := root.(*pickle.Dict)
	if !ok {
		return nil, fmt.Errorf("the file holds %s, not a dict of tensors; save model.state_dict()", describe(root))
	}
	for range maxWrappers {
		key, inner, err := unwrap(dict)
		if err != nil {
			return nil, err
		}
		if inner == nil {
			return f.splitStateDict(dict)
		}
		wrapper, budget := level{key: key}, maxPlain
		for _, item := range dict.Items {
			if name, ok := item.Key.(string); (!ok || name != key) && item.Plain(&budget) {
				wrapper.items = append(wrapper.items, item)
			}
		}
		f.levels, dict = append(f.levels, wrapper), inner
	}
	return nil, fmt.Errorf("the tensors are over %d dicts deep; save model.state_dict()", maxWrappers)
}

// unwrap returns the inner dict that has the model, or nil if dict is the state_dict.
func unwrap(dict *pickle.Dict) (key string, inner *pickle.Dict, err error) {
	for _, key := range wrapperKeys {
		if inner, ok := dict.Get(key).(*pickle.Dict); ok && (holdsTensors(inner) || holdsWrapper(inner)) {
			return key, inner, nil
		}
	}
	if holdsTensors(dict) {
		return "", nil, nil
	}
	seen := map[*pickle.Dict]bool{}
	for _, item := range dict.Items {
		name, named := item.Key.(string)
		candidate, ok := item.Value.(*pickle.Dict)
		if !named || !ok || seen[candidate] {
			continue
		}
		seen[candidate] = true
		if !holdsTensors(candidate) {
			continue
		}
		if inner != nil {
			return "", nil, fmt.Errorf("both %.80q and %.80q hold tensors; save one state_dict, or put it under \"state_dict\"", key, name)
		}
		key, inner = name, candidate
	}
	return key, inner, nil
}

func holdsTensors(dict *pickle.Dict) bool {
	return slices.ContainsFunc(dict.Items, func(item pickle.Item) bool { return isTensor(item.Value) })
}

func holdsWrapper(dict *pickle.Dict) bool {
	return slices.ContainsFunc(wrapperKeys, func(key string) bool {
		inner, ok := dict.Get(key).(*pickle.Dict)
		return ok && holdsTensors(inner)
	})
}

func isTensor(value any) bool {
	call, ok := value.(*pickle.Call)
	return ok && strings.HasPrefix(call.Func.Module, "torch.") && strings.HasPrefix(call.Func.Name, "_rebuild_")
}

// splitStateDict refuses any entry that could hold weights and would be lost without a word.
func (f *File) splitStateDict(dict *pickle.Dict) (tensors []pickle.Item, err error) {
	var rest level
	budget := maxPlain
	for _, item := range dict.Items {
		name, named := item.Key.(string)
		switch {
		case named && isTensor(item.Value):
			tensors = append(tensors, item)
			if len(tensors) > maxTensors {
				return nil, errTooMany
			}
		case item.Plain(&budget):
			rest.items = append(rest.items, item)
		case !named:
			return nil, fmt.Errorf("a key is %s, not a name; save model.state_dict()", describe(item.Key))
		case !strings.HasSuffix(name, "_extra_state"):
			return nil, fmt.Errorf("entry %.200q is %s, not a tensor; save model.state_dict(), alone or under \"state_dict\"", name, describe(item.Value))
		}
	}
	if attributes, ok := dict.State.(*pickle.Dict); ok {
		// load_state_dict gives each module the version that _metadata records for it.
		if versions := (pickle.Item{Key: "_metadata", Value: attributes.Get("_metadata")}); versions.Plain(&budget) {
			rest.attributes = &pickle.Dict{Items: []pickle.Item{versions}}
		}
	}
	f.levels = append(f.levels, rest)
	return tensors, nil
}

func describe(value any) string {
	switch v := value.(type) {
	case *pickle.Call:
		if isTensor(v) {
			return "a single tensor"
		}
		if strings.HasPrefix(v.Func.Module, "torch.nn.") && v.Func.Module != "torch.nn.parameter" {
			return fmt.Sprintf("a whole pickled model (%.200q)", v.Func)
		}
		return fmt.Sprintf("a pickled object (%.200q)", v.Func)
	case *pickle.Dict:
		return "a dict"
	case *pickle.List, pickle.Tuple:
		return "a list"
	case int64, pickle.Long, float64:
		return "a number"
	case pickle.Opaque:
		return "a Python " + string(v)
	}
	return "some other value"
}

func (f *File) addTorchTensors(items []pickle.Item, find func(key string) (storage, bool)) error {
	f.Tensors = make([]Tensor, len(items))
	for i, item := range items {
		name, _ := item.Key.(string)
		t, err := rebuild(item.Value, find)
		if err != nil {
			return &TensorError{name, err}
		}
		t.Name, t.Source = name, f.Sources[0]
		f.Tensors[i] = t
	}
	return nil
}

var errTensor = errors.New("its description in the pickle is malformed")

// rebuild interprets the call that torch would make to get a tensor back.
func rebuild(value any, find func(key string) (storage, bool)) (Tensor, error) {
	for range 4 {
		call, ok := value.(*pickle.Call)
		if !ok || len(call.Args) == 0 {
			break
		}
		switch name := call.Func.Name; name {
		case "_rebuild_parameter", "_rebuild_parameter_with_state": // tensor, requires_grad, hooks[, attributes]
			value = call.Args[0]
		case "_rebuild_from_type", "_rebuild_from_type_v2": // function, class, its arguments, attributes
			if len(call.Args) < 3 {
				return Tensor{}, errTensor
			}
			function, _ := call.Args[0].(pickle.Global)
			args, _ := call.Args[2].(pickle.Tuple)
			value = &pickle.Call{Func: function, Args: args}
		case "_rebuild_tensor", "_rebuild_tensor_v2", "_rebuild_tensor_v3":
			return rebuildView(call.Args, name == "_rebuild_tensor_v3", find)
		case "_rebuild_sparse_tensor", "_rebuild_sparse_csr_tensor":
			return Tensor{}, errors.New("sparse tensors are not supported; call to_dense() before saving")
		case "_rebuild_qtensor":
			return Tensor{}, errors.New("quantized tensors are not supported; call dequantize() before saving")
		default:
			return Tensor{}, fmt.Errorf("this kind of tensor (%.80q) is not supported; save a plain dense one", name)
		}
	}
	return Tensor{}, errTensor
}

// rebuildView takes storage, offset, shape, strides, requires_grad, hooks, then a dtype if typed,
// then perhaps flags. The offset and the strides count values.
func rebuildView(args pickle.Tuple, typed bool, find func(key string) (storage, bool)) (t Tensor, err error) {
	if len(args) < 4 || typed && len(args) < 7 {
		return t, errTensor
	}
	id, ok1 := parseStorageID(args[0])
	first, ok2 := args[1].(int64)
	shape, ok3 := integers(args[2])
	strides, ok4 := integers(args[3])
	if !ok1 || !ok2 || !ok3 || !ok4 || first < 0 || len(shape) != len(strides) {
		return t, errTensor
	}
	typeName, flagsAt := id.class, 6
	if typed {
		global, _ := args[6].(pickle.Global)
		typeName, flagsAt = global.Name, 7
	}
	t.DType = torchTypeNamed[typeName]
	if t.DType == 0 {
		return t, unsupportedType(typeName)
	}
	count, err := CountValues(shape)
	t.Shape = shape
	if err != nil || count == 0 {
		return t, err
	}
	s, ok := find(id.key)
	if !ok {
		return t, fmt.Errorf("its storage %.40q is missing", id.key)
	}
	width := int64(t.DType.Size())
	if !reaches(shape, strides, s.size/width-first) {
		return t, errors.New("it reaches past the end of its storage")
	}
	v := view{axes: newAxes(shape, strides), swap: s.bigEndian}
	if len(args) > flagsAt {
		flags, ok := args[flagsAt].(*pickle.Dict)
		if ok && len(flags.Items) > 16 {
			return t, errTensor
		}
		v.negate = ok && flags.Get("neg") == true
		if v.negate && !t.DType.Float() {
			return t, errors.New("it is a negated view of integers; call resolve_neg() before saving")
		}
	}
	t.offset, t.view = s.offset+first*width, v.ifNeeded()
	return t, nil
}

// reaches reports whether a non-empty view stays within so many values.
func reaches(shape, strides []int, room int64) bool {
	room--
	for i, size := range shape {
		if size > 1 {
			if room < 0 || int64(strides[i]) > room/int64(size-1) {
				return false
			}
			room -= int64(strides[i]) * int64(size-1)
		}
	}
	return room >= 0
}

// integers converts a short tuple of integers, none negative.
func integers(value any) ([]int, bool) {
	tuple, ok := value.(pickle.Tuple)
	if !ok || len(tuple) > 2*maxRank {
		return nil, false
	}
	list := make([]int, len(tuple))
	for i, item := range tuple {
		n, ok := item.(int64)
		if !ok || n < 0 {
			return nil, false
		}
		list[i] = int(n)
	}
	return list, true
}
