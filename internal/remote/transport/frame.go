// Package transport carries calls and files between fedsub and a copy of itself on another machine, over
// one byte stream, usually the system's ssh.
//
// The near end asks and the far end answers; the far end can start nothing. Files move as blocks, a
// few at a time, so calls are never stuck behind a large transfer and memory does not grow with it.
// The far end is untrusted: each answer is bounded by what was asked for.
package transport

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
)

var (
	// ErrClosed means that the connection has ended. A transfer resumes on a new one.
	ErrClosed = errors.New("connection lost")
	// ErrTooLarge means that a file, tree or message is over its limit.
	ErrTooLarge = errors.New("over the limit")
	// ErrChanged means that a copy did not match its source's checksum. Nothing was published.
	ErrChanged = errors.New("the file changed while it was copied")
	// ErrFull means that the far end's disk is full.
	ErrFull = errors.New("the machine's disk is full")
	// ErrBarred means that a PullTree has fetched all but what it lists as Barred.
	ErrBarred = errors.New("a link leads out of the folder")
)

const (
	greeting   = "fedsub-remote "
	version    = "1"
	blockSize  = 512 << 10
	maxHead    = 64 << 10
	maxMessage = 4 << 20 // a call's JSON, either way
	maxNoise   = 1 << 20 // what rc files may print before the greeting

	// Each end gives up after this many pings' time without a byte from the other.
	pingEvery   = 15 * time.Second
	silentPings = 8
)

// A frame is a request or its answer: an id, two lengths, a JSON head and raw data.
type frame struct {
	id   uint64
	head []byte
	data []byte
}

type operation string

const (
	opPing    operation = "ping"
	opCancel  operation = "cancel"  // of the request with the same id; it has no answer
	opCall    operation = "call"    // Name is the method
	opStat    operation = "stat"    // the file and its partial copy
	opSum     operation = "sum"     // of the first Size bytes
	opSums    operation = "sums"    // of each block in the Size bytes from Offset
	opRead    operation = "read"    // up to Size bytes from Offset
	opWrite   operation = "write"   // the data, at Offset in the partial copy
	opPublish operation = "publish" // the partial copy, after writing any data at its start, if it has this Size and Sum
	opChmod   operation = "chmod"
	opList    operation = "list" // one page of the tree, from entry number Offset
	opPrune   operation = "prune"
	opExtend  operation = "extend"
)

type request struct {
	Op     operation `json:"op"`
	Name   string    `json:"name,omitempty"`
	Offset int64     `json:"offset,omitempty"`
	Size   int64     `json:"size,omitempty"`
	Sum    string    `json:"sum,omitempty"`
	Exec   bool      `json:"exec,omitempty"`
	// Packed means that the data is compressed. It is sent only to an end that has answered with Unpacks.
	Packed bool `json:"packed,omitempty"`
	// Raw repeats a Name that is not UTF-8, which JSON would change.
	Raw []byte `json:"raw,omitempty"`
}

// answerLimit is the most data that an answer to the request may carry.
func (r request) answerLimit() int64 {
	switch r.Op {
	case opRead:
		return r.Size
	case opSums:
		return (r.Size/blockSize + 1) * sumSize
	case opCall, opList:
		return maxMessage
	}
	return 0
}

type answer struct {
	Error   string `json:"error,omitempty"`
	Class   string `json:"class,omitempty"` // a key of errorClasses
	Found   bool   `json:"found,omitempty"` // a regular file has the name
	Other   bool   `json:"other,omitempty"` // something else has
	Size    int64  `json:"size,omitempty"`
	Partial int64  `json:"partial,omitempty"` // the size of the partial copy
	Sum     string `json:"sum,omitempty"`
	Exec    bool   `json:"exec,omitempty"`
	Inode   uint64 `json:"inode,omitempty"`
	More    bool   `json:"more,omitempty"`
	Unpacks bool   `json:"unpacks,omitempty"`

	data []byte
}

func writeFrame(w io.Writer, f frame) error {
	start := binary.BigEndian.AppendUint64(make([]byte, 0, 16+len(f.head)), f.id)
	start = binary.BigEndian.AppendUint32(start, uint32(len(f.head)))
	start = binary.BigEndian.AppendUint32(start, uint32(len(f.data)))
	if _, err := w.Write(append(start, f.head...)); err != nil || len(f.data) == 0 {
		return err
	}
	_, err := w.Write(f.data)
	return err
}

// readFrame reads one frame and decodes its head. It allocates no more than limit gives for the id.
func readFrame(r io.Reader, head any, limit func(id uint64) int64) (id uint64, data []byte, err error) {
	var start [16]byte
	if _, err := io.ReadFull(r, start[:]); err != nil {
		return 0, nil, err
	}
	id = binary.BigEndian.Uint64(start[:])
	headSize, dataSize := binary.BigEndian.Uint32(start[8:]), int64(binary.BigEndian.Uint32(start[12:]))
	if headSize > maxHead || dataSize > limit(id) {
		return 0, nil, errors.New("the other end sent more than was asked for")
	}
	encoded := make([]byte, headSize)
	if _, err := io.ReadFull(r, encoded); err != nil {
		return 0, nil, err
	}
	if json.Unmarshal(encoded, head) != nil {
		return 0, nil, errors.New("the other end sent a garbled message")
	}
	data = newBuffer(dataSize)
	_, err = io.ReadFull(r, data)
	return id, data, err
}

var blocks = sync.Pool{New: func() any { return new([blockSize]byte) }}

func newBuffer(size int64) []byte {
	if size > blockSize/2 && size <= blockSize {
		return blocks.Get().(*[blockSize]byte)[:size]
	}
	return make([]byte, size)
}

// recycle takes back a buffer that nothing refers to any more.
func recycle(b []byte) {
	if cap(b) == blockSize {
		blocks.Put((*[blockSize]byte)(b[:blockSize]))
	}
}

// greet opens the stream. Both ends do: with `fedsub join` it is the near end that sits behind a shell.
func greet(w io.Writer) error {
	_, err := io.WriteString(w, "\n"+greeting+version+"\n")
	return err
}

func awaitGreeting(r *bufio.Reader) error {
	theirs, err := awaitLine(r, greeting)
	if err == nil && theirs != version {
		return fmt.Errorf("the other end speaks protocol %s and this one %s; use the same fedsub on both", printable(theirs), version)
	}
	return err
}

// awaitLine skips what a login prints, up to a line with the prefix, and returns the rest of that line.
func awaitLine(r *bufio.Reader, prefix string) (string, error) {
	var last string
	for skipped := 0; skipped < maxNoise; {
		line, err := r.ReadSlice('\n')
		skipped += len(line)
		if rest, ok := strings.CutPrefix(string(line), prefix); ok && err == nil {
			return strings.TrimSpace(rest), nil
		}
		if text := printable(string(line)); text != "" {
			last = text
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			if last != "" {
				return "", fmt.Errorf("%w after %q", err, last)
			}
			return "", err
		}
	}
	return "", errors.New("the other end prints without end; quieten its shell's start-up files")
}

// A silenceTimer notices when the other end has gone silent.
type silenceTimer struct {
	io.Reader
	silent atomic.Int32
}

func (l *silenceTimer) Read(p []byte) (int, error) {
	n, err := l.Reader.Read(p)
	l.silent.Store(0)
	return n, err
}

// tick is called every pingEvery. Counting ticks, not time, spares a process that was itself suspended.
func (l *silenceTimer) tick() error {
	if l.silent.Add(1) > silentPings {
		return fmt.Errorf("the other end has been silent for %v", silentPings*pingEvery)
	}
	return nil
}

// printable returns the other end's text as one short line that cannot drive a terminal.
func printable(s string) string {
	const maxRunes = 500
	words := strings.FieldsFunc(s, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	line := []rune(strings.Join(words, " "))
	if len(line) > maxRunes {
		return string(line[:maxRunes]) + "..."
	}
	return string(line)
}
