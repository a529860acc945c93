package app

import (
	"context"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// Drive ticks until done says so of every run's state. It fails only if ctx ends, or if a run
// cannot be read any more.
func (a *App) Drive(ctx context.Context, runs []*store.Run, done func(*record.State) bool) error {
	now := time.Now()
	d := &driver{app: a, done: done, changed: now, moved: now.Add(-stillAtStart), tickedHome: now}
	for _, r := range runs {
		d.runs = append(d.runs, &drivenRun{Run: r})
	}
	for {
		if err := d.look(); err != nil {
			return err
		}
		if len(d.runs) == 0 {
			d.tickLeftOver(ctx)
			return nil
		}
		interval := d.tickInterval()
		if time.Since(d.ticked) >= interval {
			d.tick(ctx)
			continue
		}
		pause := min(sys.Backoff(time.Since(d.changed), 50*time.Millisecond), interval, 500*time.Millisecond)
		if err := a.Home.Clock.Sleep(ctx, pause); err != nil {
			return err
		}
	}
}

// driver is what Drive remembers. It reads and ticks queued runs the less often the more of them there
// are, and all others at full pace.
type driver struct {
	app  *App
	done func(*record.State) bool
	// runs are those that are not done yet.
	runs []*drivenRun
	// cleaned has the ids of those that were clean when they were done.
	cleaned []string

	// Both are when a run last moved on. Until one has, changed is when driving began, and moved is earlier.
	changed, moved time.Time
	// These are the times of the last tick, and of the last that took in the rest of the home.
	ticked, tickedHome time.Time
	// These are the times at which the queued runs were last read, and last ticked.
	readQueued, tickedQueued time.Time
	lastWarning              string
}

type drivenRun struct {
	*store.Run
	state store.Version[record.State]
	// queued means that the run has only waited for its turn since before its last tick.
	queued bool
}

// queuedIDs is the set of the runs that are queued.
func (d *driver) queuedIDs() map[string]bool {
	ids := map[string]bool{}
	for _, r := range d.runs {
		if r.queued {
			ids[r.ID] = true
		}
	}
	return ids
}

func (d *driver) countQueued() (count int) {
	for _, r := range d.runs {
		if r.queued {
			count++
		}
	}
	return count
}

// look reads the runs' states, and forgets the runs that are done.
func (d *driver) look() error {
	queuedAreDue := time.Since(d.readQueued) >= readPace.pause(d.countQueued(), time.Since(d.moved))
	if queuedAreDue {
		d.readQueued = time.Now()
	}
	left := d.runs[:0]
	for _, r := range d.runs {
		if r.queued && !queuedAreDue {
			left = append(left, r)
			continue
		}
		err := d.read(r)
		if err != nil && isLasting(r.Run, err) {
			return err
		}
		if err != nil || !d.done(r.state.Value) {
			left = append(left, r)
		} else if r.state.Value.Clean {
			d.cleaned = append(d.cleaned, r.ID)
		}
	}
	d.runs = left
	return nil
}

func (d *driver) read(r *drivenRun) error {
	current, v, err := r.Follow(r.state)
	r.Run = current
	if err != nil || !v.Newer(r.state) {
		return err
	}
	if before := r.state.Value; before != nil && hasMovedOn(before, v.Value) {
		d.changed, d.moved = time.Now(), time.Now()
		r.queued = false
	}
	r.state = v
	return nil
}

// tickInterval is long, since agents do what is urgent, unless something is ending.
func (d *driver) tickInterval() time.Duration {
	config := d.app.Config
	interval := min(config.Beat(), config.Slurm.PollInterval.D(), config.Vast.PollInterval.D(), 2*time.Second)
	isEnding := func(r *drivenRun) bool { return r.state.Value != nil && ending(r.state.Value) }
	if still := time.Since(d.changed); still < 30*time.Second && slices.ContainsFunc(d.runs, isEnding) {
		return min(interval, 100*time.Millisecond+still/8)
	}
	return interval
}

// tick drives the runs that are due. A queued run is served even when it is left out, since a tick
// that frees something places the wants of all runs.
func (d *driver) tick(ctx context.Context) {
	queuedAreDue := time.Since(d.tickedQueued) >= tickPace.pause(d.countQueued(), time.Since(d.moved))
	var ids []string
	for _, r := range d.runs {
		if !r.queued || queuedAreDue {
			ids = append(ids, r.ID)
			r.queued = r.state.Value != nil && onlyWaits(r.state.Value)
		}
	}
	if len(ids) > 0 {
		d.warn(ctx, d.app.Tick(ctx, control.Scope{Runs: ids, Eager: true}))
	}
	if queuedAreDue {
		d.tickedQueued = time.Now()
		d.readQueued = time.Time{} // the tick may have ended some
	}
	d.tickHome(ctx)
	d.ticked = time.Now()
}

// tickHome now and then drives the home's other runs, which hold jobs and money that these may be waiting for.
func (d *driver) tickHome(ctx context.Context) {
	config := d.app.Config
	interval := max(min(config.Slurm.PollInterval.D(), config.Vast.PollInterval.D()), time.Second)
	if time.Since(d.tickedHome) <= interval {
		return
	}
	if err := d.app.Exclusive(ctx, control.Scope{Except: d.queuedIDs()}); err != nil {
		d.app.Log.Debug(err)
	}
	d.tickedHome = time.Now()
}

// tickLeftOver drives the clean runs that are still in the index, as when the tick that cleaned one was killed.
func (d *driver) tickLeftOver(ctx context.Context) {
	active, _ := d.app.Home.Active() // whatever this misses is left to a later tick
	ids := slices.DeleteFunc(d.cleaned, func(id string) bool { return len(active[id]) == 0 })
	if len(ids) > 0 {
		d.warn(ctx, d.app.Tick(ctx, control.Scope{Runs: ids}))
	}
}

// warn tells of a tick's failure, unless it is the same as the last.
func (d *driver) warn(ctx context.Context, err error) {
	isNews := err != nil && err.Error() != d.lastWarning
	if isNews && ctx.Err() == nil {
		d.lastWarning = err.Error()
		d.app.Log.Warn(err)
	}
}

// isLasting reports a failed read that waiting will not cure: the run is damaged, or has been removed.
func isLasting(r *store.Run, err error) bool {
	removed := sys.MaybeStale(err) && r.Missing()
	return removed || !sys.Transient(err)
}

// Clean is the condition for Drive that waits until nothing is left of a run.
func Clean(s *record.State) bool { return s.Clean }

func ending(s *record.State) bool {
	return s.Phase.Ended() || slices.ContainsFunc(s.Jobs, func(job *record.Job) bool { return job.Spent || job.Stop != "" })
}
