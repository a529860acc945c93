package store

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys"
)

// Now is the time on the filesystem's clock, as of the last Sync. Every time in the state is on
// that one clock, so ages never depend on two hosts agreeing.
func (h *Home) Now() time.Time {
	return h.Clock.Now().Add(time.Duration(h.offset.Load())).Round(0).UTC()
}

const (
	// syncEvery is how long a measure of the filesystem's clock is used.
	syncEvery = 30 * time.Second
	syncTries = 4
)

// Sync measures this host's clock against the filesystem's, unless it just did. After a failure
// the last measure stands. If there is none, the home writes no file until a Sync succeeds, since
// one wrong time on record could have a live job taken for gone.
func (h *Home) Sync() error {
	age := time.Duration(h.Clock.Now().UnixNano() - h.synced.Load())
	if age >= 0 && age < syncEvery {
		return nil
	}
	var err error
	for try := 1; try <= syncTries; try++ {
		var stamp time.Time
		before := h.Clock.Now()
		stamp, err = h.FS.Touch(h.probe())
		if err != nil {
			h.mendProbe(err)
			continue
		}
		// A measure is only as exact as it was quick, and a server can hang for minutes.
		after := h.Clock.Now()
		slow := after.Sub(before) > record.ClockSlack/4
		canDoBetter := try < syncTries || h.synced.Load() != 0
		if slow && canDoBetter {
			continue
		}
		h.offset.Store(int64(offsetOf(stamp, before, after)))
		h.synced.Store(before.UnixNano())
		h.adrift.Store(nil)
		return nil
	}
	if err != nil && h.synced.Load() == 0 {
		h.adrift.Store(new(fmt.Errorf("read the filesystem's clock: %w", err)))
	}
	return err
}

// probe is the file that this host writes in order to learn the filesystem's time.
func (h *Home) probe() string { return h.Path("clock", h.Self.Host) }

// mendProbe clears away whatever made a write to the probe fail, if that is damage. The next try
// tells whether it has helped.
func (h *Home) mendProbe(failure error) {
	switch {
	case h.Installation == "":
	case errors.Is(failure, fs.ErrNotExist):
		_ = h.FS.Mkdir(h.Path("clock"), 0o700)
	case errors.Is(failure, syscall.ENOTDIR):
		_ = h.FS.Remove(h.Path("clock"))
	case errors.Is(failure, syscall.EISDIR), errors.Is(failure, fs.ErrPermission):
		_ = h.FS.Remove(h.probe())
	}
}

// offsetOf is how far the filesystem's clock is ahead of this host's. The write happened between
// before and after, and its stamp may have been rounded down. If this host's clock explains the
// stamp, that clock is the more exact.
func offsetOf(stamp, before, after time.Time) time.Duration {
	switch {
	case stamp.After(after):
		return stamp.Sub(after)
	case stamp.Before(before.Add(-record.ClockSlack / 2)):
		return stamp.Sub(before)
	}
	return 0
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
