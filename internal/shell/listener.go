package shell

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

const (
	// mailboxPause is the time between two looks for new mailboxes. An idle agent may look up only one path a second in all.
	mailboxPause = 10 * time.Second
	// farewellTime is how long a session may take to tell its near end that the worker has ended.
	farewellTime = 3 * time.Second
)

// Address is where an attempt takes sessions.
type Address struct {
	// Socket names a Unix socket on the machine of the attempt's agent.
	Socket string
	// Mailboxes is the folder in which the agent looks for mailboxes. If it is empty, it does not look.
	Mailboxes string
}

// AddressOf returns the address of an attempt's agent.
func AddressOf(r *store.Run, id record.WorkerID, attempt *record.Attempt) Address {
	// Other users cannot read the token, so they cannot take the socket's name first.
	sum := sha256.Sum256(fmt.Append(nil, attempt.Token, ".", id, ".", attempt.N))
	address := Address{Socket: fmt.Sprintf("%x", sum[:12])}
	// Slurm has steps, so its many agents need not trouble the shared filesystem.
	if attempt.Kind().Placement != kind.OnNodes {
		address.Mailboxes = r.Scratch(id, attempt.N)
	}
	return address
}

// Handler serves one session. The end of ctx means that the attempt is over. Soon after that the stream is closed.
type Handler func(ctx context.Context, stream io.ReadWriter)

// Listener takes the sessions of one attempt.
type Listener struct {
	handle Handler
	socket *net.UnixListener
	ctx    context.Context
	stop   context.CancelFunc
	// working counts the sessions, and the loops that wait for more.
	working sync.WaitGroup
}

// Listen takes sessions until Close. A worker must not fail for the sake of its shells, so a socket
// that cannot be made shows only when someone tries to reach it.
func Listen(address Address, handle Handler) *Listener {
	l := &Listener{handle: handle}
	l.ctx, l.stop = context.WithCancel(context.Background())
	if address.Socket != "" {
		l.socket, _ = net.ListenUnix("unix", socketAddress(address.Socket))
	}
	if l.socket != nil {
		l.working.Go(l.acceptConnections)
	}
	if address.Mailboxes != "" {
		l.working.Go(func() { l.acceptMailboxes(address.Mailboxes) })
	}
	return l
}

// Close ends every session, and waits for that. It may be called again, and on nil.
func (l *Listener) Close() {
	if l == nil {
		return
	}
	l.stop()
	if l.socket != nil {
		_ = l.socket.Close()
	}
	l.working.Wait()
}

func (l *Listener) acceptConnections() {
	for {
		conn, err := l.socket.AcceptUnix()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // The process is out of descriptors, for now.
			time.Sleep(100 * time.Millisecond)
		case !isThisUser(conn):
			_ = conn.Close()
		default:
			l.working.Go(func() { l.serve(conn) })
		}
	}
}

func (l *Listener) acceptMailboxes(parent string) {
	accepted := map[string]bool{}
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-time.After(mailboxPause):
		}
		for _, dir := range listMailboxes(parent) {
			if accepted[dir] {
				continue
			}
			accepted[dir] = true
			l.working.Go(func() {
				if box, err := answerMailbox(l.ctx, dir); err == nil {
					l.serve(box)
				}
			})
		}
	}
}

func (l *Listener) serve(stream io.ReadWriteCloser) {
	defer stream.Close()
	// A near end that has stopped reading must not hold up the attempt's end.
	keepOpen := context.AfterFunc(l.ctx, func() {
		time.AfterFunc(farewellTime, func() { _ = stream.Close() })
	})
	defer keepOpen()
	l.handle(l.ctx, stream)
}
