package ferry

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
	"github.com/fedsub/fedsub/internal/spec"
)

// dialTimeout bounds one dial, which may include uploading fedsub.
const dialTimeout = 5 * time.Minute

// dial returns a connection that holds the job's slot. The record is checked after the slot is taken,
// so whoever replaces this ferry takes it later, and ends this connection before it does anything else.
func (f *Ferry) dial(ctx context.Context) (*transport.Conn, error) {
	conn, err := f.reach(ctx)
	if err != nil || f.Conn != nil { // a joined machine ends one connection before it makes the next
		return conn, err
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	err = conn.Call(ctx, runner.MethodHold, f.slot(), nil)
	if err == nil && errors.Is(f.record(func(remote *record.Remote) { remote.Beat = f.run.Home.Now() }), errReplaced) {
		err = errReplaced
	}
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// reach connects to the job's machine: a rental by its direct port, and failing that by vast's proxy.
func (f *Ferry) reach(ctx context.Context) (*transport.Conn, error) {
	if f.Conn != nil {
		return f.Conn, f.Conn.Err()
	}
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	job, home := f.job.Load(), f.run.Home
	target := transport.Target{Options: f.config.SSHOptions, Binary: f.binary, Args: []string{"far"}, Meter: &f.moved}
	if job.Backend == spec.SSH {
		i := slices.IndexFunc(f.config.Hosts, func(h spec.Host) bool { return h.Name == job.Remote.Host })
		if i < 0 {
			return nil, fmt.Errorf("%s is no longer under `hosts` in the configuration", job.Remote.Host)
		}
		target.Destination = f.config.Hosts[i].SSH
		return transport.Dial(ctx, target)
	}
	instance, err := strconv.ParseInt(job.ID, 10, 64)
	if err != nil {
		return nil, err
	}
	// ssh keeps the first value that it is given for an option, so the user's cannot undo the pinning.
	target.Options = slices.Concat(transport.RentalOptions(home.Path("ssh", "key"), f.run.JobPath(job.N, "known_hosts"), instance), target.Options)
	err = errors.New("vast lists no address for it")
	for _, endpoint := range job.Remote.Endpoints {
		target.Destination, target.Port = endpoint.Host, endpoint.Port
		var conn *transport.Conn
		conn, err = transport.Dial(ctx, target)
		if err == nil {
			return conn, nil
		}
	}
	return nil, err
}

// binary picks the fedsub to put on a machine.
func (f *Ferry) binary(goos, goarch string) (string, error) {
	if path := f.config.Binaries[goos+"/"+goarch]; path != "" {
		return path, nil
	}
	if goos == runtime.GOOS && goarch == runtime.GOARCH {
		return f.run.Agent(), nil
	}
	return "", fmt.Errorf("it is a %[1]s/%[2]s machine and this fedsub is for %[3]s/%[4]s; unpack the %[1]s/%[2]s archive of this "+
		"version, and name its fedsub in the configuration as `binaries: {%[1]s/%[2]s: PATH}`", goos, goarch, runtime.GOOS, runtime.GOARCH)
}
