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
	heard, inbox := &listener{Reader: in}, make(chan job)
	// A blocked read or write cannot be interrupted, so Serve does not wait for these two.
	go func() { stop(receiveJobs(ctx, bufio.NewReader(heard), inbox)) }()
	go func() { stop(s.send(ctx, out)) }()

	ticker := time.NewTicker(pingEvery)
	defer ticker.Stop()
	for ctx.Err() == nil {
		select {
		case j := <-inbox:
			s.start(ctx, j)
		case <-ticker.C:
			if err := heard.tick(); err != nil {
				stop(fmt.Errorf("%w: %w", ErrClosed, err))
			}
		case <-ctx.Done():
		}
	}
	s.working.Wait()
	if err := context.Cause(ctx); !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrClosedPipe) && !errors.Is(err, os.ErrClosed) {
		return err
	}
	return nil
}

type server struct {
	files   *disk
	handle  Handler
	outbox  chan frame
	working sync.WaitGroup
	cancels sync.Map // request id to context.CancelFunc
}

type job struct {
	request
	id   uint64
	data []byte
}

func receiveJobs(ctx context.Context, in *bufio.Reader, inbox chan<- job) error {
	if err := awaitGreeting(in); err != nil {
		return err
	}
	for {
		var j job
		var err error
		j.id, j.data, err = readFrame(in, &j.request, func(uint64) int64 { return maxMessage })
		if err != nil {
			return err
		}
		if j.Raw != nil {
			j.Name = string(j.Raw)
		}
		select {
		case inbox <- j:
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

func (s *server) start(ctx context.Context, j job) {
	if j.Op == opCancel {
		if cancel, ok := s.cancels.Load(j.id); ok {
			cancel.(context.CancelFunc)()
		}
		return
	}
	jobCtx, cancel := context.WithCancel(ctx)
	s.cancels.Store(j.id, cancel)
	s.working.Go(func() {
		defer s.cancels.Delete(j.id)
		defer cancel()
		a, err := s.do(jobCtx, j)
		if err != nil {
			a = failure(err)
		}
		head, _ := json.Marshal(a)
		select {
		case s.outbox <- frame{j.id, head, a.data}:
		case <-ctx.Done():
		}
	})
}

func (s *server) do(ctx context.Context, j job) (answer, error) {
	switch {
	case j.Op == opPing:
		return answer{}, nil
	case j.Op != opCall:
		return s.files.do(ctx, j.request, j.data)
	case s.handle == nil:
		return answer{}, errors.New("this end takes no calls")
	}
	result, err := s.handle(ctx, j.Name, j.data)
	if err != nil {
		return answer{}, err
	}
	body, err := json.Marshal(result)
	if len(body) > maxMessage {
		err = fmt.Errorf("an answer of %d bytes is %w", len(body), ErrTooLarge)
	}
	return answer{data: body}, err
}
