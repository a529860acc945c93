package view

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/backend/rental"
	"github.com/fedsub/fedsub/internal/backend/rental/money"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/round/closing"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// Watcher reads one run again and again, and each time only what may have changed.
type Watcher struct {
	// Pace is the least time between two looks at every worker's files. A run's end is seen at once.
	Pace time.Duration

	run      *store.Run
	state    store.Version[record.State]
	versions map[record.WorkerID]store.Version[record.Worker]
	workers  record.Workers
	// dropped are the trainers that a resume has taken out of the run. It is nil if they cannot be read.
	dropped  record.Workers
	journal  journal
	history  history
	figures  map[record.WorkerID]*logFigures
	patterns *compiledPatterns
	usage    usageFiles

	// These are found in a look at every worker.
	workersRead time.Time
	failures    []Failure
	ledger      *money.Ledger
	troubles    []string
	unattended  bool
	code        Code
	// noRoom is what the last trial write met, and probed is when that was.
	noRoom error
	probed time.Time

	// entries are those that the last Read found, and told counts the events that News has given
	// of each worker's attempts.
	entries []record.Entry
	told    map[record.WorkerID]int
}

// Watch returns a watcher that has read nothing yet.
func Watch(r *store.Run) *Watcher {
	return &Watcher{
		run: r, versions: map[record.WorkerID]store.Version[record.Worker]{}, workers: record.Workers{}, dropped: record.Workers{},
		figures: map[record.WorkerID]*logFigures{}, patterns: &compiledPatterns{}, told: map[record.WorkerID]int{},
		usage: usageFiles{},
	}
}

// Read returns the run's status.
func (w *Watcher) Read() (*Status, error) {
	before := w.state.Value
	r, v, err := w.run.Follow(w.state)
	if err == nil {
		err = checkState(r, v.Value)
	}
	if err != nil {
		return nil, err
	}
	s, now := v.Value, r.Home.Now()
	changedAfterEnd := s.Phase.Ended() && s != before
	due := now.Sub(w.workersRead).Abs() >= w.Pace
	revised := r != w.run
	w.run = r
	if revised { // it may have other workers
		clear(w.workers)
		clear(w.versions)
	}
	if before == nil || changedAfterEnd || due || revised {
		if err := w.readWorkers(s); err != nil {
			return nil, err
		}
		w.readCode(!s.Started.IsZero())
		w.workersRead = now
	}
	entries, journalErr := w.journal.next(r, s)
	w.state, w.entries = v, entries
	w.history.add(w.entries)

	status := &Status{
		ID: r.ID, Name: r.Spec.Name, Backend: r.Spec.Backend, Created: r.Created, Started: s.Started, Ended: s.Ended,
		Cleaning: s.Phase.Ended() && !s.Clean, Troubles: []string{}, Metrics: map[string]float64{}, Jobs: []Job{}, Spec: r.Spec,
		Code: w.code, Changes: r.Changes, Failures: w.failures, Budget: s.Budget, Pretend: s.Budget > 0 && rental.Pretend(r.Market),
	}
	status.State, status.Reason = r.CurrentPhase(s, w.workers, r.Home.Self.Host)
	for _, subject := range slices.Sorted(maps.Keys(s.Troubles)) {
		status.Troubles = append(status.Troubles, s.Troubles[subject])
	}
	status.Troubles = append(status.Troubles, w.troubles...)
	if journalErr != nil {
		status.Troubles = append(status.Troubles, "the recent events are unknown: "+journalErr.Error())
	}
	if !s.Clean {
		status.Reason = strings.Trim(strings.Join(append([]string{status.Reason}, status.Troubles...), "; "), "; ")
	}
	if w.ledger != nil {
		spend := w.ledger.Spend(&r.Run, now)
		status.Cost, status.Rate, status.Left = spend.Run, spend.Rate, max(s.Budget-spend.Submission, 0)
		status.Reserved = spend.Reserved
	}
	if s.Rounds != nil {
		w.addRounds(status, s.Rounds, now)
	}
	for _, id := range r.Workers() {
		status.Workers = append(status.Workers, w.worker(status, id))
	}
	for _, job := range s.Jobs {
		status.Jobs = append(status.Jobs, describeJob(r, job))
	}
	return status, nil
}

// readWorkers does the reading whose cost grows with the number of workers, or that can wait.
func (w *Watcher) readWorkers(s *record.State) error {
	r := w.run
	ids, err := r.WorkersWithCells()
	if err != nil {
		return err
	}
	if len(w.workers) == 0 {
		w.workers, w.dropped = r.UnstartedWorkers(), nil
	}
	if w.dropped == nil {
		w.dropped, _ = r.ReadDroppedTrainers() // only goodput needs them, and is left out without them
	}
	for _, id := range ids {
		last := w.workers[id].Last()
		if r.Spec.Group(id.Group).Slots && last != nil && last.Cause == record.Done {
			continue // it never changes again, and there may be very many
		}
		v, err := r.Worker(id).Refresh(w.versions[id])
		if err != nil {
			return err
		}
		w.versions[id], w.workers[id] = v, v.Value
		w.usage.read(r, id, v.Value)
		if patterns, last := r.Spec.Group(id.Group).Progress, v.Value.Last(); len(patterns) > 0 && last != nil {
			if w.figures[id] == nil {
				w.figures[id] = &logFigures{patterns: w.patterns.of(patterns)}
			}
			w.figures[id].read(r.Log(id, last.N))
		}
	}
	w.failures, w.troubles, w.unattended = failures(r, s, w.workers), nil, false
	if s.Budget > 0 {
		var err error
		w.ledger, err = rental.ReadLedger(r.Home, r.Market)
		if err != nil {
			w.ledger, w.troubles = nil, append(w.troubles, "the cost is unknown: "+err.Error())
		}
	}
	// Nothing can record that the disk is full, so the watcher checks for itself.
	if !s.Clean && min(r.Home.FS.Free(r.Path()), r.Home.FS.Free(r.Data())) < 64<<10 {
		w.troubles = append(w.troubles, "the disk is full: no space left for "+r.Data()+"; the run continues once there is room")
	} else if !s.Clean && silent(r, w.workers, 2*r.Config.Beat()) {
		// A quota shows only in a write, which is worth trying once heartbeats have stopped.
		if now := r.Home.Now(); now.Sub(w.probed).Abs() >= r.Config.Beat() {
			w.probed, w.noRoom = now, r.Room(0)
		}
		if w.noRoom != nil {
			w.troubles = append(w.troubles, w.noRoom.Error()+"; the run continues once there is room")
		} else if trouble := silenceTrouble(r, s, w.workers); trouble != "" {
			w.troubles, w.unattended = append(w.troubles, trouble), true
		}
	}
	return nil
}

// silent reports that there are live attempts, and that none has beaten within the span.
func silent(r *store.Run, workers record.Workers, span time.Duration) (silent bool) {
	for _, worker := range workers {
		if a := worker.Last(); a.Live() {
			silent = r.Home.Now().Sub(a.Beat) > span
			if !silent {
				return false
			}
		}
	}
	return silent
}

// silenceTrouble says that a run's workers have been silent for so long that no tick can have come.
// No process is left to record that, so it is worked out here. It is empty for any other run.
func silenceTrouble(r *store.Run, s *record.State, workers record.Workers) string {
	if s.Phase.Ended() || len(s.Troubles) > 0 || !silent(r, workers, 2*r.Config.HeartbeatTimeout.D()) {
		return ""
	}
	return "the workers have gone silent; `fedsub wait " + r.ID + "` checks their jobs and replaces them"
}

func (w *Watcher) addRounds(status *Status, rounds *record.Rounds, now time.Time) {
	r := w.run
	status.Round, status.Rounds, status.Epoch, status.Fallback = rounds.Committed(), rounds.Target, rounds.Epoch, rounds.Fallback
	status.Metrics, status.NaN = latestMetrics(rounds)
	status.Scored = scoredNames(rounds)
	w.addGoodput(status, rounds)
	status.Series = w.history.series()
	status.Unchanged, status.Stopped = closing.WhyUnchanged(rounds), rounds.Stopped
	status.Fork = r.Fork
	if r.Spec.Federate.Privacy != nil {
		status.Epsilon = new(rounds.Privacy.Epsilon)
	}
	if rounds.Output.Round > 0 {
		status.Output = r.Spec.Federate.Output
	}
	if model := rounds.Newest(); model != nil && model.File != "" {
		status.Model = r.Models(model.File)
	}
	if best := closing.Best(rounds, r.Spec.Federate); best != nil && best.File != "" {
		status.BestModel = r.Models(best.File)
	}
	if status.State.Ended() || rounds.Complete() {
		return
	}
	in, err := round.Open(r, rounds)
	switch {
	case err == nil:
		status.Reported, status.Selected = in.Progress()
		status.Owing = in.Owing()
	case sys.MaybeStale(err): // the round has just closed
		status.Selected = len(clients.OfOpenRound(&r.Spec, rounds))
		status.Reported = status.Selected
	default:
		status.Selected = len(clients.OfOpenRound(&r.Spec, rounds))
		status.Troubles = append(status.Troubles, "who has reported is unknown: "+err.Error())
	}
	if !w.unattended && (status.State == record.Running || status.State == record.Resizing) {
		status.SecondsLeft = w.history.secondsLeft(rounds.Target-rounds.Committed(), now.Sub(rounds.Opened))
		if err == nil {
			w.addOverdue(status, in, rounds.Opened, now)
		}
	}
}

// latestMetrics are the last round's, with an evaluation's in place of those of the same name.
func latestMetrics(rounds *record.Rounds) (metrics map[string]float64, nan []string) {
	all := map[string]float64{}
	if model := rounds.Newest(); model != nil {
		all = record.WithNaN(model.Metrics, model.NaN)
	}
	maps.Copy(all, record.WithNaN(rounds.Scores, rounds.NaNScores))
	return splitNaN(all)
}

// splitNaN undoes record.WithNaN.
func splitNaN(all map[string]float64) (metrics map[string]float64, nan []string) {
	metrics = map[string]float64{}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if math.IsNaN(all[name]) {
			nan = append(nan, name)
		} else {
			metrics[name] = all[name]
		}
	}
	return metrics, nan
}

// What a running trainer is at, unless its ferry has more to say.
const (
	training = "training"
	idle     = "idle"
)

func (w *Watcher) worker(status *Status, id record.WorkerID) Worker {
	r, s := w.run, w.state.Value
	out := worker(r, s, id, w.workers[id])
	w.usage.addTo(&out)
	if l := w.figures[id]; l != nil {
		maps.Copy(out.Progress, l.figures)
	}
	if r.Trains(id.Group) {
		out.Metrics, out.NaN = splitNaN(w.history.results[id.Rank])
	} else if r.Evaluates(id.Group) {
		out.Metrics, out.NaN = splitNaN(record.WithNaN(s.Rounds.Scores, s.Rounds.NaNScores))
	}
	if out.State != record.Running {
		return out
	}
	job := s.Job(w.workers[id].Last().Job)
	jobStopping := job != nil && job.Stop != ""
	ferryDoing := ""
	if job != nil && job.Remote != nil {
		ferryDoing = job.Remote.Doing
	}
	switch {
	case s.Phase.Ended() || jobStopping:
		out.Activity = "stopping"
	case ferryDoing != "" && ferryDoing != string(record.Running):
		out.Activity = ferryDoing
	case r.Trains(id.Group) && !clients.Pooled(&r.Spec) && s.Rounds.Open() > 0:
		out.Activity = idle
		if slices.Contains(status.Owing, id.Rank) {
			out.Activity = training
		}
	}
	return out
}
