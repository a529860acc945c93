package shell

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// Console is the user's side of a session.
type Console struct {
	In       io.Reader
	Out, Err io.Writer
	// Resized gives each new size of the terminal. It may be nil.
	Resized <-chan Size
}

// ErrNotStarted means that the command could not be started beside the worker.
var ErrNotStarted = errors.New("the command could not start")

// AwaitReady returns once the far end can take a request, or says why it cannot.
func AwaitReady(stream io.Reader) error {
	kind, content, err := readFrame(stream)
	switch {
	case err != nil:
		return explainLoss(err)
	case kind == kindReady:
		return nil
	}
	var end ending
	if kind != kindEnding || json.Unmarshal(content, &end) != nil {
		return errors.New("the worker gave an answer that fedsub cannot read")
	}
	return errors.New(end.Problem)
}

// Run is the near end of a session that is ready, and returns the command's exit status. The caller
// closes the stream, which at any earlier time hangs up on the command. A read of console.In may outlast Run.
func Run(stream io.ReadWriter, request Request, console Console) (code int, err error) {
	out := &sender{stream: stream}
	if err := out.sendJSON(kindRequest, request); err != nil {
		return 0, explainLoss(err)
	}
	over := make(chan struct{})
	defer close(over)
	underWay := make(chan struct{}, inputWindow)
	go sendInput(out, console.In, underWay, over)
	go sendSizes(out, console.Resized, over)
	for {
		kind, content, err := readFrame(stream)
		if err != nil {
			return 0, explainLoss(err)
		}
		switch kind {
		case kindOutput:
			_, err = console.Out.Write(content)
		case kindErrors:
			_, err = console.Err.Write(content)
		case kindTaken:
			select {
			case <-underWay:
			default: // A rental may say anything.
			}
		case kindEnding:
			return readEnding(content)
		}
		if err != nil {
			return 0, err
		}
	}
}

// sendInput puts a token in underWay for each frame. A failure to send shows where frames are read.
func sendInput(out *sender, in io.Reader, underWay chan<- struct{}, over <-chan struct{}) {
	piece := make([]byte, pieceSize)
	for {
		n, err := in.Read(piece)
		if n > 0 {
			select {
			case underWay <- struct{}{}:
			case <-over:
				return
			}
			_ = out.send(kindInput, piece[:n])
		}
		if err != nil {
			_ = out.send(kindInputEnd, nil)
			return
		}
	}
}

func sendSizes(out *sender, resized <-chan Size, over <-chan struct{}) {
	for {
		select {
		case size := <-resized:
			_ = out.sendJSON(kindResize, size)
		case <-over:
			return
		}
	}
}

func readEnding(content []byte) (code int, err error) {
	var end ending
	if err := json.Unmarshal(content, &end); err != nil {
		return 0, fmt.Errorf("read the command's exit status: %w", err)
	}
	switch {
	case end.Code != nil:
		return *end.Code, nil
	case end.NotStarted:
		return 0, fmt.Errorf("%w: %s", ErrNotStarted, end.Problem)
	}
	return 0, errors.New(end.Problem)
}

func explainLoss(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("the connection to the worker has ended")
	}
	return err
}
