package report

import (
	"cmp"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
)

// activity is what a worker does at one moment.
type activity uint8

const (
	queued activity = iota
	booting
	transferring
	working
	// scoring is the time in which a trainer scores a model on one of its clients.
	scoring
	// unreported is time on a round for which the worker gave no update: not yet, too late, or never.
	unreported
	waiting
	activities
)

func (a activity) String() string {
	return [activities]string{"queued", "booting", "transferring", "working", "scoring", "unreported", "waiting"}[a]
}

// name is the activity in the worker's own terms.
func (w *worker) name(a activity) string {
	if a == working {
		return w.verb
	}
	return a.String()
}

// none is the round or client of a span that has none.
const none = -1

// span is a stretch of one activity. A worker's spans are in order and never overlap.
type span struct {
	from, to      time.Duration // since submit
	round, client int32
	activity      activity
}

// noteRound adds what the trainers did in a round to their tasks. It returns the ranks that owe it an update.
func (r *Report) noteRound(trainers []*worker, round *record.RoundRecord, closed time.Time, open bool) (owingRanks []int) {
	number := int32(round.Round)
	r.noteTasks(trainers, round, working)
	owingRanks = owing(&r.facts.run.Spec, round, r.selectedIn(round, open), open, len(trainers))
	for _, rank := range owingRanks {
		tasks := &trainers[rank].tasks
		tasks.add(span{max(r.offset(round.Opened), tasks.last.to), r.offset(closed), number, none, unreported})
	}
	return owingRanks
}

// noteTasks adds each client's part in a round, or in its scores, to the tasks of the trainer that did it.
func (r *Report) noteTasks(trainers []*worker, round *record.RoundRecord, work activity) {
	for _, part := range round.Clients {
		if part.Rank >= 0 && part.Rank < len(trainers) {
			for _, s := range r.split(round.Round, part, work) {
				trainers[part.Rank].tasks.add(s)
			}
		}
	}
}

// noteScore adds an evaluation to the tasks of the evaluator, or of the trainers if the clients score.
func (r *Report) noteScore(trainers []*worker, score *record.RoundRecord) {
	if f := r.facts.run.Spec.Federate; f != nil && f.ClientsEvaluate() {
		r.noteTasks(trainers, score, scoring)
		return
	}
	i := slices.IndexFunc(r.workers, func(w *worker) bool { return w.WorkerID == record.WorkerID{Group: spec.EvaluateGroup} })
	if i >= 0 {
		from := r.offset(score.Opened)
		r.workers[i].tasks.add(span{from, from + seconds(score.Seconds), int32(score.Round), none, working})
	}
}

// selectedIn lists the clients that a round may have waited for in vain.
func (r *Report) selectedIn(round *record.RoundRecord, open bool) []int {
	s := &r.facts.run.Spec
	switch {
	case open:
		return slices.Clone(clients.OfOpenRound(s, r.facts.state.Rounds))
	case s.Federate.Privacy != nil:
		return nil // it has closed with them all
	case s.Federate.Async != nil:
		return nil // it waits for nobody
	case len(round.Chosen) > 0:
		return slices.Clone(round.Chosen)
	}
	return clients.Selected(s, round.Round)
}

// owing lists the ranks that a round has, or had when it closed, no update from. Where any worker
// may train any client, as in round 0, all may be at work on an open round, and a closed one
// blames nobody.
func owing(s *spec.Spec, c *record.RoundRecord, selected []int, open bool, count int) (ranks []int) {
	reported := map[int]bool{}
	for _, part := range c.Clients {
		reported[part.Client] = true
	}
	missing := slices.DeleteFunc(selected, func(client int) bool { return reported[client] })
	if !clients.Pooled(s) && c.Round > 0 {
		return missing
	}
	if open && len(missing) > 0 {
		for rank := range count {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// split divides a contribution into download, work and upload.
func (r *Report) split(number int, part record.Contribution, work activity) []span {
	from, to := r.offset(part.Start), r.offset(part.End)
	start := min(from+seconds(part.Download), to)
	end := max(to-seconds(part.Upload), start)
	n, client := int32(number), int32(part.Client)
	return slices.DeleteFunc([]span{
		{from, start, n, client, transferring}, {start, end, n, client, work}, {end, to, n, client, transferring},
	}, func(s span) bool { return s.to <= s.from })
}

// spans draws a worker's line from left to right. What overlaps with the line so far is cut off: a
// successor job queues while the last attempt runs, and two hosts' times can differ a little.
//
// A large run has millions of spans, so they are made for one worker at a time, and not kept.
func (r *Report) spans(w *worker) (spans []span) {
	f, tasks := r.facts, w.tasks.all()
	slices.SortStableFunc(tasks, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	spans = make([]span, 0, 2*len(tasks))
	var drawnTo time.Duration
	add := func(s span) {
		s.from = max(s.from, drawnTo)
		if s.to > s.from {
			spans, drawnTo = append(spans, s), s.to
		}
	}
	plain := func(a activity, from, to time.Duration) { add(span{from, to, none, none, a}) }
	idle := waiting
	if f.run.Batch(w.Group) {
		idle = working
	}
	var last *record.Attempt
	for _, a := range w.attempts {
		start, end := r.offset(a.Start), r.offset(r.end(a))
		asked, booted := r.offset(cmp.Or(a.Queued, a.Start)), r.offset(cmp.Or(a.Booted, a.Start))
		if !kind.Of(a.Backend).HasQueue() {
			booted = asked
		}
		if since := wanted(f, w, last, a.Life); !since.IsZero() {
			asked = min(asked, r.offset(since))
		}
		plain(queued, asked, min(booted, start))
		plain(booting, booted, start)
		for ; len(tasks) > 0 && tasks[0].from < end; tasks = tasks[1:] {
			task := tasks[0]
			task.from, task.to = max(task.from, start), min(task.to, end)
			plain(idle, start, task.from)
			add(task)
			if tasks[0].to > end {
				break // the next attempt has the rest
			}
		}
		// No record holds a task that the attempt's end cut short. There was one if the command failed,
		// or if a later attempt trained in the same round.
		number, opened := r.openAt(f, r.end(a))
		doneAgain := len(tasks) > 0 && int(tasks[0].round) == number
		cutShort := !a.Live() && (a.Cause == record.Failed || doneAgain)
		if f.run.Trains(w.Group) && cutShort {
			from := min(max(r.offset(opened), start), end)
			plain(idle, start, from)
			add(span{from, end, int32(number), none, unreported})
		}
		plain(idle, start, end)
		last = a
	}
	neverRan := last == nil && w.State == record.Aborted
	if since := wanted(f, w, last, f.state.Life); !since.IsZero() && (w.State == record.Pending || neverRan) {
		plain(queued, r.offset(since), r.offset(r.Until))
	}
	return spans
}

// openAt returns the round that took updates at a moment, and since when.
func (r *Report) openAt(f facts, t time.Time) (number int, opened time.Time) {
	if i, _ := slices.BinarySearchFunc(r.rounds, t, func(c *commit, t time.Time) int { return c.closed.Compare(t) }); i < len(r.rounds) {
		return r.rounds[i].Round, r.rounds[i].Opened
	} else if f.state.Rounds == nil {
		return none, t
	}
	return f.state.Rounds.Open(), f.state.Rounds.Opened
}

// wanted is since when a worker has needed a place in that life of the run, if that is known.
func wanted(f facts, w *worker, last *record.Attempt, life int) time.Time {
	switch group := f.state.Groups[w.Group]; {
	case f.run.Evaluates(w.Group), last.Live(), last != nil && last.Life == life && last.Cause == record.Done:
	case last != nil && last.Life == life:
		return last.End
	case life == f.state.Life && group != nil:
		return group.Ready
	}
	return time.Time{}
}

// totals is time by activity.
type totals [activities]time.Duration

func (t totals) sum() (sum time.Duration) {
	for _, d := range t {
		sum += d
	}
	return sum
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
