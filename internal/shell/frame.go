// Package shell runs a user's shell, or another command, beside a running worker.
//
// The process that runs the worker's command starts the shell too. Only so does the shell get exactly
// the worker's GPUs, since Slurm may confine each task to its own and number them from 0. That process
// is the far end of a session, and `fedsub shell` is the near end. They talk in frames over a stream:
//
//	socket.go    a Unix socket, between two processes of one machine
//	srun.go      a step in the worker's Slurm job, which leads to that socket
//	mailbox.go   encrypted files, between any two hosts that share the run's folder
//
// For a remote worker the near end reaches its ferry, which forwards the stream over its link.
package shell

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"sync"
)

// frameKind is a frame's first byte. Four bytes of length follow, and then the content. The two ends
// may be different builds, so a kind keeps its number, and an end passes over one that it does not know.
type frameKind byte

// The far end speaks first, with kindReady or kindEnding. The near end answers with kindRequest.
const (
	kindReady    frameKind = 1
	kindRequest  frameKind = 2 // a Request
	kindInput    frameKind = 3
	kindInputEnd frameKind = 4
	kindTaken    frameKind = 5 // one kindInput has been passed to the command
	kindResize   frameKind = 6 // a Size
	kindOutput   frameKind = 7
	kindErrors   frameKind = 8
	kindEnding   frameKind = 9 // an ending
)

const (
	// pieceSize is the most input or output in one frame.
	pieceSize = 32 << 10
	// maxFrameSize has room for the longest command line.
	maxFrameSize = 8 << 20
	// inputWindow is how many frames of input may be under way. The far end has room for them all,
	// so it still notices a hang-up while the command reads nothing.
	inputWindow = 8
)

// Request says what to run.
type Request struct {
	// Argv is empty for a shell. It holds bytes, because JSON would change text that is not UTF-8.
	Argv [][]byte `json:"argv,omitempty"`
	// Terminal is nil if the command is to get pipes.
	Terminal *Terminal `json:"terminal,omitempty"`
}

// Terminal describes the user's terminal.
type Terminal struct {
	// Type is the value of TERM.
	Type string `json:"type"`
	Size Size   `json:"size"`
}

// Size is that of a terminal, in characters.
type Size struct {
	Rows    uint16 `json:"rows"`
	Columns uint16 `json:"columns"`
}

// ending is the last frame of a session.
type ending struct {
	// Code is the command's exit status, if it ended by itself. Otherwise Problem says what happened.
	Code    *int   `json:"code,omitempty"`
	Problem string `json:"problem,omitempty"`
	// NotStarted means that the problem lies with the command.
	NotStarted bool `json:"not_started,omitempty"`
}

// sender writes frames, for several goroutines.
type sender struct {
	mu     sync.Mutex
	stream io.Writer
}

func (s *sender) send(kind frameKind, content []byte) error {
	frame := binary.BigEndian.AppendUint32([]byte{byte(kind)}, uint32(len(content)))
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := s.stream.Write(append(frame, content...))
	return err
}

func (s *sender) sendJSON(kind frameKind, value any) error {
	content, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return s.send(kind, content)
}

func readFrame(stream io.Reader) (frameKind, []byte, error) {
	var head [5]byte
	if _, err := io.ReadFull(stream, head[:]); err != nil {
		return 0, nil, err
	}
	size := binary.BigEndian.Uint32(head[1:])
	if size > maxFrameSize {
		return 0, nil, fmt.Errorf("a message of %d bytes is too large", size)
	}
	content := make([]byte, size)
	_, err := io.ReadFull(stream, content)
	return frameKind(head[0]), content, err
}
