// Package codec writes a model as a stream of its differences from a base, which is a model that the
// reader of the stream has already. The differences are exact, or quantized to a few bits. A model is a
// file or a folder, in any format of package weights; whatever else it holds is carried exactly.
//
// Memory does not grow with the model, and the same inputs give the same stream on every machine.
// A stream is for a transfer, not for keeping: another version of this package may refuse it.
package codec

import (
	"encoding/binary"
	"errors"

	"github.com/fedsub/fedsub/aggregate/internal/kernel"
)

// A stream is a streamHead, and then for each file a fileHead, its name, and pieces until the file is
// full. A piece is a pieceHead and its payload. Numbers are little-endian.

var le = binary.LittleEndian

var magic = [8]byte{'f', 'e', 'd', 'd', 'i', 'f', 'f', 1}

const (
	// pieceValues is the most values in a piece. It is a multiple of delta.Block.
	pieceValues = 64 << 10
	// maxPayload is more than any piece needs.
	maxPayload = 8*pieceValues + 1024
	maxName    = 1024
	// maxWorkers bounds the goroutines, and so the buffers, of one call.
	maxWorkers = 8
)

var (
	errDamaged   = errors.New("the stream is damaged")
	errOtherBase = errors.New("the stream was made for another base")
	errTooLarge  = errors.New("the stream's model is over the limit")
	errNotFinite = errors.New("the stream gives values that are not finite")
)

type streamHead struct {
	Magic [8]byte
	// BaseOutline is the checksum of the names and sizes of the base's files.
	BaseOutline uint64
	Files       uint32
}

type fileHead struct {
	Size int64
	// NameSize is zero for a model that is one file.
	NameSize uint16
	// MendCRCs means that it is a zip archive whose values come out changed.
	MendCRCs bool
}

// method says what a piece's payload is.
type method uint8

const (
	// unchanged has no payload, since the base has the same bytes.
	unchanged method = iota + 1
	// exact has a section for each byte plane of the differences.
	exact
	// fourBits and eightBits have a float32 scale for each block, and then a section of codes.
	fourBits
	eightBits
)

func (m method) bits() int {
	if m == fourBits {
		return 4
	}
	return 8
}

type pieceHead struct {
	Method method
	// Type is that of the values. Bytes outside tensors count as U8.
	Type kernel.DType
	// BaseType is zero for a piece without a base.
	BaseType    kernel.DType
	Values      uint32
	BaseFile    uint32
	BaseOffset  int64
	PayloadSize uint32
	// Sum is the checksum of the decoded piece, or zero if the encoder cannot know that.
	Sum uint64
}

var pieceHeadSize = binary.Size(pieceHead{})

// size returns the bytes of the decoded piece.
func (h pieceHead) size() int { return int(h.Values) * h.Type.Size() }

func (h pieceHead) hasBase() bool { return h.BaseType != 0 }

// sound reports that a head from a stream asks for nothing that an encoder would not.
func (h pieceHead) sound() bool {
	knownTypes := h.Type != 0 && h.Type <= kernel.Bool && h.BaseType <= kernel.Bool
	if !knownTypes || h.Values == 0 || h.Values > pieceValues || h.PayloadSize > maxPayload {
		return false
	}
	switch h.Method {
	case unchanged:
		return h.BaseType == h.Type && h.PayloadSize == 0
	case exact:
		return h.BaseType == h.Type || !h.hasBase()
	case fourBits, eightBits:
		return quantizable(h.Type) && quantizable(h.BaseType)
	}
	return false
}

func quantizable(d kernel.DType) bool {
	return d == kernel.F64 || d == kernel.F32 || d == kernel.F16 || d == kernel.BF16
}

// appendHead appends one of the heads, which have fixed sizes and so cannot fail.
func appendHead(to []byte, head any) []byte {
	to, _ = binary.Append(to, le, head)
	return to
}
