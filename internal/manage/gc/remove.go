package gc

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/manage/salvage"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

const (
	// ferryPatience is how long a ferry has to see that its job is over, before it is told so.
	ferryPatience = 3 * time.Second
	removeTimeout = 30 * time.Second
)

// Remove deletes a run that has ended and been cleaned up. A ferry outlives its job by a tick, and
// would be left waiting on the missing files, or write among them, so it is seen off first.
// ended is the state as the caller saw it. If the run has been resumed since, the error is ErrResumed.
func Remove(ctx context.Context, r *store.Run, ended *record.State) error {
	ctx, cancel := context.WithTimeout(ctx, removeTimeout)
	defer cancel()
	home := r.Home
	if err := seeOffFerries(ctx, r, ended); err != nil {
		return err
	}
	for {
		// A process on another host can still put a file in a folder that is being emptied.
		err := r.Remove()
		if err == nil {
			return home.RetireAll(r.ID)
		}
		if !errors.Is(err, syscall.ENOTEMPTY) || home.Clock.Sleep(ctx, 20*time.Millisecond) != nil {
			return err
		}
	}
}

// seeOffFerries returns once an ended run has no ferry on this host, or ErrResumed.
func seeOffFerries(ctx context.Context, r *store.Run, ended *record.State) error {
	if err := checkNotResumed(r, ended); err != nil || !salvage.MayHaveFerries(r) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, removeTimeout)
	defer cancel()
	if err := salvage.EndProcesses(ctx, r, r.Home.Clock.Now().Add(ferryPatience), 0); err != nil {
		return err
	}
	return checkNotResumed(r, ended)
}
