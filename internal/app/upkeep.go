package app

import (
	"context"
	"errors"
	"path/filepath"
	"sync"
	"time"

	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/manage/upkeep"
	"github.com/fedsub/fedsub/internal/store"
)

const (
	// mendEvery is how often a process that keeps ticking looks for damaged hints.
	mendEvery = 30 * time.Second
	// checkCopyEvery is how often it reads a whole copy of fedsub, whose damage is rarer.
	checkCopyEvery = 10 * time.Minute
	// freshenEvery is how often it looks at the age of a run's files.
	freshenEvery = time.Hour
)

// chores remembers when this process last did each piece of upkeep.
type chores struct{ last sync.Map }

// due reports whether it is time for a chore, and if so counts it as done.
func (c *chores) due(name string, every time.Duration) bool {
	last, done := c.last.Load(name)
	if done && time.Since(last.(time.Time)) < every {
		return false
	}
	c.last.Store(name, time.Now())
	return true
}

// Tick is the controller's, after damaged hints have been mended.
func (a *App) Tick(ctx context.Context, scope control.Scope) error {
	a.mendHints()
	return a.Controller.Tick(ctx, scope)
}

// Exclusive is the controller's, after damaged hints have been mended. Its own lock is one of them.
func (a *App) Exclusive(ctx context.Context, scope control.Scope) error {
	a.mendHints()
	return a.Controller.Exclusive(ctx, scope)
}

func (a *App) mendHints() {
	if a.Home.Installation == "" || !a.chores.due("hints", mendEvery) {
		return
	}
	_ = a.Home.Sync() // the tick reports what is wrong with the disk
	siteErr := a.mendSite()
	mended, err := upkeep.MendHints(a.Home, a.Config.LockDir)
	for _, cell := range mended {
		a.Log.Infof("%s was damaged, and has been rebuilt", cell)
	}
	if err := errors.Join(siteErr, err); err != nil {
		a.Log.WithError(err).Debug("cannot check the caches")
	}
}

// keepUp sees to the files of a run that a tick is about to drive.
func (a *App) keepUp(r *store.Run) {
	a.mendCopy(r)
	if a.chores.due("freshen "+r.ID, freshenEvery) {
		a.freshen(r)
	}
}

func (a *App) freshen(r *store.Run) {
	if err := upkeep.KeepFresh(r); err != nil {
		a.Log.WithError(err).Debugf("cannot renew the times of the files of %s", r.ID)
	}
}

// keepFreshWhile renews a run's files until ctx ends. A lone batch worker never ticks, and may run for weeks.
func (a *App) keepFreshWhile(ctx context.Context, r *store.Run) {
	for a.Home.Clock.Sleep(ctx, freshenEvery) == nil {
		a.freshen(r)
	}
}

// mendCopy rebuilds a run's copy of fedsub if that is damaged and this program is the same build.
// Another build is never put in its place: a run's processes start each other with hidden
// commands that may differ between builds.
func (a *App) mendCopy(r *store.Run) {
	if a.Home.OtherArchitecture != "" {
		return // this program is not the one that the build's name stands for
	}
	// Reading the whole copy is rationed. That it is there at all is cheap to see each time.
	thorough := a.chores.due("copy "+r.Build, checkCopyEvery)
	if !thorough && (!a.chores.due("glance "+r.Build, time.Second) || copyIsThere(filepath.Dir(r.Agent()))) {
		return
	}
	own, err := BuildName()
	if err == nil && own == r.Build {
		err = a.installAs(own)
		if err != nil {
			a.Log.WithError(err).Warnf("cannot check or rebuild %s", r.Agent())
		}
		return
	}
	if !thorough {
		return
	}
	whole, err := programIsWhole(r.Agent(), r.Build)
	if err != nil || whole && copyIsThere(filepath.Dir(r.Agent())) {
		return
	}
	if v, err := r.State().Read(); err == nil && !v.Value.Phase.Ended() {
		a.Log.Warnf("run %s: its copy of fedsub in %s is damaged, so its new jobs cannot start, and this fedsub is another build; "+
			"run `fedsub tick` with the one that submitted it, or `fedsub cancel %[1]s` and then `fedsub recover %[1]s` or a new submit",
			r.ID, filepath.Dir(r.Agent()))
	}
}
