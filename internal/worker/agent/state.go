package agent

import (
	"errors"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// readState returns the run's state, which lacks its outbox and must not be changed. It halts the
// agent if the state has no more use for it. If the read fails, the result is the last state that
// was read, which is nil before the first.
func (a *Agent) readState() *record.State {
	a.mu.Lock()
	cached := a.state
	a.mu.Unlock()
	read, err := a.Run.PollState(cached)
	if errors.Is(err, store.ErrRevised) {
		a.halt(ending{}) // its life is over, and its attempt with that
	}
	if err != nil {
		a.Log.WithError(err).Debug("cannot read the run's state")
		return cached.Value
	}
	a.mu.Lock()
	if read.Newer(a.state) {
		a.state = read
	}
	s := a.state.Value
	a.mu.Unlock()
	if end := a.whyUnwanted(s); end != nil {
		a.halt(*end)
	}
	return s
}

// cachedState returns the state as readState last saw it.
func (a *Agent) cachedState() *record.State {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.state.Value
}

func (a *Agent) whyUnwanted(s *record.State) *ending {
	return whyUnwanted(s, a.ID.Group, a.Job, a.JobID)
}

// awaitState polls the state until done says so, or until a deadline that is not zero. It returns
// false if the agent is halted. Polls slow down with the time since lastActive.
func (a *Agent) awaitState(lastActive, deadline time.Time, done func(*record.State) bool) bool {
	// A large group polls more slowly, so that together they leave the closer its share of the filesystem.
	shortestPause := max(500*time.Microsecond, time.Duration(min(a.group().Count, 4000))*125*time.Microsecond)
	for {
		s := a.readState()
		if a.halted() {
			return false
		}
		if s != nil && done(s) {
			return true
		}
		now := a.now()
		pause := sys.Backoff(now.Sub(lastActive), shortestPause)
		if a.longestPause != nil {
			pause = min(pause, max(a.longestPause(now.Sub(lastActive)), shortestPause))
		}
		if !deadline.IsZero() {
			if !now.Before(deadline) {
				return true
			}
			pause = min(pause, deadline.Sub(now))
		}
		a.sleep(pause)
	}
}

// changeState commits a change to the run's state. change may be called several times.
func (a *Agent) changeState(change func(*record.State)) error {
	_, err := a.Run.Change(func(s *record.State) error {
		change(s)
		return nil
	})
	return err
}
