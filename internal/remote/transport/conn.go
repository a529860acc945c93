package transport

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/fedsub/fedsub/internal/sys"
)

// A Conn is the near end of a connection. It is safe for concurrent use. Remote names are
// slash-separated and relative to the far end's root.
type Conn struct {
	in      *silenceTimer
	outbox  chan frame
	window  chan struct{} // one token per block in flight, over all transfers
	greeted chan struct{}
	done    chan struct{}
	hangUp  func() (lastError string)
	ending  sync.Once
	err     error // set before done is closed

	mu      sync.Mutex
	lastID  uint64
	pending map[uint64]pending
}

type pending struct {
	limit  int64
	answer chan answer
}

// NewConn returns the near end of a stream whose other end runs Serve. When the connection ends, it
// closes in and out if they can be closed.
func NewConn(in io.Reader, out io.Writer) *Conn {
	widen(in, out)
	return newConn(in, out, func() string {
		for _, stream := range []any{out, in} {
			if closer, ok := stream.(io.Closer); ok {
				closer.Close()
			}
		}
		return ""
	})
}

func newConn(in io.Reader, out io.Writer, hangUp func() string) *Conn {
	c := &Conn{
		in: &silenceTimer{Reader: in}, outbox: make(chan frame), window: make(chan struct{}, 2*blocksAhead),
		greeted: make(chan struct{}), done: make(chan struct{}), hangUp: hangUp, pending: map[uint64]pending{},
	}
	go func() { c.end(c.send(out)) }()
	go func() { c.end(c.receive()) }()
	go func() { c.end(c.ping()) }()
	return c
}

// Close ends the connection and fails whatever is using it.
func (c *Conn) Close() error {
	c.end(errors.New("closed at this end"))
	return nil
}

// Err says why the connection ended, as an ErrClosed, or is nil while it lasts. Two minutes of
// silence end it too.
func (c *Conn) Err() error {
	select {
	case <-c.done:
		return c.err
	default:
		return nil
	}
}

func (c *Conn) end(cause error) {
	c.ending.Do(func() {
		c.err = fmt.Errorf("%w: %s", ErrClosed, printable(cause.Error()))
		if said := c.hangUp(); said != "" {
			c.err = fmt.Errorf("%w: %s", c.err, said)
		}
		close(c.done)
	})
}

func (c *Conn) send(out io.Writer) error {
	err := greet(out)
	for err == nil {
		select {
		case f := <-c.outbox:
			err = writeFrame(out, f)
			recycle(f.data)
		case <-c.done:
			return c.err
		}
	}
	return err
}

func (c *Conn) receive() error {
	in := bufio.NewReader(c.in)
	if err := awaitGreeting(in); err != nil {
		return err
	}
	close(c.greeted)
	for {
		var (
			a     answer
			asked pending
		)
		_, data, err := readFrame(in, &a, func(id uint64) int64 {
			c.mu.Lock()
			defer c.mu.Unlock()
			var ok bool
			asked, ok = c.pending[id]
			if !ok {
				return -1
			}
			delete(c.pending, id)
			return asked.limit
		})
		if err != nil {
			return err
		}
		a.data = data
		asked.answer <- a
	}
}

func (c *Conn) ping() error {
	ticker := time.NewTicker(pingEvery)
	defer ticker.Stop()
	for {
		select {
		case <-c.done:
			return c.err
		case <-ticker.C:
		}
		if err := c.in.tick(); err != nil {
			return err
		}
		go func() {
			ctx, cancel := context.WithTimeout(context.Background(), pingEvery)
			defer cancel()
			_, _ = c.do(ctx, request{Op: opPing}, nil) // any byte from the far end counts as life
		}()
	}
}

// do sends a request and waits for its answer. It takes over data.
func (c *Conn) do(ctx context.Context, r request, data []byte) (answer, error) {
	if !utf8.ValidString(r.Name) {
		r.Raw = []byte(r.Name)
	}
	head, _ := json.Marshal(r)
	if len(head) > maxHead {
		return answer{}, fmt.Errorf("a name of %d bytes is %w", len(r.Name), ErrTooLarge)
	}
	if err := ctx.Err(); err != nil {
		return answer{}, err
	}
	asked := pending{r.answerLimit(), make(chan answer, 1)}
	c.mu.Lock()
	c.lastID++
	id := c.lastID
	c.pending[id] = asked
	c.mu.Unlock()

	select {
	case c.outbox <- frame{id, head, data}:
		count(ctx, len(head)+len(data), 0)
	case <-c.done:
		return answer{}, c.err
	case <-ctx.Done():
		c.mu.Lock()
		delete(c.pending, id)
		c.mu.Unlock()
		return answer{}, ctx.Err()
	}
	select {
	case a := <-asked.answer:
		count(ctx, 0, len(a.data))
		return a, a.err()
	case <-c.done:
		if len(asked.answer) > 0 { // the far end answered, and then left
			a := <-asked.answer
			return a, a.err()
		}
		return answer{}, c.err
	case <-ctx.Done():
		go c.cancel(id)
		return answer{}, ctx.Err()
	}
}

// cancel asks the far end to stop work on a request. It stays pending until its answer comes.
func (c *Conn) cancel(id uint64) {
	head, _ := json.Marshal(request{Op: opCancel})
	select {
	case c.outbox <- frame{id: id, head: head}:
	case <-c.done:
	}
}

// Call runs a method of the far end's handler, and decodes the result into out unless that is nil. Each
// may have 4 MiB of JSON. The handler may block; ending ctx ends the handler's context too. Strings in
// the result are the far end's own, control characters included.
func (c *Conn) Call(ctx context.Context, method string, in, out any) error {
	body, err := json.Marshal(in)
	if err == nil && len(body) > maxMessage {
		err = fmt.Errorf("a message of %d bytes is %w", len(body), ErrTooLarge)
	}
	if err != nil {
		return fmt.Errorf("call %s: %w", method, err)
	}
	a, err := c.do(ctx, request{Op: opCall, Name: method}, body)
	if err != nil {
		return fmt.Errorf("call %s: %w", method, err)
	}
	if out != nil {
		if err := json.Unmarshal(a.data, out); err != nil {
			return fmt.Errorf("call %s: read the answer: %s", method, printable(err.Error()))
		}
	}
	return nil
}

// errorClasses are the errors that errors.Is still recognises after they have crossed the connection.
var errorClasses = map[string]error{"absent": fs.ErrNotExist, "changed": ErrChanged, "large": ErrTooLarge, "full": ErrFull}

type farError struct {
	text  string
	class error
}

func (e *farError) Error() string { return e.text }
func (e *farError) Unwrap() error { return e.class }

// FromFarEnd reports an error that the far end has answered with, other than for a file that changed at this one.
func FromFarEnd(err error) bool {
	return errors.As(err, new(*farError)) && !errors.Is(err, ErrChanged)
}

func (a answer) err() error {
	if a.Error == "" {
		return nil
	}
	return &farError{printable(a.Error), errorClasses[a.Class]}
}

func failure(err error) answer {
	a := answer{Error: printable(err.Error())}
	if a.Error == "" {
		a.Error = "failed"
	}
	if sys.Full(err) {
		err = ErrFull // The near end must not take it for its own disk.
	}
	for name, class := range errorClasses {
		if errors.Is(err, class) {
			a.Class = name
		}
	}
	return a
}
