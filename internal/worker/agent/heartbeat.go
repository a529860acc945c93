package agent

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys"
)

var errTickedLately = errors.New("another agent has ticked lately")

// keepHeartbeat records heartbeats, enforces the time limit and ticks for the run, until ctx ends.
func (a *Agent) keepHeartbeat(ctx context.Context) {
	interval := a.Config.Beat()
	lastContact := a.now()
	nextBeat := lastContact.Add(interval)
	for {
		wake := earliest(nextBeat, a.enforceTimeLimit())
		asleep := a.now()
		if a.Run.Home.Clock.Sleep(ctx, wake.Sub(asleep)) != nil {
			return
		}
		a.noteLateWaking(a.since(record.Latest(wake, asleep)))
		_ = a.Run.Home.Sync() // if the filesystem fails this, it fails the heartbeat too
		// More than an interval is left only if the clock has been set back. The heartbeat is then due too.
		left := nextBeat.Sub(a.now())
		if left > 0 && left <= interval {
			continue
		}
		nextBeat = a.now().Add(interval)
		err := a.recordHeartbeat()
		// On a full disk the record can still be read, so the agent knows whether it is the owner.
		readRecord := err == nil || sys.Full(err) || errors.Is(err, errNotOwner)
		if readRecord {
			lastContact = a.now()
		} else {
			a.haltIfCutOff(lastContact, err)
		}
		if err != nil {
			nextBeat = a.now().Add(interval / 4)
		} else if a.ticksForRun() && !a.tickedLately(a.cachedState()) {
			a.startTick(false)
		}
	}
}

// earliest returns the earlier of two times, of which the second is zero if there is none.
func earliest(t, optional time.Time) time.Time {
	if !optional.IsZero() && optional.Before(t) {
		return optional
	}
	return t
}

func (a *Agent) recordHeartbeat() error {
	// This is the time before the write, since the process may be frozen at any point after it.
	start := a.now()
	effort := a.currentAttempt().Effort
	err := a.changeAttempt(func(attempt *record.Attempt) {
		attempt.Effort = effort
		if a.Machine.Reachable() {
			markAlive(attempt, a.now())
		}
	})
	if err == nil || sys.Full(err) {
		a.mu.Lock()
		a.ownedAt = start
		a.mu.Unlock()
	}
	return err
}

// confirmOwner returns at once if heartbeats have been regular. After a gap in them a tick may have
// given the rank to another, so it records one first, which halts the agent if that is so.
func (a *Agent) confirmOwner(ctx context.Context) {
	for ctx.Err() == nil && !a.ownedLately() {
		err := a.recordHeartbeat()
		if err != nil && !a.ownedLately() {
			_ = a.Run.Home.Clock.Sleep(ctx, a.Config.Beat()/4)
		}
	}
}

func (a *Agent) ownedLately() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.since(a.ownedAt) <= 2*a.Config.Beat()
}

func markAlive(attempt *record.Attempt, now time.Time) {
	attempt.Beat, attempt.Doubted = now, time.Time{}
}

// haltIfCutOff kills the command one beat before a tick may give its rank to another.
func (a *Agent) haltIfCutOff(lastContact time.Time, err error) {
	if a.since(lastContact) > a.Config.HeartbeatTimeout.D()*5/6 {
		a.halt(ending{cause: record.Lost, reason: "it could not reach the shared filesystem: " + err.Error(), signal: syscall.SIGKILL})
	}
}

// ticksForRun reports that this agent takes its turn at the run's regular ticks. A ferry ticks by
// itself, and a lone batch worker that needs no later job leaves a tick nothing to do.
func (a *Agent) ticksForRun() bool {
	onlyWorker := len(a.Run.Spec.Groups) == 1 && a.group().Count == 1
	nothingToDo := onlyWorker && a.Run.Batch(a.ID.Group) && !a.group().Checkpoint
	return !nothingToDo && !a.Machine.Remote() && !a.halted()
}

// tickedLately reports that some agent has ticked within about a beat.
func (a *Agent) tickedLately(s *record.State) bool {
	return a.since(s.Watched) < a.Config.Beat()*3/4
}

// startTick ticks beside the agent's work. Unless that is urgent, it yields to an agent that has
// ticked lately, so that a run gets one tick a beat however many workers it has.
func (a *Agent) startTick(urgent bool) {
	a.ticking.startUnlessBusy(a.Run.Home.Clock, func() {
		_, err := a.Run.Change(func(s *record.State) error {
			if !urgent && a.tickedLately(s) {
				return errTickedLately
			}
			s.Watched = a.now()
			return nil
		})
		if err == nil {
			_ = a.Tick(a.untilHalted, false)
		}
	})
}
