package store

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys"
)

// Now is the time on the filesystem's clock, as of the last Sync. Every time in the state is on
// that one clock, so ages never depend on two hosts agreeing.
func (h *Home) Now() time.Time {
	return h.Clock.Now().Add(time.Duration(h.offset.Load())).Round(0).UTC()
}

// Sync measures this host's clock against the filesystem's, unless it just did. After a failure
// the last measure stands. If there is none, the home writes no file until a Sync succeeds, since
// one wrong time on record could have a live job taken for gone.
func (h *Home) Sync() (err error) {
	if age := h.Clock.Now().UnixNano() - h.synced.Load(); age >= 0 && age < int64(30*time.Second) {
		return nil
	}
	const tries = 4
	for try := 1; try <= tries; try++ {
		var stamp time.Time
		before := h.Clock.Now()
		stamp, err = h.FS.Touch(h.Path("clock", h.Self.Host))
		if errors.Is(err, fs.ErrNotExist) && h.Installation != "" {
			_ = h.FS.Mkdir(h.Path("clock"), 0o700) // the next try tells
		}
		// A measure is only as exact as it was quick, and a server can hang for minutes.
		after := h.Clock.Now()
		if err != nil || after.Sub(before) > record.ClockSlack/4 && (try < tries || h.synced.Load() != 0) {
			continue
		}
		// The write happened between before and after, and its stamp may have been rounded down.
		// If this host's clock explains it, that clock is the more exact.
		var offset time.Duration
		if stamp.After(after) {
			offset = stamp.Sub(after)
		} else if stamp.Before(before.Add(-record.ClockSlack / 2)) {
			offset = stamp.Sub(before)
		}
		h.offset.Store(int64(offset))
		h.synced.Store(before.UnixNano())
		h.adrift.Store(nil)
		return nil
	}
	if err != nil && h.synced.Load() == 0 {
		h.adrift.Store(new(fmt.Errorf("read the filesystem's clock: %w", err)))
	}
	return err
}

// anchored is a home's filesystem. Every record is first created under a new name, so refusing
// that is enough to keep out the times of a clock that is adrift.
type anchored struct {
	sys.FS
	home *Home
}

func (a anchored) Create(path string, data []byte, perm fs.FileMode) error {
	if err := a.checkClock(); err != nil {
		return err
	}
	return a.FS.Create(path, data, perm)
}

func (a anchored) checkClock() error {
	if err := a.home.adrift.Load(); err != nil && a.home.synced.Load() == 0 {
		return *err
	}
	return nil
}
