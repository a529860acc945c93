package salvage

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// confirmTime is how long a stop waits, beyond stop_grace, for the jobs to be gone.
const confirmTime = 90 * time.Second

// Stopper ends runs that ticks cannot.
type Stopper struct {
	Config spec.Config
	// Backends are those that this process can reach, and Absent says why it cannot reach others.
	Backends map[string]backend.Backend
	Absent   map[string]string
	// Market is where the backend that bills is, in the terms of Run.Market.
	Market string
	// Program is the path of this fedsub, which is put on a host that lacks it.
	Program string
	Log     logrus.FieldLogger
}

// stop is the stopping of one run.
type stop struct {
	Stopper
	*Remains
	signal syscall.Signal
	// patientUntil is when the run's agents have had their time to stop their commands and leave.
	patientUntil time.Time
}

// Stop ends everything that bears the run's name and this home's mark, confirms that it is gone,
// closes the run's accounts, and leaves the run aborted. It is safe to repeat, and after an error
// the run still NeedsStop. signal is what the commands get first.
func (s Stopper) Stop(ctx context.Context, remains *Remains, signal syscall.Signal) error {
	home := remains.Run.Home
	_ = home.Sync() // the first write reports what is wrong with the disk
	if remains.HasRecord {
		s.Config = remains.Run.Settings(s.Config)
	}
	grace := s.Config.StopGrace.D()
	ctx, cancel := context.WithTimeout(ctx, grace+confirmTime)
	defer cancel()
	this := &stop{Stopper: s, Remains: remains, signal: signal}

	// What to look for is settled first, while a lost state is still known to be lost.
	searches := this.searches()
	attempts, hostsErr := this.attemptsOnHosts()

	// The jobs are ended even if that cannot be recorded, as on a full disk.
	unrecorded := remains.recordAbort(signal)
	if unrecorded == nil {
		this.patientUntil = home.Clock.Now().Add(grace)
	} else {
		unrecorded = fmt.Errorf("record that the run is aborted: %w", unrecorded)
	}
	steps := []func() error{
		func() error { return this.stopOnHosts(ctx, attempts) },
		func() error { return EndProcesses(ctx, remains.Run, this.patientUntil, grace) },
		func() error { return this.awaitOtherAgents(ctx) },
	}
	for _, search := range searches {
		steps = append(steps, func() error { return this.endJobs(ctx, search) })
	}
	err := errors.Join(hostsErr, unrecorded, this.together(steps))
	if err == nil {
		err = remains.recordStopped()
	}
	if err != nil {
		return fmt.Errorf("not all of %s is confirmed gone: %w\n`fedsub cancel %[1]s` tries again", remains.Run.ID, err)
	}
	return nil
}

// together runs steps side by side, so that a backend that hangs keeps no rental billing.
func (s *stop) together(steps []func() error) error {
	failures := make([]error, len(steps))
	var waits []func()
	for i, step := range steps {
		waits = append(waits, s.Run.Home.Clock.Go(func() { failures[i] = step() }))
	}
	for _, wait := range waits {
		wait()
	}
	return errors.Join(failures...)
}

// awaitOtherAgents waits for the agents that nothing here can end: local ones on another host,
// and the ferries of joined machines. Each records its end, or stops its heartbeat.
func (s *stop) awaitOtherAgents(ctx context.Context) error {
	for id, w := range s.Workers {
		if w == nil || !w.Last().Live() || !s.outOfReach(w.Last()) {
			continue
		}
		for attempt := w.Last(); s.beats(attempt); {
			if s.Run.Home.Clock.Sleep(ctx, 200*time.Millisecond) != nil {
				return fmt.Errorf("%s still runs on %s", id, attempt.Host)
			}
			v, err := s.Run.Worker(id).Read()
			if err != nil {
				return err
			}
			attempt = v.Value.Last()
		}
	}
	return nil
}

func (s *stop) outOfReach(attempt *record.Attempt) bool {
	can := kind.Of(attempt.Backend)
	switch {
	case can.BoundToHost:
		return attempt.Host != s.Run.Home.Self.Host
	case can.NamedHosts:
		return s.listedHost(attempt.Host) == nil
	}
	return !can.SharesListing()
}

func (s *stop) beats(attempt *record.Attempt) bool {
	return attempt.Live() && s.Run.Home.Now().Sub(attempt.Beat) < s.Config.HeartbeatTimeout.D()
}
