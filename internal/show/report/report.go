// Package report tells the story of a run: as a page, as a table of metrics, and as a trace.
// It only reads.
package report

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/show/view"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// Report is a run up to one moment.
type Report struct {
	Status *view.Status
	// Until is the run's end, or when it was read.
	Until time.Time

	rounds  []*commit
	workers []*worker
	events  []record.Entry // all but rounds and scores
}

// commit is one closing of a round. A round has several if the run fell back to an earlier model.
type commit struct {
	*record.RoundRecord
	closed    time.Time
	scores    map[string]float64
	nanScores []string
	// superseded means that its model was given up.
	superseded bool
}

// busy is the seconds from the first task's start, which leave out the queue before a first round.
func (c *commit) busy() float64 {
	if len(c.Clients) == 0 {
		return c.Seconds
	}
	first := slices.MinFunc(c.Clients, func(a, b record.Contribution) int { return a.Start.Compare(b.Start) })
	return max(min(c.Seconds, c.closed.Sub(first.Start).Seconds()), 0)
}

// worker is a rank's history.
type worker struct {
	view.Worker
	attempts []*record.Attempt
	gpus     float64
	verb     string // what it does when it works
	spans    []span
	pace     pace
}

// facts are a run's files, as read.
type facts struct {
	run     *store.Run
	status  *view.Status
	state   *record.State
	workers record.Workers
	journal []record.Entry
	open    []record.Contribution // to the round that has not closed
	now     time.Time
}

// Read gathers a run's report.
func Read(r *store.Run) (*Report, error) {
	f, err := gather(r)
	if err != nil {
		return nil, fmt.Errorf("read run %s: %w", r.ID, err)
	}
	return build(f), nil
}

// gather reads the state before the workers, so that every attempt that it names is known, and
// the status before both, so that a run that it calls ended has all its rounds.
func gather(r *store.Run) (f facts, err error) {
	f.run = r
	f.status, err = view.Read(r)
	if err != nil {
		return f, err
	}
	v, err := r.State().Read()
	if err != nil {
		return f, err
	}
	f.state = v.Value
	if f.state.Rounds != nil {
		// An inbox that is gone belongs to a round that has just closed, or to a run that has ended.
		in, err := round.List(r, f.state.Rounds)
		if err == nil {
			f.open = in.Contributions()
		} else if !sys.MaybeStale(err) {
			return f, err
		}
	}
	f.workers, err = r.ReadWorkers()
	if err != nil {
		return f, err
	}
	f.now = r.Home.Now()
	f.journal, err = r.Journal(f.state)
	return f, err
}

func build(f facts) *Report {
	r := &Report{Status: f.status, Until: f.now}
	if f.state.Phase.Ended() && !slices.ContainsFunc(f.run.Workers(), func(id record.WorkerID) bool { return f.workers[id].Last().Live() }) {
		r.Until = f.state.Ended
	}
	r.readJournal(f)
	for _, shown := range f.status.Workers {
		w := &worker{Worker: shown, attempts: f.workers[shown.WorkerID].Attempts, gpus: f.run.Spec.Group(shown.Group).Resources.GPUs, verb: "running"}
		if f.run.Trains(w.Group) {
			w.verb = "training"
		} else if f.run.Evaluates(w.Group) {
			w.verb = "evaluating"
		}
		for _, a := range w.attempts {
			r.Until = latest(r.Until, a.Beat, a.End)
		}
		r.workers = append(r.workers, w)
	}
	r.trace(f)
	return r
}

func (r *Report) readJournal(f facts) {
	var standing []*commit
	supersede := func(from int) {
		for len(standing) > 0 && standing[len(standing)-1].Round >= from {
			standing[len(standing)-1].superseded = true
			standing = standing[:len(standing)-1]
		}
	}
	byRound := map[int]*commit{}
	for _, entry := range f.journal {
		r.Until = latest(r.Until, entry.Time)
		switch {
		case entry.Round == nil:
			r.events = append(r.events, entry)
		case entry.Kind == "round":
			supersede(entry.Round.Round)
			c := &commit{RoundRecord: entry.Round, closed: entry.Time}
			r.rounds, standing, byRound[c.Round] = append(r.rounds, c), append(standing, c), c
		case byRound[entry.Round.Round] != nil:
			byRound[entry.Round.Round].scores = entry.Round.Metrics
			byRound[entry.Round.Round].nanScores = entry.Round.NaN
		}
	}
	if f.state.Rounds != nil {
		supersede(f.state.Rounds.Open())
	}
}

// trained leaves out round 0, which only makes the first model.
func (r *Report) trained() []*commit {
	return slices.DeleteFunc(slices.Clone(r.rounds), func(c *commit) bool { return c.Round == 0 })
}

// names lists the workers' metrics and the evaluation's.
func (r *Report) names() (metrics, scores []string) {
	m, s := map[string]float64{}, map[string]float64{}
	for _, c := range r.trained() {
		maps.Copy(m, record.WithNaN(c.Metrics, c.NaN))
		maps.Copy(s, record.WithNaN(c.scores, c.nanScores))
	}
	return slices.Sorted(maps.Keys(m)), slices.Sorted(maps.Keys(s))
}

// end is when an attempt ended, or how far it has got.
func (r *Report) end(a *record.Attempt) time.Time {
	if a.Live() {
		return r.Until
	}
	return latest(a.Start, a.End)
}

// gpuHours counts the GPUs that the spec asks for, for as long as attempts held them.
func (r *Report) gpuHours(w *worker, attempts ...*record.Attempt) (hours float64) {
	for _, a := range attempts {
		hours += w.gpus * r.end(a).Sub(a.Start).Hours()
	}
	return hours
}

func (r *Report) totalGPUHours() (hours float64) {
	for _, w := range r.workers {
		hours += r.gpuHours(w, w.attempts...)
	}
	return hours
}

// offset places a moment on the timeline, which begins at submit.
func (r *Report) offset(t time.Time) time.Duration { return t.Sub(r.Status.Created) }

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
