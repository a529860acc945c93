package pickle

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
)

const (
	// maxSteps bounds time and memory. A tensor takes about 30 steps.
	maxSteps = 4 << 20
	// maxText bounds the bytes of all strings that are kept. One longer than maxString is skipped:
	// no name is that long, and protocol 2 stores numpy arrays as strings.
	maxText   = 32 << 20
	maxString = 64 << 10
)

var errMalformed = errors.New("the pickle is malformed")

// Decoder reads pickles that follow one another. Its limits hold for all of them together.
type Decoder struct {
	// References lists every Persistent met so far, wherever it ended up.
	References []Persistent

	in     *bufio.Reader
	offset int64
	steps  int
	text   int
	err    error // the first failure; after it, reads and pops give zero values

	stack []any
	marks []int
	memo  []any
}

// NewDecoder returns a decoder that reads from r.
func NewDecoder(r io.Reader) *Decoder { return &Decoder{in: bufio.NewReader(r)} }

// Offset returns the number of bytes decoded so far.
func (d *Decoder) Offset() int64 { return d.offset }

// Decode returns the next pickle's value.
func (d *Decoder) Decode() (any, error) {
	d.stack, d.marks, d.memo = nil, nil, nil
	for d.err == nil {
		d.steps++
		if d.steps > maxSteps {
			return nil, fmt.Errorf("the pickle has more than %d steps; save only the model's state_dict", maxSteps)
		}
		op := byte(d.uint(1))
		if op == opStop {
			value := d.pop()
			return value, d.err
		}
		if !d.scalar(op) && !d.container(op) && !d.object(op) && !d.bookkeeping(op) {
			d.fail(fmt.Errorf("the pickle has opcode %#02x at byte %d, which protocols 2 to 5 do not write", op, d.offset-1))
		}
	}
	return nil, d.err
}

func (d *Decoder) scalar(op byte) bool {
	switch op {
	case opNone:
		d.push(nil)
	case opNewTrue, opNewFalse:
		d.push(op == opNewTrue)
	case opBinInt1:
		d.push(int64(d.uint(1)))
	case opBinInt2:
		d.push(int64(d.uint(2)))
	case opBinInt:
		d.push(int64(int32(d.uint(4))))
	case opLong1:
		d.long(d.uint(1))
	case opLong4:
		d.long(d.uint(4))
	case opBinFloat:
		if b := d.peek(8); b != nil {
			d.push(math.Float64frombits(binary.BigEndian.Uint64(b)))
			d.skip(8)
		}
	case opShortBinUnicode, opShortBinString:
		d.string(d.uint(1))
	case opBinUnicode, opBinString:
		d.string(d.uint(4))
	case opBinUnicode8:
		d.string(d.uint(8))
	case opShortBinBytes:
		d.opaque("bytes", d.uint(1))
	case opBinBytes:
		d.opaque("bytes", d.uint(4))
	case opBinBytes8, opByteArray8:
		d.opaque("bytes", d.uint(8))
	default:
		return false
	}
	return true
}

func (d *Decoder) container(op byte) bool {
	switch op {
	case opEmptyTuple:
		d.push(Tuple{})
	case opTuple1, opTuple2, opTuple3:
		d.push(Tuple(slices.Clone(d.take(int(op-opTuple1) + 1))))
	case opTuple:
		d.push(Tuple(slices.Clone(d.takeToMark())))
	case opEmptyList:
		d.push(&List{})
	case opAppend:
		d.extend(d.take(1))
	case opAppends:
		d.extend(d.takeToMark())
	case opEmptyDict:
		d.push(&Dict{})
	case opSetItem:
		d.setItems(d.take(2))
	case opSetItems:
		d.setItems(d.takeToMark())
	case opEmptySet:
		d.push(Opaque("set"))
	case opAddItems:
		d.takeToMark()
	case opFrozenSet:
		d.takeToMark()
		d.push(Opaque("frozenset"))
	default:
		return false
	}
	return true
}

func (d *Decoder) object(op byte) bool {
	switch op {
	case opGlobal:
		module := d.line()
		d.push(Global{module, d.line()})
	case opStackGlobal:
		name, ok1 := d.pop().(string)
		module, ok2 := d.pop().(string)
		if !ok1 || !ok2 {
			d.fail(errMalformed)
		}
		d.push(Global{module, name})
	case opNewObjEx:
		d.pop()
		d.call()
	case opReduce, opNewObj:
		d.call()
	case opBuild:
		state := d.pop()
		if dict, ok := d.top().(*Dict); ok {
			dict.State = state
		}
	case opBinPersID:
		reference := Persistent{d.pop()}
		d.References = append(d.References, reference)
		d.push(reference)
	default:
		return false
	}
	return true
}

func (d *Decoder) bookkeeping(op byte) bool {
	switch op {
	case opProto:
		d.skip(1)
	case opFrame:
		d.skip(8)
	case opMark:
		d.marks = append(d.marks, len(d.stack))
	case opPop:
		d.pop()
	case opPopMark:
		d.takeToMark()
	case opBinPut:
		d.put(d.uint(1))
	case opLongBinPut:
		d.put(d.uint(4))
	case opMemoize:
		d.put(uint64(len(d.memo)))
	case opBinGet:
		d.get(d.uint(1))
	case opLongBinGet:
		d.get(d.uint(4))
	default:
		return false
	}
	return true
}

func (d *Decoder) call() {
	args, ok := d.pop().(Tuple)
	if !ok {
		d.fail(errMalformed)
	}
	switch f, known := d.pop().(Global); {
	case !known:
		d.push(Opaque("object"))
	case f == orderedDict && len(args) == 0, f == Global{"collections", "defaultdict"}:
		d.push(&Dict{})
	default:
		d.push(&Call{f, args})
	}
}

func (d *Decoder) extend(items []any) {
	if list, ok := d.top().(*List); ok {
		list.Items = append(list.Items, items...)
	}
}

func (d *Decoder) setItems(flat []any) {
	if len(flat)%2 != 0 {
		d.fail(errMalformed)
	} else if dict, ok := d.top().(*Dict); ok {
		for i := 0; i < len(flat); i += 2 {
			dict.Items = append(dict.Items, Item{flat[i], flat[i+1]})
		}
	}
}

// put relies on picklers numbering the memo in order, from 0 or, in Python 2, from 1.
func (d *Decoder) put(index uint64) {
	if index > uint64(len(d.memo))+1 {
		d.fail(errMalformed)
		return
	}
	for uint64(len(d.memo)) <= index {
		d.memo = append(d.memo, nil)
	}
	d.memo[index] = d.top()
}

func (d *Decoder) get(index uint64) {
	if index >= uint64(len(d.memo)) {
		d.fail(errMalformed)
		return
	}
	d.push(d.memo[index])
}
