package sshlink

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/sys"
)

// connection is a transport.Conn that is dialled again after a drop.
type connection struct {
	dial func(context.Context) (*transport.Conn, error)
	// dialling lets one caller at a time dial, and the others wait with their contexts.
	dialling chan struct{}

	mu      sync.Mutex
	conn    *transport.Conn
	heard   time.Time
	trouble error
}

func newConnection(dial func(context.Context) (*transport.Conn, error)) *connection {
	return &connection{dial: dial, dialling: make(chan struct{}, 1)}
}

// connect returns the live connection, after one try at making it if there is none.
func (c *connection) connect(ctx context.Context) (*transport.Conn, error) {
	select {
	case c.dialling <- struct{}{}:
		defer func() { <-c.dialling }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if conn := c.live(); conn != nil {
		return conn, nil
	}
	conn, err := c.dial(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn = conn
	if ctx.Err() == nil {
		c.trouble = err
	}
	if err == nil {
		c.heard = time.Now()
	}
	return conn, err
}

// live returns the present connection, or nil if there is none or it has ended.
func (c *connection) live() *transport.Conn {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn == nil || c.conn.Err() != nil {
		return nil
	}
	return c.conn
}

// do repeats a step, on new connections, until it has run to its end or ctx has ended.
func (c *connection) do(ctx context.Context, step func(*transport.Conn) error) error {
	// A file that keeps changing under the copy may be a hostile machine's way to run up traffic.
	const maxChanges = 3
	changes, since := 0, time.Now()
	for {
		conn, err := c.connect(ctx)
		if err == nil {
			err = step(conn)
			dropped := errors.Is(err, transport.ErrClosed)
			if errors.Is(err, transport.ErrChanged) && changes < maxChanges {
				changes++
			} else if !dropped {
				return err
			}
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(sys.Backoff(time.Since(since), 200*time.Millisecond)):
		}
	}
}

// call is do for one of the runner's methods.
func (c *connection) call(ctx context.Context, method string, in, out any) error {
	return c.do(ctx, func(conn *transport.Conn) error { return conn.Call(ctx, method, in, out) })
}

func (c *connection) noteAnswer() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.heard = time.Now()
}

// status says when the machine last answered, and why the last dial failed if it did.
func (c *connection) status() (heard time.Time, trouble error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.heard, c.trouble
}

func (c *connection) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.conn != nil {
		_ = c.conn.Close()
	}
}
