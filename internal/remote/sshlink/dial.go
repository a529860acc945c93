package sshlink

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/runner"
	"github.com/fedsub/fedsub/internal/remote/transport"
)

// dialTimeout bounds one dial, which may include uploading fedsub.
const dialTimeout = 5 * time.Minute

// dialAndHoldSlot returns a connection that holds the job's slot, and so has ended all others to it.
func (l *Link) dialAndHoldSlot(ctx context.Context) (*transport.Conn, error) {
	conn, err := l.dial(ctx)
	// A joined machine ends one connection before it makes the next, so it needs no holding.
	if err != nil || l.options.Joined != nil {
		return conn, err
	}
	if err := l.holdSlot(ctx, conn); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// holdSlot checks the job's record after it has taken the slot. So a ferry that replaces this one
// takes the slot later, which ends this connection before that ferry does anything else.
func (l *Link) holdSlot(ctx context.Context, conn *transport.Conn) error {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	if err := conn.Call(ctx, runner.MethodHold, l.slotDir(), nil); err != nil {
		return err
	}
	return l.ferry.ConfirmJob(ctx)
}

// dial connects to the job's machine.
func (l *Link) dial(ctx context.Context) (*transport.Conn, error) {
	if joined := l.options.Joined; joined != nil {
		return joined, joined.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	job := l.ferry.Job()
	target := transport.Target{Options: l.config.SSHOptions, Binary: l.binary, Args: []string{"far"}, Meter: &l.meter}
	if job.Kind().NamedHosts {
		return l.dialHost(ctx, job.Remote.Host, target)
	}
	return l.dialRental(ctx, job, target)
}

func (l *Link) dialHost(ctx context.Context, name string, target transport.Target) (*transport.Conn, error) {
	for _, host := range l.config.Hosts {
		if host.Name == name {
			target.Destination = host.SSH
			return transport.Dial(ctx, target)
		}
	}
	return nil, fmt.Errorf("%s is no longer under `hosts` in the configuration", name)
}

// dialRental tries a rental's addresses in order: its direct port, and then vast's proxy.
func (l *Link) dialRental(ctx context.Context, job *record.Job, target transport.Target) (*transport.Conn, error) {
	instance, err := strconv.ParseInt(job.ID, 10, 64)
	if err != nil {
		return nil, err
	}
	// ssh keeps the first value that it is given for an option, so the user's cannot undo the pinned host key.
	pinning := transport.RentalOptions(l.run.Home.Path("ssh", "key"), l.run.JobPath(job.N, "known_hosts"), instance)
	target.Options = slices.Concat(pinning, target.Options)
	lastErr := errors.New("vast lists no address for it")
	for _, endpoint := range job.Remote.Endpoints {
		target.Destination, target.Port = endpoint.Host, endpoint.Port
		conn, err := transport.Dial(ctx, target)
		if err == nil {
			return conn, nil
		}
		lastErr = err
	}
	return nil, lastErr
}

// binary picks the fedsub to put on a machine.
func (l *Link) binary(goos, goarch string) (string, error) {
	if path := l.config.Binaries[goos+"/"+goarch]; path != "" {
		return path, nil
	}
	if goos == runtime.GOOS && goarch == runtime.GOARCH {
		return l.run.Agent(), nil
	}
	return "", fmt.Errorf("it is a %[1]s/%[2]s machine and this fedsub is for %[3]s/%[4]s; unpack the %[1]s/%[2]s archive of this "+
		"version, and name its fedsub in the configuration as `binaries: {%[1]s/%[2]s: PATH}`", goos, goarch, runtime.GOOS, runtime.GOARCH)
}
