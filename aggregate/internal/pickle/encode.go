package pickle

import (
	"encoding/binary"
	"math"
	"unicode/utf8"
)

const maxDepth = 32

// Ordered is a Dict that Encode writes as an OrderedDict, with its State.
type Ordered Dict

// Encode returns value as a pickle of protocol 2, the only one that torch.load takes without
// complaint under weights_only. The value must be a tree that holds no Opaque.
func Encode(value any) []byte {
	return append(encode([]byte{opProto, 2}, value), opStop)
}

func encode(b []byte, value any) []byte {
	switch v := value.(type) {
	case bool:
		if v {
			return append(b, opNewTrue)
		}
		return append(b, opNewFalse)
	case int64:
		if v == int64(int32(v)) {
			return binary.LittleEndian.AppendUint32(append(b, opBinInt), uint32(v))
		}
		return binary.LittleEndian.AppendUint64(append(b, opLong1, 8), uint64(v))
	case Long:
		return append(append(b, opLong1, byte(len(v))), v...)
	case float64:
		return binary.BigEndian.AppendUint64(append(b, opBinFloat), math.Float64bits(v))
	case string:
		return append(binary.LittleEndian.AppendUint32(append(b, opBinUnicode), uint32(len(v))), v...)
	case Tuple:
		return append(encodeAll(append(b, opMark), v), opTuple)
	case *List:
		return append(encodeAll(append(b, opEmptyList, opMark), v.Items), opAppends)
	case *Dict:
		return encodeItems(append(b, opEmptyDict), v.Items)
	case *Ordered:
		b = encodeItems(encode(b, &Call{Func: orderedDict}), v.Items)
		if v.State != nil {
			b = append(encode(b, v.State), opBuild)
		}
		return b
	case Global:
		return append(append(b, opGlobal), v.Module+"\n"+v.Name+"\n"...)
	case *Call:
		return append(encode(encode(b, v.Func), v.Args), opReduce)
	case Persistent:
		return append(encode(b, v.ID), opBinPersID)
	}
	return append(b, opNone)
}

func encodeAll(b []byte, values []any) []byte {
	for _, value := range values {
		b = encode(b, value)
	}
	return b
}

func encodeItems(b []byte, items []Item) []byte {
	if len(items) == 0 {
		return b
	}
	b = append(b, opMark)
	for _, item := range items {
		b = encode(encode(b, item.Key), item.Value)
	}
	return append(b, opSetItems)
}

// Plain reports whether the item is made only of None, booleans, numbers, strings, tuples, lists
// and dicts with scalar keys, and so is safe to hand on to Python. It takes about the encoded size
// from budget, and fails when that is spent, or on a value that holds itself.
func (item Item) Plain(budget *int) bool { return plainItem(item, budget, 0) }

func plain(value any, budget *int, depth int) bool {
	*budget -= 8
	if *budget < 0 || depth > maxDepth {
		return false
	}
	var items []any
	switch v := value.(type) {
	case nil, bool, int64, float64:
	case Long:
		*budget -= len(v)
	case string:
		*budget -= len(v)
		return utf8.ValidString(v)
	case Tuple:
		items = v
	case *List:
		items = v.Items
	case *Dict:
		for _, item := range v.Items {
			if !plainItem(item, budget, depth) {
				return false
			}
		}
	default:
		return false
	}
	for _, item := range items {
		if !plain(item, budget, depth+1) {
			return false
		}
	}
	return true
}

func plainItem(item Item, budget *int, depth int) bool {
	switch item.Key.(type) {
	case nil, bool, int64, Long, float64, string:
		return plain(item.Key, budget, depth+1) && plain(item.Value, budget, depth+1)
	}
	return false
}
