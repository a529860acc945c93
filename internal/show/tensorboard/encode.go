package tensorboard

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"strings"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
)

// These are the numbers of fields in TensorFlow's event.proto and summary.proto.
const (
	eventWallTime    = 1
	eventStep        = 2
	eventFileVersion = 3
	eventSummary     = 5
	eventSessionLog  = 7
	summaryValue     = 1
	valueTag         = 1
	valueNumber      = 2
	sessionStatus    = 1
)

// statusStart is SessionLog.START.
const statusStart = 1

// scalar is one point of the curve that TensorBoard names by the tag.
type scalar struct {
	tag   string
	value float64
}

// versionEvent begins a file.
func versionEvent(at time.Time) []byte {
	return event(at, 0, eventFileVersion, []byte("brain.Event:2"))
}

// startEvent has a reader drop what it has from that step on. It takes the first one in a file for the start of the run.
func startEvent(at time.Time, step int) []byte {
	status := protowire.AppendTag(nil, sessionStatus, protowire.VarintType)
	return event(at, step, eventSessionLog, protowire.AppendVarint(status, statusStart))
}

func scalarsEvent(at time.Time, step int, scalars []scalar) []byte {
	var summary []byte
	for _, s := range scalars {
		value := appendBytes(nil, valueTag, []byte(strings.ToValidUTF8(s.tag, "?")))
		value = protowire.AppendTag(value, valueNumber, protowire.Fixed32Type)
		value = protowire.AppendFixed32(value, math.Float32bits(float32(s.value)))
		summary = appendBytes(summary, summaryValue, value)
	}
	return event(at, step, eventSummary, summary)
}

// event returns a whole record, whose content is in that field.
func event(at time.Time, step int, field protowire.Number, content []byte) []byte {
	message := protowire.AppendTag(nil, eventWallTime, protowire.Fixed64Type)
	message = protowire.AppendFixed64(message, math.Float64bits(float64(at.UnixMicro())/1e6))
	message = protowire.AppendTag(message, eventStep, protowire.VarintType)
	message = protowire.AppendVarint(message, uint64(step))
	return frame(appendBytes(message, field, content))
}

func appendBytes(message []byte, field protowire.Number, content []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, field, protowire.BytesType), content)
}

// frame makes a TFRecord: the length and the message, each followed by its checksum.
func frame(message []byte) []byte {
	framed := binary.LittleEndian.AppendUint64(nil, uint64(len(message)))
	framed = binary.LittleEndian.AppendUint32(framed, maskedChecksum(framed))
	framed = append(framed, message...)
	return binary.LittleEndian.AppendUint32(framed, maskedChecksum(message))
}

func maskedChecksum(data []byte) uint32 {
	sum := crc32.Checksum(data, crc32.MakeTable(crc32.Castagnoli))
	return (sum>>15 | sum<<17) + 0xa282ead8
}
