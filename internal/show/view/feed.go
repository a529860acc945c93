package view

import (
	"cmp"
	"context"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// Listener takes a feed's events. Flush follows each batch of them.
type Listener interface {
	Tell(Event) error
	Flush() error
}

// Feed gives out all that has happened in a run, oldest first, and each event once.
type Feed struct {
	listener Listener
	run      *store.Run
	state    store.Version[record.State]
	journal  *WholeJournal
	// lastTold is the number of the last entry that was given out, and told counts the events that
	// were given out of each worker's attempts.
	lastTold int
	told     map[record.WorkerID]int
	versions map[record.WorkerID]store.Version[record.Worker]
	// over means that the run has ended and all is told. listenerErr is the listener's first error.
	over        bool
	listenerErr error
}

// NewFeed returns a feed that has given out nothing yet.
func NewFeed(r *store.Run, listener Listener) *Feed {
	return &Feed{
		listener: listener, run: r, journal: OpenJournal(r),
		told: map[record.WorkerID]int{}, versions: map[record.WorkerID]store.Version[record.Worker]{},
	}
}

// Next tells the events since the last call, and returns how many there were. After a failed read,
// a later call goes on where this one stopped.
func (f *Feed) Next() (count int, err error) {
	err = f.read(func(e Event) error {
		count++
		f.listenerErr = f.listener.Tell(e)
		return f.listenerErr
	})
	if f.listenerErr == nil {
		f.listenerErr = f.listener.Flush()
	}
	return count, cmp.Or(f.listenerErr, err)
}

func (f *Feed) read(tell func(Event) error) error {
	r, state, err := f.run.Follow(f.state)
	if err != nil {
		return err
	}
	if r != f.run { // a revision may have other workers
		clear(f.versions)
	}
	if state.Value != f.state.Value {
		if err := f.journal.Update(state.Value); err != nil {
			return err
		}
	}
	f.run, f.state = r, state
	attempts, anyLive, err := f.newAttemptEvents()
	if err != nil {
		return err
	}
	tellAttemptsUntil := func(isDue func(Event) bool) error {
		for len(attempts) > 0 && isDue(attempts[0]) {
			if err := tell(attempts[0]); err != nil {
				return err
			}
			f.told[*attempts[0].Worker]++
			attempts = attempts[1:]
		}
		return nil
	}
	err = f.journal.Each(f.lastTold, func(entry *record.Entry) error {
		if err := tellAttemptsUntil(func(e Event) bool { return !e.Time.After(entry.Time) }); err != nil {
			return err
		}
		f.lastTold = entry.N
		return tell(entryEvent(entry))
	})
	if err != nil {
		return err
	}
	f.over = state.Value.Phase.Ended() && (!anyLive || pastStopping(r, state.Value))
	return tellAttemptsUntil(func(Event) bool { return true })
}

// newAttemptEvents returns the starts and ends that have not been told, in order of time.
func (f *Feed) newAttemptEvents() (events []Event, anyLive bool, err error) {
	ids, err := f.run.WorkersWithCells()
	if err != nil {
		return nil, false, err
	}
	for _, id := range ids {
		version, err := f.run.Worker(id).Refresh(f.versions[id])
		if err != nil {
			return nil, false, err
		}
		f.versions[id] = version
		anyLive = anyLive || version.Value.Last().Live()
		events = append(events, attemptEvents(id, version.Value, f.told[id])...)
	}
	sortByTime(events)
	return events, anyLive, nil
}

// pastStopping reports that an ended run's workers have had their time to stop. An attempt whose
// agent has died stays live until a tick finds out, and there may be none.
func pastStopping(r *store.Run, s *record.State) bool {
	return s.Phase.Ended() && r.Home.Now().Sub(s.Ended) > r.Config.StopGrace.D()+30*time.Second
}

// Follow tells the feeds' events as they come, until all their runs have ended.
func Follow(ctx context.Context, feeds ...*Feed) error {
	home := feeds[0].run.Home
	lastNews := home.Now()
	for {
		cells := 0
		for _, f := range feeds {
			if f.over {
				continue
			}
			count, err := f.Next()
			// A run that was removed meanwhile does not come back, whereas a filesystem's fault may pass.
			mayPass := f.listenerErr == nil && sys.Transient(err) && !sys.MaybeStale(err)
			if err != nil && !mayPass {
				return err
			}
			if count > 0 {
				lastNews = home.Now()
			}
			if !f.over {
				cells += 1 + len(f.versions)
			}
		}
		if cells == 0 {
			return nil
		}
		forNews := min(sys.Backoff(home.Now().Sub(lastNews), 200*time.Millisecond), time.Second)
		if err := home.Clock.Sleep(ctx, max(forNews, time.Duration(cells)*lookCost)); err != nil {
			return err
		}
	}
}
