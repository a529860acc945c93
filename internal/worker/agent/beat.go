package agent

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys"
)

// beat keeps the heartbeat, the time limit and the watch over the run, until ctx ends.
func (a *Agent) beat(ctx context.Context) {
	home, interval := a.Run.Home, a.Config.Beat()
	confirmed := home.Now()
	for next := confirmed.Add(interval); ; {
		wake := next
		if alarm := a.mindLimit(); !alarm.IsZero() && alarm.Before(wake) {
			wake = alarm
		}
		if home.Clock.Sleep(ctx, wake.Sub(home.Now())) != nil {
			return
		}
		_ = home.Sync() // a failure shows in the beat itself
		if home.Now().Before(next) && next.Sub(home.Now()) <= interval {
			continue
		}
		next = home.Now().Add(interval)
		err := a.amend(func(attempt *record.Attempt) {
			if a.Machine.Reachable() {
				attempt.Beat, attempt.Doubted = home.Now(), time.Time{}
			}
		})
		// On a full disk the record can still be read, so the agent knows that it is the owner.
		if err == nil || sys.Full(err) || errors.Is(err, errFenced) {
			confirmed = home.Now()
		} else if home.Now().Sub(confirmed) > a.Config.HeartbeatTimeout.D()*5/6 {
			a.halt(ending{cause: record.Lost, reason: "it could not reach the shared filesystem: " + err.Error(), signal: syscall.SIGKILL})
		}
		if err != nil {
			next = home.Now().Add(interval / 4)
		}
		// A lone batch worker has nobody to watch over, and a ferry ticks by itself.
		alone := len(a.Run.Spec.Groups) == 1 && a.Run.Spec.Groups[0].Count == 1 && a.Run.Batch(a.ID.Group) && !a.Run.Spec.Groups[0].Checkpoint
		if err == nil && !alone && !a.Machine.Remote() && a.stopped.Err() == nil {
			a.watch(a.known(), false)
		}
	}
}

// watch ticks beside the agent's work: now, or if no other agent has for a beat. So a run is
// watched once a beat, however many workers it has.
func (a *Agent) watch(s *record.State, now bool) {
	home := a.Run.Home
	if !now && home.Now().Sub(s.Watched) < a.Config.Beat()*3/4 {
		return
	}
	a.ticking.start(home.Clock, func() {
		_, err := a.Run.Change(func(s *record.State) error {
			if !now && home.Now().Sub(s.Watched) < a.Config.Beat()*3/4 {
				return errNotNeeded
			}
			s.Watched = home.Now()
			return nil
		})
		if err == nil {
			_ = a.Tick(a.stopped, false)
		}
	})
}
