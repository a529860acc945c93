package ferry

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"
	"unicode"

	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/sys"
)

// link is a connection that comes back after a drop.
type link struct {
	dial func(context.Context) (*transport.Conn, error)
	// dialling lets one caller at a time dial, and the others wait with their contexts.
	dialling chan struct{}

	mu      sync.Mutex
	conn    *transport.Conn
	heard   time.Time
	trouble error
}

func newLink(dial func(context.Context) (*transport.Conn, error)) *link {
	return &link{dial: dial, dialling: make(chan struct{}, 1)}
}

// connect returns the live connection, after one try at making it if there is none.
func (l *link) connect(ctx context.Context) (*transport.Conn, error) {
	select {
	case l.dialling <- struct{}{}:
		defer func() { <-l.dialling }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	l.mu.Lock()
	conn := l.conn
	l.mu.Unlock()
	if conn != nil && conn.Err() == nil {
		return conn, nil
	}
	conn, err := l.dial(ctx)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.conn = conn
	if ctx.Err() == nil {
		l.trouble = err
	}
	if err == nil {
		l.heard = time.Now()
	}
	return conn, err
}

// do repeats a step, on new connections, until it has run to its end or ctx has ended.
func (l *link) do(ctx context.Context, step func(*transport.Conn) error) error {
	// A file that keeps changing under the copy may be a hostile machine's way to run up traffic.
	const maxChanges = 3
	for changes, since := 0, time.Now(); ; {
		conn, err := l.connect(ctx)
		if err == nil {
			err = step(conn)
			if errors.Is(err, transport.ErrChanged) && changes < maxChanges {
				changes++
			} else if !errors.Is(err, transport.ErrClosed) {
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

func (l *link) call(ctx context.Context, method string, in, out any) error {
	return l.do(ctx, func(conn *transport.Conn) error { return conn.Call(ctx, method, in, out) })
}

func (l *link) hear() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.heard = time.Now()
}

// status says when the machine last answered, and why the last dial failed if it did.
func (l *link) status() (heard time.Time, trouble error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.heard, l.trouble
}

func (l *link) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.conn != nil {
		_ = l.conn.Close()
	}
}

// tame makes text from a remote machine safe to store and show.
func tame(text string) string {
	text = strings.Map(func(r rune) rune {
		if !unicode.IsPrint(r) {
			return ' '
		}
		return r
	}, text)
	return strings.ToValidUTF8(text[:min(len(text), 400)], "")
}
