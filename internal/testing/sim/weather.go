package sim

import (
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
)

// storm is how long from the start the timed faults keep coming.
const storm = 8 * time.Minute

const (
	flockWorks = iota
	flockLocal
	flockAbsent
)

// weather is what goes wrong in one world. Each world has only some kinds of fault, so that the
// rare ones are not always drowned by the common ones, and only so many, so that runs can end.
type weather struct {
	// calm means that the site has its quirks, but nothing breaks.
	calm bool

	latency, oversleep, skew time.Duration
	// missFor and lag are how long a host remembers a missing name, and a listing.
	missFor, lag time.Duration
	stamps       time.Duration // the grain of file times
	flock        int
	// quota means that a full disk still shows free room, and refuses even to overwrite.
	quota      bool
	accounting bool
	queue      time.Duration // the longest that other users keep a job waiting

	// accidents is how many more faults come just before an effect, each with that risk.
	accidents int
	risk      float64
	// mishaps is how many more times the following chances may come true.
	mishaps                          int
	unclear, emptyLists, badMachines float64
	// arrives is the chance that a request without an answer has its effect all the same.
	arrives, takenOffers, repeats float64
	// staleness is the share of calls that fail while file handles go stale.
	staleness float64
	// badReads is the chance that a single read fails, and badReadsLeft how many more may.
	badReads     float64
	badReadsLeft int

	fullUntil, staleUntil, hungUntil time.Duration
}

func (w *world) drawWeather() {
	s := &w.scheduler
	w.weather = weather{
		calm: w.chance(0.2), latency: pick(s, time.Millisecond, 5*time.Millisecond, 30*time.Millisecond), oversleep: 40 * time.Millisecond,
		skew: pick(s, 0, 3*time.Second, 20*time.Minute), stamps: pick(s, 0, time.Second), flock: w.rng.IntN(3),
		missFor: pick(s, 0, 3*time.Second, time.Minute), lag: pick(s, 0, 0, 100*time.Millisecond, time.Second),
		quota: w.chance(0.5), accounting: w.chance(0.5), queue: pick(s, time.Second, time.Minute, 6*time.Minute),
	}
	if w.weather.calm {
		return
	}
	w.weather.accidents, w.weather.risk = pick(s, 1, 2, 4, 7, 10), pick(s, 0.0005, 0.002, 0.005, 0.01)
	w.weather.mishaps, w.weather.unclear, w.weather.arrives = 4, pick(s, 0, 0, 0.4), 0.7
	w.weather.emptyLists, w.weather.badMachines = pick(s, 0, 0.2), pick(s, 0, 0.2)
	w.weather.staleness = pick(s, 0.03, 0.15, 0.5, 1)
	w.weather.badReads, w.weather.badReadsLeft = pick(s, 0, 0, 0.002, 0.02), 40
	w.weather.takenOffers, w.weather.repeats = pick(s, 0, 0.3), pick(s, 0, 0, 0, 0.02)
}

func (w *world) mishap(p float64) bool {
	if w.weather.mishaps == 0 || !w.chance(p) {
		return false
	}
	w.weather.mishaps--
	return true
}

// accident befalls a process, or the world around it, at the worst moment.
func (w *world) accident(p *process) {
	w.weather.accidents--
	if w.chance(0.4) {
		w.after(0, pick(&w.scheduler, w.faults...))
	} else {
		w.strike(p)
	}
}

// strike kills or freezes a process.
func (w *world) strike(p *process) {
	if w.chance(0.4) {
		p.freeze(pick(&w.scheduler, 5*time.Second, 40*time.Second, 5*time.Minute, 24*time.Hour))
		return
	}
	w.logf("FAULT %s is killed", p)
	p.kill()
}

// brew sets the times of the faults that do not wait for an effect.
func (w *world) brew() {
	if w.weather.calm {
		return
	}
	spell := func(name string, until *time.Duration) func() {
		return func() {
			*until = max(*until, w.now+w.between(5*time.Second, pick(&w.scheduler, 30*time.Second, 6*time.Minute)))
			w.logf("FAULT %s until %s", name, *until)
			w.after(*until-w.now, w.cluster.schedule)
		}
	}
	w.faults = []func(){
		func() {
			d := w.between(10*time.Second, 6*time.Minute)
			w.logf("FAULT the file server hangs for %s", d)
			for _, p := range w.living() {
				p.troubled = true
			}
			w.weather.hungUntil = max(w.weather.hungUntil, w.now+d)
		},
		func() {
			n, d := pick(&w.scheduler, w.cluster.nodes...), pick(&w.scheduler, 40*time.Second, 4*time.Minute, time.Hour)
			for _, p := range w.living() {
				if p.host == n.host {
					p.freeze(d)
				}
			}
		},
		spell("the disk is full", &w.weather.fullUntil),
		spell("file handles go stale", &w.weather.staleUntil),
		spell("slurmctld is down", &w.cluster.downUntil),
		spell("Slurm takes no more jobs", &w.cluster.fullUntil),
		spell("vast is down", &w.market.downUntil),
		func() { w.cluster.loseNode(pick(&w.scheduler, w.cluster.nodes...)) },
		func() { anyOf(w, w.living(), nil, w.strike) },
		func() { anyOf(w, w.runs, nil, w.damage) },
		func() {
			running := func(j *slurmJob) bool { return j.stage == listing.Running }
			anyOf(w, w.cluster.jobs, running, func(j *slurmJob) { w.cluster.end(j, record.Preempted) })
		},
		func() {
			anyOf(w, w.market.existing(), nil, func(r *rental) {
				w.logf("FAULT rental %s dies", r.id)
				w.market.halt(r)
			})
		},
		func() {
			boxes := []*box{w.boxes[ownHost]}
			for _, r := range w.market.existing() {
				boxes = append(boxes, r.box)
			}
			spell("a machine is cut off", &pick(&w.scheduler, boxes...).cutUntil)()
		},
	}
	for range pick(&w.scheduler, 0, 1, 2, 4, 7) {
		w.after(w.between(0, pick(&w.scheduler, storm/4, storm)), pick(&w.scheduler, w.faults...))
	}
	w.cluster.nodes[0].unfit = w.chance(0.05)
}

// damage spoils a run's newest model, once there is one to fall back on. Tasks that have it open
// keep the good bytes.
func (w *world) damage(r *run) {
	s := r.state.Value
	if s == nil || s.Rounds == nil || len(s.Rounds.Models) < 2 || s.Rounds.Complete() || r.damaged != "" {
		return
	}
	r.damaged = s.Rounds.Newest().File
	w.logf("FAULT %s is damaged", r.damaged)
	w.disk.entries[r.models+r.damaged] = &entry{data: blend("noise")}
}

// anyOf does something to one of the things that pass the test, which may be nil.
func anyOf[T any](w *world, things []T, test func(T) bool, do func(T)) {
	things = slices.DeleteFunc(slices.Clone(things), func(thing T) bool { return test != nil && !test(thing) })
	if len(things) > 0 {
		do(pick(&w.scheduler, things...))
	}
}
