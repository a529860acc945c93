package sim

import (
	"context"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/app"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// Who sees to the runs once they are submitted.
const (
	byWaiter = "a waiter"
	byCron   = "cron"
	byNobody = "nobody"
)

// eagerKey marks the context of a tick that may make extra queries.
type eagerKey struct{}

// user submits the runs, may cancel and resume them, and has them attended.
type user struct {
	*world
	attendant string
	waiter    *process
	// errands counts what the user has yet to do.
	errands int
}

func (w *world) live() {
	u := &user{world: w, attendant: pick(&w.scheduler, byWaiter, byCron, byNobody)}
	if w.weather.calm && w.chance(0.6) {
		u.attendant = byNobody // the case in which most is promised
	}
	w.logf("attended by %s, in %+v", u.attendant, w.weather)
	for _, name := range []string{"one", "two"}[:pick(&w.scheduler, 1, 1, 1, 1, 2)] {
		r := w.drawRun(name)
		w.runs = append(w.runs, r)
		u.errand(w.between(0, 20*time.Second), "submit", func(p *process) bool { return u.submit(p, r) })
		switch when := w.between(20*time.Second, pick(&w.scheduler, storm/8, storm/2)); w.rng.IntN(7) {
		case 0:
			u.errand(when, "cancel", func(p *process) bool { return u.cancel(p, r) })
		case 1:
			w.after(when, func() { u.scancel(r) })
		case 2:
			u.errand(when, "finish", func(p *process) bool { return u.finish(p, r) })
		}
		if w.chance(0.3) {
			u.errand(storm, "resume", func(p *process) bool { return u.resume(p, r) })
		}
	}
	w.after(w.between(20*time.Second, 40*time.Second), u.attend)
	w.after(w.between(0, 5*time.Minute), u.cron)
}

// errand runs a command on the login node, and again later for as long as it dies or reports false.
func (u *user) errand(after time.Duration, name string, do func(*process) bool) {
	u.errands++
	u.after(after, func() {
		done := false
		p := u.spawn(u.login, name, func(p *process) { done = do(p) })
		p.atExit = append(p.atExit, func() {
			u.errands--
			if !done {
				u.errand(2*time.Minute, name, do)
			}
		})
	})
}

func (u *user) submit(p *process, r *run) bool {
	a := p.open(true)
	if r.state.Value == nil {
		r.ID = a.Home.NewID(r.Spec.Name)
		r.Submission = r.ID
		if a.Add(p.ctx, &store.Run{Run: record.Run{ID: r.ID, Submission: r.ID, Spec: r.Spec, Config: r.Config}}, nil) != nil {
			return false
		}
	}
	return u.launch(p, a, r)
}

// launch is the tick that ends submit and resume, and the advice that follows it.
func (u *user) launch(p *process, a *app.App, r *run) bool {
	err := a.Tick(p.ctx, control.Scope{Runs: []string{r.ID}})
	r.needsTicks = r.needsTicks || err != nil || a.NeedsTicks(r.Run, r.state.Value) != ""
	r.launched = true
	return true
}

func (u *user) cancel(p *process, r *run) bool {
	a := p.open(true)
	opened, err := a.Home.Run(r.ID)
	if err != nil {
		return false
	}
	r.cancelled, r.canceller = true, p
	if a.Cancel(p.ctx, opened, pick(&u.scheduler, "", "", pick(&u.scheduler, r.Spec.Groups...).Name), 15) != nil {
		return false
	}
	u.drive(p, a, []*run{r}, u.now+100*time.Second)
	return true
}

// finish tries once to end a run's training. It is refused for many runs, and then changes nothing.
func (u *user) finish(p *process, r *run) bool {
	a := p.open(true)
	opened, err := a.Home.Run(r.ID)
	if err == nil && r.launched {
		_, _ = a.Finish(opened)
		return u.launch(p, a, r)
	}
	return true
}

func (u *user) scancel(r *run) {
	anyOf(u.world, u.cluster.jobs, func(j *slurmJob) bool { return j.run == r && j.live() }, func(j *slurmJob) {
		u.logf("the user scancels %s", j.id)
		u.scancelled(j)
		u.cluster.end(j, record.Cancelled)
	})
}

// resume waits for the run's end, and then continues or extends it once.
func (u *user) resume(p *process, r *run) bool {
	s := r.state.Value
	if s == nil || !s.Clean && s.Life == 0 {
		return false
	}
	rounds := 0
	if s.Phase == record.Finished && s.Rounds == nil {
		return true
	} else if s.Phase == record.Finished {
		rounds = s.Rounds.Target + 1
	}
	a := p.open(true)
	opened, err := a.Home.Run(r.ID)
	if err != nil || s.Life == 0 && u.beginLife(a, opened, rounds, pick(&u.scheduler, 0, s.Budget+0.3)) != nil {
		return false
	}
	return u.launch(p, a, r)
}

// beginLife resumes a run, as often as not with a changed spec.
func (u *user) beginLife(a *app.App, r *store.Run, rounds int, budget float64) error {
	if u.chance(0.5) {
		return a.Resume(r, rounds, budget)
	}
	next, err := a.Revise(r, []string{"env.REVISED=yes"})
	if next == nil {
		return err
	}
	return a.ResumeRevised(r, next, rounds, budget)
}

// drive is app.Drive at a slower pace.
func (u *user) drive(p *process, a *app.App, runs []*run, until time.Duration) {
	ctx := context.WithValue(p.ctx, eagerKey{}, true)
	for turn := 1; u.now < until; turn++ {
		var ids []string
		for _, r := range runs {
			if s := r.state.Value; s != nil && !s.Clean {
				ids = append(ids, r.ID)
			}
		}
		if len(ids) == 0 {
			return
		}
		// Whatever a tick fails at, the next tries again.
		_ = a.Tick(ctx, control.Scope{Runs: ids, Eager: true})
		if turn%4 == 0 {
			_ = a.Exclusive(p.ctx, control.Scope{})
		}
		p.pause(u.between(0, 40*time.Second))
	}
}

// unsettled reports that the user, or a tick, still has something to see to.
func (u *user) unsettled() bool {
	return u.errands > 0 || slices.ContainsFunc(u.runs, func(r *run) bool { return r.state.Value == nil || !r.state.Value.Clean })
}

// attend keeps a waiter going. A user who has logged out comes back only when nothing of theirs
// runs any more, or if submit said that the run needs ticks.
func (u *user) attend() {
	if !u.unsettled() {
		return
	}
	u.after(time.Minute, u.attend)
	if u.attendant == byNobody && !slices.ContainsFunc(u.runs, func(r *run) bool { return r.needsTicks || r.Spec.Burst != nil }) {
		queued := slices.ContainsFunc(u.cluster.jobs, func(j *slurmJob) bool { return j.stage != listing.Ended && j.stage != listing.Held })
		if u.now < time.Hour && (queued || len(u.living()) > 0) {
			return
		}
		u.abandoned()
	}
	if u.attendant != byCron && (u.waiter == nil || u.waiter.dead || u.waiter.thaw > u.now) {
		u.waiter = u.spawn(pick(&u.scheduler, u.login, u.login, u.otherLogin), "wait", func(p *process) {
			u.drive(p, p.open(true), u.runs, u.now+10*time.Minute)
		})
	}
}

// cron ticks every five minutes. It is left out where it would have nothing to do.
func (u *user) cron() {
	if u.attendant != byCron {
		return
	}
	if u.unsettled() || len(u.strays()) > 0 {
		u.spawn(u.login, "cron", func(p *process) { _ = p.open(true).Exclusive(p.ctx, control.Scope{}) })
	} else if len(u.living()) == 0 && u.now > storm {
		return
	}
	period := 5 * time.Minute
	if !slices.ContainsFunc(u.runs, func(r *run) bool { return r.state.Value != nil && !r.state.Value.Clean }) && u.now > time.Hour {
		period = 30 * time.Minute // all waits for a frozen process
	}
	u.after(period, u.cron)
}
