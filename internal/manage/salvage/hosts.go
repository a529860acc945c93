package salvage

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/remote/sshlink"
	"github.com/fedsub/fedsub/internal/remote/transport"
	"github.com/fedsub/fedsub/internal/spec"
)

// attemptsOnHosts lists, by listed host, the attempts that may be running there. A command on a
// host outlives its ferry, so the run's state alone does not end it.
func (s *stop) attemptsOnHosts() (map[string][]sshlink.NamedAttempt, error) {
	last, err := s.lastAttempts()
	if err != nil {
		return nil, err
	}
	attempts := map[string][]sshlink.NamedAttempt{}
	add := func(id record.WorkerID, n int, host string, slot int) {
		if s.listedHost(host) != nil {
			attempts[host] = append(attempts[host], sshlink.NamedAttempt{Run: s.Run.ID, Worker: id, N: n, Host: host, Slot: slot})
		}
	}
	for id, w := range s.Workers {
		switch {
		case w == nil:
			for _, place := range s.possiblePlaces(id) {
				// The newest attempt may have no file here yet.
				add(id, last[id.String()], place.Host, place.Slot)
				add(id, last[id.String()]+1, place.Host, place.Slot)
			}
		case w.Last().Live() && w.Last().Kind().NamedHosts:
			attempt := w.Last()
			// The id of a job on a host is HOST/SLOT.
			slot, _ := strconv.Atoi(strings.TrimPrefix(attempt.JobID, attempt.Host+"/"))
			add(id, attempt.N, attempt.Host, slot)
		}
	}
	return attempts, nil
}

// possiblePlaces lists the slots in which a worker with a damaged cell may be running.
func (s *stop) possiblePlaces(id record.WorkerID) (places []record.Remote) {
	if s.State != nil && len(s.State.Jobs) > 0 {
		for _, job := range s.State.Jobs {
			if job.Kind().NamedHosts && job.Holds(id) {
				places = append(places, *job.Remote)
			}
		}
		return places
	}
	knownToHaveNoJob := s.State != nil && !s.stopping
	if knownToHaveNoJob || !MayHaveFerries(s.Run) {
		return nil
	}
	for _, host := range s.Config.Hosts {
		for slot := range host.Slots {
			places = append(places, record.Remote{Host: host.Name, Slot: slot})
		}
	}
	return places
}

func (s *stop) listedHost(name string) *spec.Host {
	i := slices.IndexFunc(s.Config.Hosts, func(host spec.Host) bool { return host.Name == name })
	if i < 0 {
		return nil
	}
	return &s.Config.Hosts[i]
}

// stopOnHosts ends the attempts' commands. A host that cannot be reached does not hold the run
// up, as it does not in an ordinary cancel: its command stops for want of a ferry.
func (s *stop) stopOnHosts(ctx context.Context, attempts map[string][]sshlink.NamedAttempt) error {
	var steps []func() error
	for name, there := range attempts {
		steps = append(steps, func() error { return s.stopOnHost(ctx, s.listedHost(name), there) })
	}
	return s.together(steps)
}

func (s *stop) stopOnHost(ctx context.Context, host *spec.Host, attempts []sshlink.NamedAttempt) error {
	target := transport.Target{Destination: host.SSH, Options: s.Config.SSHOptions, Binary: s.binary, Args: []string{"far"}}
	conn, err := transport.Dial(ctx, target)
	if err != nil && !errors.Is(ctx.Err(), context.Canceled) {
		s.Log.Warnf("%s cannot be reached, so a command of %s may go on there for up to %s: %v",
			host.Name, s.Run.ID, record.Patience*s.Config.HeartbeatTimeout.D(), err)
		return nil
	}
	if err != nil {
		return err
	}
	defer conn.Close()
	var steps []func() error
	for _, attempt := range attempts {
		steps = append(steps, func() error { return sshlink.StopByName(ctx, conn, s.Run.Home, attempt, s.signal) })
	}
	if err := s.together(steps); err != nil {
		return fmt.Errorf("stop its commands on %s: %w", host.Name, err)
	}
	return nil
}

// binary picks the fedsub to put on a host. The run's own copy may be damaged too.
func (s *stop) binary(goos, goarch string) (string, error) {
	if path := s.Config.Binaries[goos+"/"+goarch]; path != "" {
		return path, nil
	}
	if goos == runtime.GOOS && goarch == runtime.GOARCH {
		return s.Program, nil
	}
	return "", fmt.Errorf("`binaries` in the configuration names no fedsub for %s/%s", goos, goarch)
}
