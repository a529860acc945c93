package round

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// lockFile is the content of an inbox's closer.N files. The one with the highest N counts.
type lockFile struct {
	By    sys.Process `json:"by"`
	Until time.Time   `json:"until"`
}

func lockName(n int) string { return fmt.Sprint("closer.", n) }

// closingLock keeps others from averaging the same round at once. That only saves work, since the
// commit is exclusive anyway.
type closingLock struct {
	inbox *folder
	term  time.Duration
	// newest is the number of the last file that this process tried to publish.
	newest       int
	stopRenewing func()
}

// lock takes the inbox's lock, and renews it until it is released. If another process has it, the
// lock is nil and again is when to look next.
func (in *folder) lock(ctx context.Context, term time.Duration) (lock *closingLock, again time.Time, err error) {
	home := in.run.Home
	if in.lastLock > 0 {
		var held lockFile
		if err := in.read(lockName(in.lastLock), &held); err != nil && !errors.Is(err, store.ErrDamaged) {
			return nil, again, err
		}
		if home.Now().Before(held.Until) && !home.Gone(held.By) {
			return nil, held.Until, nil
		}
	}
	lock = &closingLock{inbox: in, term: term, newest: in.lastLock}
	if err := lock.renew(); errors.Is(err, fs.ErrExist) {
		return nil, home.Now().Add(term), nil
	} else if err != nil {
		return nil, again, err
	}
	renewing, stop := context.WithCancel(ctx)
	wait := home.Clock.Go(func() {
		for home.Clock.Sleep(renewing, term/3) == nil {
			if lock.renew() != nil {
				return
			}
		}
	})
	lock.stopRenewing = func() {
		stop()
		wait()
	}
	return lock, again, nil
}

func (l *closingLock) renew() error {
	home := l.inbox.run.Home
	l.newest++
	data, _ := json.Marshal(lockFile{By: home.Self, Until: home.Now().Add(l.term)})
	return store.Publish(home.System, l.inbox.path(lockName(l.newest)), data)
}

// release gives the lock up. Only a round that is still open has any further use for it.
func (l *closingLock) release(stillOpen bool) {
	l.stopRenewing()
	if !stillOpen {
		return
	}
	// Removing needs no room on the disk, whose lack may be why the round is still open.
	for n := l.newest; n > l.inbox.lastLock; n-- {
		_ = l.inbox.run.Home.FS.Remove(l.inbox.path(lockName(n))) // or it runs out
	}
}
