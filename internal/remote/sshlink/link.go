// Package sshlink is a ferry's link to a real machine. It dials the machine over SSH, or uses the
// connection of one that has joined, and runs each attempt there through package runner.
package sshlink

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"sync/atomic"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/ferry"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// Options say what the job's record does not say about the machine.
type Options struct {
	// Joined is the connection of a machine that has joined. Other machines are dialled.
	Joined *transport.Conn
	// SharesProject means that the machine sees the project's files.
	SharesProject bool
	// Env is the machine's own variables.
	Env []string
}

// Link implements ferry.Link.
type Link struct {
	options Options
	ferry   *ferry.Ferry
	run     *store.Run
	worker  record.WorkerID
	config  spec.Config

	connection *connection
	meter      transport.Meter
	current    atomic.Pointer[attemptExecutor]
}

// New returns the link for a ferry to serve its job with. It connects when it is first used.
func New(f *ferry.Ferry, options Options) *Link {
	l := &Link{options: options, ferry: f, run: f.Agent.Run, worker: f.Agent.ID, config: f.Agent.Config}
	l.connection = newConnection(l.dialAndHoldSlot)
	return l
}

// SlotDir is the far folder of a slot. It has the host's name in it, since a lab's machines often
// share their home folders. A rental has no name.
func SlotDir(home *store.Home, host string, slot int) string {
	name := fmt.Sprintf("slot%d-%s", slot, cmp.Or(host, kind.Rentals().Name))
	return path.Join("work", home.Installation, name)
}

func (l *Link) slotDir() string {
	remote := l.ferry.Job().Remote
	return SlotDir(l.run.Home, remote.Host, remote.Slot)
}

// Hello implements ferry.Link.
func (l *Link) Hello(ctx context.Context) (runner.Hello, error) {
	var hello runner.Hello
	conn, err := l.connection.connect(ctx)
	if err != nil {
		return hello, err
	}
	err = conn.Call(ctx, runner.MethodHello, struct{}{}, &hello)
	return hello, err
}

// AwaitConnection implements ferry.Link.
func (l *Link) AwaitConnection(ctx context.Context) error {
	return l.connection.do(ctx, func(*transport.Conn) error { return nil })
}

// Pulse implements ferry.Link.
func (l *Link) Pulse(ctx context.Context, lease time.Duration) error {
	conn, err := l.connection.connect(ctx)
	if err != nil {
		return err
	}
	timed, cancel := context.WithTimeout(ctx, max(l.config.HeartbeatTimeout.D()/3, 5*time.Second))
	defer cancel()
	err = conn.Call(timed, runner.MethodPulse, runner.Pulse{Slot: l.slotDir(), Lease: lease}, nil)
	if err == nil {
		l.connection.noteAnswer()
	} else if timedOut(timed, ctx) {
		_ = conn.Close() // This connection hangs, and a new one may not.
	}
	return err
}

// Contact implements ferry.Link.
func (l *Link) Contact() (heard time.Time, trouble error) { return l.connection.status() }

// Traffic implements ferry.Link.
func (l *Link) Traffic() ferry.Traffic {
	return ferry.Traffic{Sent: l.meter.Sent.Load(), Received: l.meter.Received.Load()}
}

// Open implements ferry.Link.
func (l *Link) Open(attempt *record.Attempt) executor.Executor {
	e := l.newExecutor(attempt)
	l.current.Store(e)
	return e
}

// CopyLog implements ferry.Link.
func (l *Link) CopyLog(ctx context.Context) {
	if e := l.current.Load(); e != nil {
		e.copyLogIfFree(ctx)
		e.copyUsageIfDue(ctx)
	}
}

// EmptySlot implements ferry.Link.
func (l *Link) EmptySlot(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, l.cleanUpTimeout())
	defer cancel()
	// What these calls fail to remove, the slot's next worker removes or moves aside.
	if e := l.current.Load(); e != nil && e.fetched.Load() {
		_ = l.connection.call(ctx, runner.MethodClear, e.farOutputs(true), nil)
	}
	_ = l.connection.call(ctx, runner.MethodEnter, runner.Attempt{Slot: l.slotDir()}, nil)
}

// StopCommand implements ferry.Link.
func (l *Link) StopCommand(ctx context.Context) {
	e := l.current.Load()
	if e == nil {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, l.cleanUpTimeout())
	defer cancel()
	// Holding the slot would cut off the ferry of the job that has it now.
	withoutSlot := newConnection(l.dialOrReuse)
	defer l.hangUp(withoutSlot)
	stop := runner.Order{Attempt: e.far, Task: executor.Task{Key: runner.KeyClose}, Stop: true}
	_ = withoutSlot.call(ctx, runner.MethodDo, stop, nil) // Without pulses, a host's runner stops by itself in the end.
}

// dialOrReuse prefers a new connection, since the link's own may hang. But a dial needs files from
// the state folder, which may have been deleted.
func (l *Link) dialOrReuse(ctx context.Context) (*transport.Conn, error) {
	conn, err := l.dial(ctx)
	if own := l.connection.live(); err != nil && own != nil {
		return own, nil
	}
	return conn, err
}

func (l *Link) cleanUpTimeout() time.Duration {
	return min(l.config.HeartbeatTimeout.D()/2, 15*time.Second)
}

// Close implements ferry.Link.
func (l *Link) Close() { l.hangUp(l.connection) }

// hangUp closes a connection, unless it is that of a joined machine, which its desk owns.
func (l *Link) hangUp(c *connection) {
	if l.options.Joined == nil {
		c.close()
	}
}
