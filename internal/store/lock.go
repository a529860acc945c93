package store

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/fedsub/fedsub/internal/sys"
)

// ErrBusy means that another process holds a lock.
var ErrBusy = errors.New("held")

const (
	flockExtension = ".flock"
	sharedPerm     = 0o666

	lockBeat = 2 * time.Second
	// lockPatience is how long a holder may go without a beat before it is taken for dead.
	lockPatience = 15 * time.Second
)

// Lock guards a value, across hosts and users. It is an flock, which frees itself when its holder
// dies but on many cluster filesystems excludes only this host, backed by an owner record in a
// cell, which the server decides. Nothing's correctness depends on it.
type Lock[T any] struct {
	sys  sys.System
	cell Cell[lockRecord[T]]
	path string
	// Now, if set, is a clock that all holders share. Then a holder's silence can be told at a
	// glance. Users with homes on different filesystems have no such clock.
	Now func() time.Time
	// User names this process's owner to those who wait.
	User string
	// Waiting is told once who holds the lock, if the wait is long enough to notice.
	Waiting func(holder string)
}

type lockRecord[T any] struct {
	Holder *holder `json:"holder,omitempty"`
	Value  T       `json:"value"`
}

type holder struct {
	sys.Process
	User  string    `json:"user"`
	Token string    `json:"token"`
	Since time.Time `json:"since"`
	Beat  time.Time `json:"beat"`
}

// NewLock names a lock in dir. If it is shared, every user who can enter dir may take it.
func NewLock[T any](s sys.System, dir, name string, shared bool) *Lock[T] {
	cell := NewCell[lockRecord[T]](s, filepath.Join(dir, name))
	if shared {
		cell.perm = sharedPerm
	}
	return &Lock[T]{sys: s, cell: cell, path: filepath.Join(dir, name+flockExtension)}
}

func (l *Lock[T]) now() time.Time {
	if l.Now != nil {
		return l.Now()
	}
	return l.sys.Clock.Now()
}

// Init makes the lock's files, unless they exist. Hold does so too.
func (l *Lock[T]) Init() error { return l.cell.Init() }

// Peek returns the guarded value without taking the lock.
func (l *Lock[T]) Peek() (value T) {
	if v, err := l.cell.Read(); err == nil {
		value = v.Value.Value
	}
	return value
}

// Hold runs f with the lock, and saves what f leaves in the value. If patience runs out first,
// the error matches ErrBusy and names the holder.
func (l *Lock[T]) Hold(ctx context.Context, patience time.Duration, f func(*T)) error {
	if err := l.cell.Init(); err != nil {
		return err
	}
	me := &holder{Process: l.sys.Self, User: l.User, Token: l.sys.Nonce()}
	value, unlock, err := l.acquire(ctx, patience, me)
	if err != nil {
		return err
	}
	defer unlock()
	whileMine := func(change func(*lockRecord[T])) error {
		_, err := l.cell.Update(func(r *lockRecord[T]) error {
			if r.Holder != nil && r.Holder.Token == me.Token {
				change(r)
			}
			return nil
		})
		return err
	}
	beating, stop := context.WithCancel(context.WithoutCancel(ctx))
	wait := l.sys.Clock.Go(func() {
		for l.sys.Clock.Sleep(beating, lockBeat) == nil {
			_ = whileMine(func(r *lockRecord[T]) { r.Holder.Beat = l.now() })
		}
	})
	f(&value)
	stop()
	wait()
	// A lock that is not given back holds everyone up for lockPatience.
	const releaseTries = 5
	for try := range releaseTries {
		err := whileMine(func(r *lockRecord[T]) { r.Holder, r.Value = nil, value })
		if err == nil {
			break
		}
		_ = l.sys.Clock.Sleep(context.WithoutCancel(ctx), 10*time.Millisecond<<try)
	}
	return nil
}

// wait is what a process has seen of a lock while it waits for it. A holder on another host is
// judged by this process's own clock: it is dead if its record has stood still for long enough.
type wait struct {
	start    time.Time
	patience time.Duration
	// holder is the record as last seen, and unchangedSince when it first looked so.
	holder         holder
	unchangedSince time.Time
}

func (l *Lock[T]) acquire(ctx context.Context, patience time.Duration, me *holder) (value T, unlock func(), err error) {
	start := l.sys.Clock.Now()
	w := &wait{start: start, patience: patience, unchangedSince: start}
	told := false
	for {
		now := l.sys.Clock.Now()
		unlock, flocked := l.sys.FS.Flock(l.path, l.cell.perm)
		v, err := l.readOrReset()
		if err != nil && !sys.MaybeStale(err) {
			unlock()
			return value, nil, err
		}
		var other *holder
		if err == nil {
			other = v.Value.Holder
		}
		if err == nil && l.mayTake(w, other, flocked, now) {
			me.Since, me.Beat = now, l.now()
			v.Value.Holder = me
			_, err := l.cell.Write(v)
			if err == nil {
				return v.Value.Value, unlock, nil
			}
			if !errors.Is(err, ErrConflict) {
				unlock()
				return value, nil, err
			}
		}
		unlock()
		waited := now.Sub(start)
		if waited >= patience {
			return value, nil, fmt.Errorf("the lock in %s is %w by %s", filepath.Dir(l.path), ErrBusy, describeHolder(other))
		}
		if waited > time.Second && !told && l.Waiting != nil {
			l.Waiting(describeHolder(other))
			told = true
		}
		if err := l.sys.Clock.Sleep(ctx, min(sys.Backoff(waited, 2*time.Millisecond), 100*time.Millisecond)); err != nil {
			return value, nil, err
		}
	}
}

func (l *Lock[T]) readOrReset() (Version[lockRecord[T]], error) {
	v, err := l.cell.Read()
	if !errors.Is(err, ErrDamaged) {
		return v, err
	}
	if err := l.cell.Reset(); err != nil {
		return v, err
	}
	return l.cell.Read()
}

// mayTake notes the holder that is on record, which may be nil, and decides whether to take its place.
func (l *Lock[T]) mayTake(w *wait, other *holder, flocked bool, now time.Time) bool {
	if other != nil && (other.Token != w.holder.Token || !other.Beat.Equal(w.holder.Beat)) {
		w.holder, w.unchangedSince = *other, now
	}
	// A process that is frozen keeps its flock, so silence overrules that too.
	if now.Sub(w.unchangedSince) > lockPatience {
		return true
	}
	if other == nil {
		// So does the lack of a record, for one who cannot wait to see whether that lasts.
		return flocked || now.Sub(w.start) >= w.patience
	}
	silentBySharedClock := l.Now != nil && l.Now().Sub(other.Beat) > lockPatience
	return silentBySharedClock || flocked && l.sys.Gone(other.Process)
}

func describeHolder(h *holder) string {
	if h == nil {
		return "another fedsub"
	}
	return fmt.Sprintf("%s on %s (pid %d) since %s", h.User, h.Host, h.PID, h.Since.Local().Format(time.TimeOnly))
}
