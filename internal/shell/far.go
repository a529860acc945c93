package shell

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"sync"
	"time"

	"github.com/fedsub/fedsub/internal/worker/command"
)

const (
	// drainTime is how long a command that has ended may be silent before its output counts as complete.
	// Its output's end cannot be awaited, since a process that it has left behind may hold that open.
	drainTime = 200 * time.Millisecond
	// maxDrainBytes is more than a pipe holds, so what comes after that is such a process's.
	maxDrainBytes = 2 << 20
)

// Serve is the far end of a session. setup and task are those of the worker's command. The end of
// ctx means that the worker has ended. Serve returns once its own command has.
func Serve(ctx context.Context, stream io.ReadWriter, setup command.Setup, task map[string]string) {
	out := &sender{stream: stream}
	request, ok := awaitRequest(stream, out)
	if !ok {
		return
	}
	p, err := start(request, setup, task)
	if err != nil {
		_ = out.sendJSON(kindEnding, ending{Problem: err.Error(), NotStarted: true})
		return
	}
	defer p.closeFiles()

	hungUp, ended := make(chan struct{}), make(chan struct{})
	go func() {
		receive(stream, out, p)
		close(hungUp)
	}()
	var sending sync.WaitGroup
	for kind, output := range p.outputs {
		sending.Go(func() { sendOutput(out, kind, output, ended) })
	}

	end := ending{Problem: "the worker has ended"}
	select {
	case <-p.Exited():
		end = ending{Code: p.Outcome().ExitCode, Problem: p.Outcome().Failure}
	case <-hungUp:
	case <-ctx.Done():
	}
	p.HangUp()
	close(ended)
	sending.Wait()
	_ = out.sendJSON(kindEnding, end) // If the near end has left, nobody needs it.
}

// Refuse is the far end of a session that cannot take place.
func Refuse(stream io.Writer, problem string) {
	_ = (&sender{stream: stream}).sendJSON(kindEnding, ending{Problem: problem})
}

func awaitRequest(stream io.Reader, out *sender) (request Request, ok bool) {
	if out.send(kindReady, nil) != nil {
		return request, false
	}
	kind, content, err := readFrame(stream)
	ok = err == nil && kind == kindRequest && json.Unmarshal(content, &request) == nil
	return request, ok
}

// receive acts on the near end's frames, until that hangs up.
func receive(stream io.Reader, out *sender, p *process) {
	input := make(chan []byte, inputWindow)
	endInput := sync.OnceFunc(func() { close(input) })
	defer endInput()
	go passInput(input, out, p)
	inputEnded := false
	for {
		kind, content, err := readFrame(stream)
		if err != nil {
			return
		}
		var size Size
		switch {
		case kind == kindInput && !inputEnded:
			input <- content
		case kind == kindInputEnd:
			inputEnded = true
			endInput()
		case kind == kindResize && json.Unmarshal(content, &size) == nil:
			p.resize(size)
		}
	}
}

// passInput stops confirming input once the command has closed its own, so that the near end stops sending.
func passInput(input <-chan []byte, out *sender, p *process) {
	for piece := range input {
		if _, err := p.input.Write(piece); err == nil {
			_ = out.send(kindTaken, nil)
		}
	}
	p.endInput()
}

// sendOutput passes on one of the command's outputs. After ended is closed it sends only what is left.
func sendOutput(out *sender, kind frameKind, output *os.File, ended <-chan struct{}) {
	done := make(chan struct{})
	defer close(done)
	pieces := readPieces(output, done)
	for running := true; running; {
		select {
		case piece, open := <-pieces:
			if !open {
				return
			}
			_ = out.send(kind, piece) // A hang-up shows where frames are read.
		case <-ended:
			running = false
		}
	}
	for drained := 0; drained < maxDrainBytes; {
		select {
		case piece, open := <-pieces:
			if !open || out.send(kind, piece) != nil {
				return
			}
			drained += len(piece)
		case <-time.After(drainTime):
			return
		}
	}
}

// readPieces reads a file in the background, until it ends or done is closed.
func readPieces(file *os.File, done <-chan struct{}) <-chan []byte {
	pieces := make(chan []byte)
	go func() {
		defer close(pieces)
		buffer := make([]byte, pieceSize)
		for {
			n, err := file.Read(buffer)
			if err != nil {
				return
			}
			select {
			case pieces <- append([]byte(nil), buffer[:n]...):
			case <-done:
				return
			}
		}
	}()
	return pieces
}
