package codec

import (
	"bytes"
	"slices"

	"github.com/fedsub/fedsub/aggregate/internal/delta"
)

// encodePiece returns a piece's head and payload, in the workspace's memory.
func (e *encoder) encodePiece(w *workspace, p piece) ([]byte, error) {
	head := pieceHead{Type: p.dtype, Values: uint32(p.count())}
	values := w.values.sized(head.size())
	if err := e.model.read(values, p.file, p.offsetIn(p.run)); err != nil {
		return nil, err
	}
	base, err := e.readBase(w, p, &head)
	if err != nil {
		return nil, err
	}
	w.payload.sized(pieceHeadSize)
	var decoded []byte
	if p.quantized {
		decoded, err = e.quantize(w, p, &head, values, base)
		if err != nil {
			return nil, err
		}
	}
	if decoded == nil {
		decoded = values
		w.appendExact(p, &head, values, base)
	}
	if e.decoded != nil {
		if _, err := e.decoded.WriteAt(decoded, p.offsetIn(p.run)); err != nil {
			return nil, err
		}
	}
	head.PayloadSize = uint32(len(w.payload) - pieceHeadSize)
	appendHead(w.payload[:0], head)
	return w.payload, nil
}

// readBase returns the piece's base, if it has one, and names it in the head.
func (e *encoder) readBase(w *workspace, p piece, head *pieceHead) ([]byte, error) {
	size, offset := p.count()*p.base.dtype.Size(), p.offsetIn(p.base)
	if size == 0 || !e.base.holds(p.base.file, offset, size) {
		return nil, nil
	}
	head.BaseType, head.BaseFile, head.BaseOffset = p.base.dtype, p.base.file, offset
	base := w.base.sized(size)
	return base, e.base.read(base, p.base.file, offset)
}

// appendExact appends the payload of a piece that comes back byte for byte.
func (w *workspace) appendExact(p piece, head *pieceHead, values, base []byte) {
	head.Sum = checksum(values)
	sameType := head.BaseType == head.Type
	if sameType && bytes.Equal(values, base) {
		head.Method = unchanged
		return
	}
	head.Method = exact
	// The difference between two texts is noise. And where a quantized tensor has an exact piece, the
	// decoder of an update has other values for its base.
	if !sameType || p.name == "" || p.quantized {
		head.BaseType, head.BaseFile, head.BaseOffset, base = 0, 0, 0, nil
	}
	planes := w.planes.sized(len(values))
	delta.Split(planes, values, base, head.Type.Size())
	for plane := range slices.Chunk(planes, int(head.Values)) {
		w.payload = w.sections.append(w.payload, plane)
	}
}

// quantize appends the payload of a quantized piece, and returns the values that it gives. It appends
// and returns nothing if they would not be finite.
func (e *encoder) quantize(w *workspace, p piece, head *pieceHead, values, base []byte) (decoded []byte, err error) {
	if base == nil {
		return nil, nil
	}
	count, padded := p.count(), roundUp(p.count(), delta.Block)
	baseValues := delta.Values{Type: head.BaseType, Data: base}
	blocks := w.wanted.sized(4 * padded)
	wanted := blocks[:4*count]
	clear(blocks[len(wanted):])
	delta.Subtract(wanted, delta.Values{Type: head.Type, Data: values}, baseValues)
	residualAt := p.base.residualAt + 4*p.first
	if e.residual != nil {
		residual := w.spare.sized(len(wanted))
		if _, err := e.residual.ReadAt(residual, residualAt); err != nil {
			return nil, err
		}
		if !delta.Add(delta.Floats(wanted), delta.Floats(wanted), residual) {
			return nil, nil
		}
	}

	codes, scales := w.codes.sized(padded), w.scales.sized(4*padded/delta.Block)
	if !delta.Quantize(codes, scales, blocks, delta.Levels(e.Bits)) {
		return nil, nil
	}
	head.Method = eightBits
	if e.Bits == 4 {
		head.Method = fourBits
	}
	decoded, finite := w.reconstruct(*head, base, codes, scales)
	if !finite {
		return nil, nil
	}
	w.appendCodes(*head, codes, scales)
	if !e.isUpdate() {
		head.Sum = checksum(decoded)
		return decoded, nil
	}

	// The residual takes in the rounding to the tensor's type too, which in bfloat16 can be all of a step.
	left := w.spare.sized(len(wanted))
	delta.Subtract(left, delta.Values{Type: head.Type, Data: decoded}, baseValues)
	delta.Subtract(left, delta.Floats(wanted), delta.Floats(left))
	_, err = e.nextResidual.WriteAt(left, residualAt)
	return decoded, err
}

func (w *workspace) appendCodes(head pieceHead, codes, scales []byte) {
	codes = codes[:roundUp(int(head.Values), delta.NibbleGroup)]
	if head.Method == fourBits {
		packed := w.packed.sized(len(codes) / 2)
		delta.PackNibbles(packed, codes)
		codes = packed
	}
	w.payload = w.sections.append(append(w.payload, scales...), codes)
}
