package transport

import (
	"errors"
	"sync"
	"time"

	"github.com/klauspost/compress/zstd"
)

const (
	// slowLink, in bytes a second, is well below what one core compresses.
	slowLink = 100e6
	// A link is judged once files have been on it for this long.
	judgeAfter = 250 * time.Millisecond
	// packersAtOnce bounds the cores and the memory that compressing takes, on what may be a login node.
	packersAtOnce = 2
)

// A linkSpeed watches the blocks of one Mirror, and tells when they should be compressed.
type linkSpeed struct {
	mu sync.Mutex
	// moved is the bytes that have arrived, and busy the time up to since in which some were on their way.
	moved    int64
	busy     time.Duration
	since    time.Time
	onTheWay int
	slow     bool
}

// begin notes that a block sets out, and reports whether the link has shown itself slow. It is then
// not judged again, since compressed blocks say nothing of its speed.
func (s *linkSpeed) begin(now time.Time) (slow bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.advance(now)
	s.onTheWay++
	s.slow = s.slow || s.busy >= judgeAfter && float64(s.moved) < slowLink*s.busy.Seconds()
	return s.slow
}

func (s *linkSpeed) end(now time.Time, size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.advance(now)
	s.onTheWay--
	s.moved += int64(size)
}

func (s *linkSpeed) advance(now time.Time) {
	if s.onTheWay > 0 {
		s.busy += now.Sub(s.since)
	}
	s.since = now
}

// Neither fails with these options. A file has its own checksum.
var (
	packer = sync.OnceValue(func() *zstd.Encoder {
		encoder, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(packersAtOnce),
			zstd.WithWindowSize(blockSize), zstd.WithEncoderCRC(false), zstd.WithAllLitEntropyCompression(true))
		return encoder
	})
	unpacker = sync.OnceValue(func() *zstd.Decoder {
		decoder, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(packersAtOnce), zstd.WithDecoderMaxMemory(blockSize))
		return decoder
	})
)

// pack takes over a block, and returns it compressed if that makes it smaller.
func pack(block []byte) (data []byte, packed bool) {
	data = packer().EncodeAll(block, newBuffer(blockSize)[:0])
	if len(data) >= len(block) {
		recycle(data)
		return block, false
	}
	recycle(block)
	return data, true
}

// unpack takes over data, and returns the block.
func unpack(data []byte) ([]byte, error) {
	defer recycle(data)
	block, err := unpacker().DecodeAll(data, newBuffer(blockSize)[:0])
	if err != nil {
		return nil, errors.New("a compressed block is damaged or too large")
	}
	return block, nil
}
