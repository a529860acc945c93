package codec

import (
	"slices"

	"github.com/fedsub/fedsub/aggregate/internal/delta"
	"github.com/fedsub/fedsub/aggregate/internal/kernel"
)

// decodePiece returns a piece's bytes, in the workspace's memory.
func (d *decoder) decodePiece(w *workspace, p foundPiece) (decoded []byte, err error) {
	payload := w.payload.sized(int(p.PayloadSize))
	if err := d.readAt(payload, p.payloadAt); err != nil {
		return nil, err
	}
	base, err := d.readBase(w, p.pieceHead)
	if err != nil {
		return nil, err
	}
	switch p.Method {
	case unchanged:
		decoded = base
	case exact:
		decoded, err = w.decodeExact(p.pieceHead, payload, base)
	default:
		decoded, err = w.decodeQuantized(p.pieceHead, payload, base)
	}
	switch {
	case err != nil:
		return nil, err
	case p.Sum == 0 || p.Sum == checksum(decoded):
		return decoded, nil
	case p.hasBase():
		return nil, errOtherBase
	}
	return nil, errDamaged
}

// readBase returns the piece's base, or nil if it has none.
func (d *decoder) readBase(w *workspace, head pieceHead) ([]byte, error) {
	if !head.hasBase() {
		return nil, nil
	}
	size := int(head.Values) * head.BaseType.Size()
	if !d.base.holds(head.BaseFile, head.BaseOffset, size) {
		return nil, errDamaged
	}
	base := w.base.sized(size)
	return base, d.base.read(base, head.BaseFile, head.BaseOffset)
}

func (w *workspace) decodeExact(head pieceHead, payload, base []byte) (decoded []byte, err error) {
	planes := w.planes.sized(head.size())
	for plane := range slices.Chunk(planes, int(head.Values)) {
		payload, err = w.sections.read(plane, payload)
		if err != nil {
			return nil, err
		}
	}
	if len(payload) > 0 {
		return nil, errDamaged
	}
	decoded = w.decoded.sized(len(planes))
	delta.Join(decoded, planes, base, head.Type.Size())
	return decoded, nil
}

func (w *workspace) decodeQuantized(head pieceHead, payload, base []byte) ([]byte, error) {
	// The codes that fill up the last block are whatever the buffer held. Their values are not used.
	codes := w.codes.sized(roundUp(int(head.Values), delta.Block))
	scalesSize := 4 * len(codes) / delta.Block
	if len(payload) < scalesSize || kernel.NonFinite(kernel.F32, payload[:scalesSize]) > 0 {
		return nil, errDamaged
	}
	sent := codes[:roundUp(int(head.Values), delta.NibbleGroup)]
	section := sent
	if head.Method == fourBits {
		section = w.packed.sized(len(sent) / 2)
	}
	rest, err := w.sections.read(section, payload[scalesSize:])
	if err != nil || len(rest) > 0 {
		return nil, errDamaged
	}
	if head.Method == fourBits {
		delta.UnpackNibbles(sent, section)
	}
	decoded, finite := w.reconstruct(head, base, codes, payload[:scalesSize])
	if !finite {
		return nil, errNotFinite
	}
	return decoded, nil
}
