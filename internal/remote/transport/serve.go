package transport

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"
)

// A Handler answers one Call. Calls run concurrently. Its context ends when the caller gives up or the
// connection ends, and it must then return.
type Handler = func(ctx context.Context, method string, body json.RawMessage) (any, error)

// Serve is the far end of a connection: it passes calls to handle, and moves files in and out of root,
// which it creates. It returns once every handler has; the error is nil if the near end hung up.
// Nothing else may write to out. If that is standard output, catch SIGPIPE, or a lost connection can
// end the process before Serve returns.
func Serve(ctx context.Context, in io.Reader, out io.Writer, root string, handle Handler) error {
	files, err := createDisk(root)
	if err != nil {
		return err
	}
	defer files.close()
	widen(in, out)
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	s := &server{files: files, handle: handle, outbox: make(chan frame)}
	heard, inbox := &silenceTimer{Reader: in}, make(chan incoming)
	// A blocked read or write cannot be interrupted, so Serve does not wait for these two.
	go func() { stop(receiveRequests(ctx, bufio.NewReader(heard), inbox)) }()
	go func() { stop(s.send(ctx, out)) }()

	ticker := time.NewTicker(pingEvery)
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case r := <-inbox:
			s.start(ctx, r)
		case <-ticker.C:
			if err := heard.tick(); err != nil {
				stop(fmt.Errorf("%w: %w", ErrClosed, err))
			}
		case <-ctx.Done():
		}
	}
	s.working.Wait()
	cause := context.Cause(ctx)
	hungUp := errors.Is(cause, io.EOF) || errors.Is(cause, io.ErrClosedPipe) || errors.Is(cause, os.ErrClosed)
	if hungUp {
		return nil
	}
	return cause
}

type server struct {
	files   *disk
	handle  Handler
	outbox  chan frame
	working sync.WaitGroup
	cancels sync.Map // request id to context.CancelFunc
}

// incoming is a request as it arrived.
type incoming struct {
	request
	id   uint64
	data []byte
}

func receiveRequests(ctx context.Context, in *bufio.Reader, inbox chan<- incoming) error {
	if err := awaitGreeting(in); err != nil {
		return err
	}
	for {
		var r incoming
		var err error
		r.id, r.data, err = readFrame(in, &r.request, func(uint64) int64 { return maxMessage })
		if err != nil {
			return err
		}
		if r.Raw != nil {
			r.Name = string(r.Raw)
		}
		select {
		case inbox <- r:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *server) send(ctx context.Context, out io.Writer) error {
	err := greet(out)
	for err == nil {
		select {
		case f := <-s.outbox:
			err = writeFrame(out, f)
			recycle(f.data)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}

func (s *server) start(ctx context.Context, r incoming) {
	if r.Op == opCancel {
		if cancel, ok := s.cancels.Load(r.id); ok {
			cancel.(context.CancelFunc)()
		}
		return
	}
	requestCtx, cancel := context.WithCancel(ctx)
	s.cancels.Store(r.id, cancel)
	s.working.Go(func() {
		defer s.cancels.Delete(r.id)
		defer cancel()
		a, err := s.do(requestCtx, r)
		if err != nil {
			a = failure(err)
		}
		head, _ := json.Marshal(a)
		select {
		case s.outbox <- frame{r.id, head, a.data}:
		case <-ctx.Done():
		}
	})
}

func (s *server) do(ctx context.Context, r incoming) (answer, error) {
	switch {
	case r.Op == opPing:
		return answer{}, nil
	case r.Op != opCall:
		return s.files.do(ctx, r.request, r.data)
	case s.handle == nil:
		return answer{}, errors.New("this end takes no calls")
	}
	result, err := s.handle(ctx, r.Name, r.data)
	if err != nil {
		return answer{}, err
	}
	body, err := json.Marshal(result)
	if len(body) > maxMessage {
		err = fmt.Errorf("an answer of %d bytes is %w", len(body), ErrTooLarge)
	}
	return answer{data: body}, err
}
