package pickle

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"math"
)

// This file has the decoder's two sources of operands: its input and its stack.

func (d *Decoder) fail(err error) {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the pickle is cut off")
	}
	if d.err == nil {
		d.err = err
	}
}

func (d *Decoder) peek(n int) []byte {
	b, err := d.in.Peek(n)
	if err != nil {
		d.fail(err)
		return nil
	}
	return b
}

func (d *Decoder) skip(n uint64) {
	skipped, err := d.in.Discard(int(min(n, math.MaxInt)))
	d.offset += int64(skipped)
	d.fail(err)
}

// uint reads a little-endian number of size bytes.
func (d *Decoder) uint(size int) (value uint64) {
	for i, b := range d.peek(size) {
		value |= uint64(b) << (8 * i)
	}
	d.skip(uint64(size))
	return value
}

func (d *Decoder) long(size uint64) {
	switch {
	case size > math.MaxUint8:
		d.opaque("very long int", size)
	case size > 8:
		d.push(Long(d.read(size)))
	default:
		unused := 64 - 8*size
		d.push(int64(d.uint(int(size))<<unused) >> unused)
	}
}

func (d *Decoder) opaque(kind string, size uint64) {
	d.skip(size)
	d.push(Opaque(kind))
}

func (d *Decoder) keep(size int) {
	d.offset += int64(size)
	d.text += size
	if d.text > maxText {
		d.fail(fmt.Errorf("the pickle has more than %d MiB of text; save only the model's state_dict", maxText>>20))
	}
}

func (d *Decoder) string(size uint64) {
	if size > maxString {
		d.opaque("very long str", size)
		return
	}
	d.push(string(d.read(size)))
}

// read returns bytes that are to be kept.
func (d *Decoder) read(size uint64) []byte {
	b := make([]byte, size)
	_, err := io.ReadFull(d.in, b)
	d.fail(err)
	d.keep(len(b))
	return b
}

func (d *Decoder) line() string {
	b, err := d.in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		err = errMalformed
	}
	if err != nil {
		d.fail(err)
		return ""
	}
	d.keep(len(b))
	return string(b[:len(b)-1])
}

func (d *Decoder) push(value any) { d.stack = append(d.stack, value) }

// take pops n values. They stay valid until the next push.
func (d *Decoder) take(n int) []any {
	floor := 0
	if len(d.marks) > 0 {
		floor = d.marks[len(d.marks)-1]
	}
	rest := len(d.stack) - n
	if rest < floor {
		d.fail(errMalformed)
		return make([]any, n)
	}
	taken := d.stack[rest:]
	d.stack = d.stack[:rest]
	return taken
}

func (d *Decoder) takeToMark() []any {
	if len(d.marks) == 0 {
		d.fail(errMalformed)
		return nil
	}
	taken := d.take(len(d.stack) - d.marks[len(d.marks)-1])
	d.marks = d.marks[:len(d.marks)-1]
	return taken
}

func (d *Decoder) pop() any { return d.take(1)[0] }

func (d *Decoder) top() any {
	value := d.pop()
	d.push(value)
	return value
}
