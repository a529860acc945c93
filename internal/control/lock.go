package control

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/fedsub/fedsub/allocate"
	"github.com/fedsub/fedsub/internal/store"
)

const (
	// lockPatience is how long a tick waits for the global lock before it leaves the work to the next.
	lockPatience = time.Minute
	// claimLife is how long other users count a job that was planned on free nodes. By then it has
	// started, and the nodes show it.
	claimLife = time.Minute
)

// claims is what the global lock guards: by installation, the jobs planned on free nodes.
type claims map[string]postedClaims

type postedClaims struct {
	At     time.Time        `json:"at"`
	Claims []allocate.Claim `json:"claims"`
}

// current returns the claims that still count.
func (c claims) current(now time.Time) claims {
	current := claims{}
	for installation, posted := range c {
		if now.Sub(posted.At).Abs() <= claimLife {
			current[installation] = posted
		}
	}
	return current
}

func (c claims) ofOthers(own string) (others []allocate.Claim) {
	for _, installation := range slices.Sorted(maps.Keys(c)) {
		if installation != own {
			others = append(others, c[installation].Claims...)
		}
	}
	return others
}

func (c *Controller) globalLock() *store.Lock[claims] {
	lock := store.NewLock[claims](c.Home.System, c.Home.Path("cache"), "lock", false)
	lock.Now = c.Home.Now
	if c.Config.LockDir != "" {
		lock = store.NewLock[claims](c.Home.System, c.Config.LockDir, "lock", true)
	}
	lock.User = c.User
	lock.Waiting = func(holder string) { c.Log.Infof("waiting for the lock, held by %s", holder) }
	return lock
}

// makeLockDir readies a team's lock. Whoever may enter the folder above may share it.
func (c *Controller) makeLockDir() error {
	if c.Config.LockDir == "" {
		return nil
	}
	err := c.Home.FS.Mkdir(c.Config.LockDir, 0o777)
	if err == nil || errors.Is(err, fs.ErrExist) {
		err = c.globalLock().Init()
	}
	if err != nil {
		return fmt.Errorf("lock_dir must be a folder that your whole team can write: %w", err)
	}
	return nil
}
