package sim

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/control"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
)

const (
	// patience is how long the runs have, however the weather was. It outlasts a day's freeze.
	patience = 60 * time.Hour
	// stall is how long a run may take in one life. Others must take over from a frozen process well before.
	stall = 5 * time.Hour
)

type query struct {
	at    time.Duration
	eager bool
}

// queried checks an squeue. A process that cannot use the shared listing keeps only its own pace.
func (w *world) queried(ctx context.Context, p *process) {
	if p.troubled || p.frozen > 0 || w.current == nil {
		return
	}
	eager, _ := ctx.Value(eagerKey{}).(bool)
	poll := w.config.Slurm.PollInterval.D()
	w.queries = slices.DeleteFunc(append(w.queries, query{w.now, eager}), func(q query) bool { return w.now-q.at > poll*9/10 })
	plain := slices.ContainsFunc(w.queries[:len(w.queries)-1], func(q query) bool { return !q.eager })
	if plain && !eager || len(w.queries) > 17 {
		w.fail(GoodGuest, "%s makes one squeue too many: %v", p, w.queries)
	}
}

// abandoned checks runs that nobody has attended, once nothing of theirs runs any more. If nothing
// broke, and no work had to wait for max_jobs, their own agents have seen them to their ends.
func (w *world) abandoned() {
	for _, r := range w.runs {
		if s := r.state.Value; w.weather.calm && w.config.Slurm.MaxJobs > 2 && r.launched && !r.cancelled && !s.Phase.Ended() {
			w.fail(Ends, "%s stopped with nobody attending: %s, %s", r.ID, s.Phase, s.Reason)
		}
	}
}

// watchProgress finds runs that never end.
func (w *world) watchProgress() {
	for _, r := range w.runs {
		if s := r.state.Value; s != nil && !s.Clean && w.now-r.born > stall {
			w.fail(Ends, "%s is still %s: %s", r.ID, s.Phase, s.Reason)
		}
	}
	if len(w.queue) > 0 {
		w.after(time.Hour, w.watchProgress)
	}
}

// strays lists the jobs and rentals that still exist.
func (w *world) strays() (names []string) {
	for _, j := range w.cluster.jobs {
		if j.stage != listing.Ended {
			names = append(names, fmt.Sprintf("Slurm job %s (%s)", j.name, j.stage))
		}
	}
	for _, r := range w.market.existing() {
		names = append(names, "rental "+r.name)
	}
	return names
}

// audit checks the world when all is over, and one more tick has had its turn.
func (w *world) audit() {
	w.weather.accidents, w.weather.mishaps, w.weather.repeats, w.weather.badReads = 0, 0, 0, 0
	for _, p := range w.living() {
		if p.thaw > w.now {
			w.run(p.thaw + time.Hour) // what it does on waking is audited too
		}
	}
	w.spawn(w.login, "last tick", func(p *process) {
		p.pause(2 * time.Minute)
		_ = p.open(true).Exclusive(p.ctx, control.Scope{}) // what it leaves undone shows below
	})
	w.run(w.now + time.Hour)
	w.readMeter()
	left := w.strays()
	for _, p := range w.living() {
		left = append(left, p.String())
	}
	active, _ := w.home.Active()
	for _, r := range w.runs {
		if s := r.state.Value; s == nil || !s.Clean {
			w.fail(Ends, "%s has not ended", r.ID)
			return
		}
		if active[r.ID] != nil {
			left = append(left, r.ID+" in the index")
		}
		left = append(left, w.litter(r)...)
		workers, _ := r.ReadWorkers()
		for _, id := range r.Workers() {
			if workers[id] == nil || workers[id].Last().Live() && !w.processes[workers[id].Last().PID-2].strayed() {
				left = append(left, "an attempt of "+id.String())
			}
		}
		if journal, err := r.Journal(r.state.Value); err != nil || len(journal) != r.state.Value.LastEntry {
			w.fail(CommitsOnce, "the journal of %s has %d of %d entries (%v)", r.ID, len(journal), r.state.Value.LastEntry, err)
		}
	}
	if len(left) > 0 {
		w.fail(NothingLeft, "%s", strings.Join(left, ", "))
	}
}

// strayed reports a process that may have woken after its run's end, and been unable to undo its last step.
func (p *process) strayed() bool { return p.frozen > 0 && (p.killed || p.troubled) }

// litter lists a run's passing files. What a process wrote after the run's end is left to gc, if
// it was frozen, killed or failed by the filesystem.
func (w *world) litter(r *run) (paths []string) {
	s := r.state.Value
	kept := func(name string) bool {
		return name == s.Rounds.Inbox || slices.ContainsFunc(s.Rounds.Models, func(m *record.Model) bool {
			files, _ := round.FilesOf(r.Run, m)
			return slices.Contains(files, name) || name == m.File+".scores"
		})
	}
	w.disk.walk(r.Path(), func(path string, e *entry) {
		dir, name := split(path)
		passing := strings.HasSuffix(name, ".tmp") || dir == r.Data("work") || dir == r.Models() && !kept(name)
		if passing && (e.made < r.ended || !e.by.killed && !e.by.troubled && e.by.frozen == 0) {
			paths = append(paths, fmt.Sprintf("%s by %s", path, e.by))
		}
	})
	return paths
}
