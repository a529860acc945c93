package shell

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"time"
)

// openingTime is how long an agent may take, once it has claimed an attempt, to listen for sessions.
const openingTime = 10 * time.Second

// Dial connects to a socket on this machine.
func Dial(name string) (io.ReadWriteCloser, error) {
	conn, err := net.DialUnix("unix", nil, socketAddress(name))
	if err != nil {
		return nil, err
	}
	if !isThisUser(conn) {
		_ = conn.Close()
		return nil, errors.New("the worker belongs to another user")
	}
	return conn, nil
}

// Reach connects to the agent of an attempt that takes mailboxes, by its socket if that is on this machine.
func Reach(ctx context.Context, address Address) (io.ReadWriteCloser, error) {
	return whileOpening(ctx, func() (io.ReadWriteCloser, error) {
		if conn, err := Dial(address.Socket); err == nil {
			return conn, nil
		}
		return OpenMailbox(ctx, address.Mailboxes)
	})
}

// whileOpening repeats a try at reaching an agent for as long as that may not be listening yet.
func whileOpening(ctx context.Context, try func() (io.ReadWriteCloser, error)) (io.ReadWriteCloser, error) {
	for start := time.Now(); ; {
		stream, err := try()
		if err == nil || time.Since(start) > openingTime {
			return stream, err
		}
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// isThisUser reports whether the other end of a socket is a process of the same user. Anyone can connect to one.
func isThisUser(conn *net.UnixConn) (same bool) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return false
	}
	_ = raw.Control(func(fd uintptr) {
		uid, err := peerUser(int(fd))
		same = err == nil && uid == os.Geteuid()
	})
	return same
}
