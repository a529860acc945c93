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

type lease struct {
	By    sys.Process `json:"by"`
	Until time.Time   `json:"until"`
}

// leaseFor keeps others from averaging the same round at once. That only saves work: the commit is
// exclusive anyway. If another process has the lease, release is nil and again is when to look next.
// release takes whether the round is still open, and so whether anyone needs the lease after us.
func (in *Inbox) leaseFor(ctx context.Context, term time.Duration) (release func(open bool), again time.Time, err error) {
	home := in.run.Home
	name := func(n int) string { return fmt.Sprint("closer.", n) }
	if in.lease > 0 {
		var held lease
		if err := in.read(name(in.lease), &held); err != nil && !errors.Is(err, store.ErrDamaged) {
			return nil, again, err
		}
		if home.Now().Before(held.Until) && !home.Gone(held.By) {
			return nil, held.Until, nil
		}
	}
	n := in.lease
	renew := func() error {
		n++
		data, _ := json.Marshal(lease{home.Self, home.Now().Add(term)})
		return store.Publish(home.System, in.path(name(n)), data)
	}
	if err := renew(); errors.Is(err, fs.ErrExist) {
		return nil, home.Now().Add(term), nil
	} else if err != nil {
		return nil, again, err
	}
	ctx, stop := context.WithCancel(ctx)
	wait := home.Clock.Go(func() {
		for home.Clock.Sleep(ctx, term/3) == nil && renew() == nil {
		}
	})
	return func(open bool) {
		stop()
		wait()
		if open {
			// Removing needs no room on the disk, whose lack may be why the round is still open.
			for ; n > in.lease; n-- {
				_ = home.FS.Remove(in.path(name(n)))
			}
		}
	}, again, nil
}
