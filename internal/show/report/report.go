// Package report tells the story of a run: as a page, as a table of metrics, and as a trace.
// It only reads.
package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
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
	// events are the last of the entries that are neither rounds nor scores.
	events    []record.Entry
	allEvents int
	clients   clientCurves
	facts     facts
}

// worker is a rank's history.
type worker struct {
	view.Worker
	attempts []*record.Attempt
	gpus     float64
	verb     string // what it does when it works
	tasks    taskList
	totals   totals
	pace     pace
}

// facts are a run's files, as read.
type facts struct {
	run     *store.Run
	status  *view.Status
	state   *record.State
	workers record.Workers
	journal journal
	ledger  *money.Ledger         // nil if there is none to read
	open    []record.Contribution // to the round that has not closed
	now     time.Time
}

// journal gives a run's entries one at a time, as view.WholeJournal does.
type journal interface {
	Each(after int, visit func(*record.Entry) error) error
	Entry(number int) (*record.Entry, error)
	Close()
}

// Read gathers a run's report.
func Read(r *store.Run) (*Report, error) {
	f, err := gather(r)
	var report *Report
	if err == nil {
		report, err = build(f)
	}
	if err != nil {
		return nil, fmt.Errorf("read run %s: %w", r.ID, err)
	}
	return report, nil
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
		in, err := round.Open(r, f.state.Rounds)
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
	if f.state.Budget > 0 {
		f.ledger, _ = rental.ReadLedger(r.Home, r.Market) // the status has said so if it cannot be read
	}
	whole := view.OpenJournal(r)
	f.journal = whole
	return f, whole.Update(f.state)
}

func build(f facts) (*Report, error) {
	r := &Report{Status: f.status, Until: f.now, facts: f}
	if f.state.Phase.Ended() && !slices.ContainsFunc(f.run.Workers(), func(id record.WorkerID) bool { return f.workers[id].Last().Live() }) {
		r.Until = f.state.Ended
	}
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
	if err := r.readJournal(); err != nil {
		return nil, err
	}
	for _, w := range r.workers {
		w.pace.sum()
		for _, s := range r.spans(w) {
			w.totals[s.activity] += s.to - s.from
		}
	}
	return r, nil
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

// took is the time for which the run has been under way.
func (r *Report) took() (took time.Duration) {
	for _, life := range r.timeAccruals() {
		took += life.to.Sub(life.from)
	}
	return took
}

// offset places a moment on the timeline, which begins at submit.
func (r *Report) offset(t time.Time) time.Duration { return t.Sub(r.Status.Created) }

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }
