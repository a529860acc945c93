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
	// unreported is time on a round for which the worker gave no update: not yet, too late, or never.
	unreported
	waiting
	activities
)

func (a activity) String() string {
	return [activities]string{"queued", "booting", "transferring", "working", "unreported", "waiting"}[a]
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
// A large run has millions, so it is kept small.
type span struct {
	from, to      time.Duration // since submit
	round, client int32
	activity      activity
}

// trace fills in every worker's spans.
func (r *Report) trace(f facts) {
	tasks := r.tasks(f)
	for _, w := range r.workers {
		own := tasks[w.WorkerID]
		delete(tasks, w.WorkerID)
		slices.SortStableFunc(own, func(a, b span) int { return cmp.Compare(a.from, b.from) })
		r.layOut(f, w, own)
	}
}

// tasks lists what each worker did in rounds, and works out its pace.
func (r *Report) tasks(f facts) map[record.WorkerID][]span {
	tasks := map[record.WorkerID][]span{}
	federate := f.run.Spec.Federate
	if federate == nil || f.state.Rounds == nil {
		return tasks
	}
	trainers := slices.DeleteFunc(slices.Clone(r.workers), func(w *worker) bool { return w.Group != federate.Group })
	byRank := make([][]span, len(trainers))
	open := &commit{RoundRecord: &record.RoundRecord{Round: f.state.Rounds.Open(), Opened: f.state.Rounds.Opened, Clients: f.open}, closed: r.Until}
	rounds := r.rounds
	if !f.state.Rounds.Complete() {
		rounds = append(slices.Clone(rounds), open)
	}
	for _, c := range rounds {
		owing := owing(&f.run.Spec, c, c == open, len(trainers))
		for _, part := range c.Clients {
			if part.Rank >= 0 && part.Rank < len(trainers) {
				byRank[part.Rank] = append(byRank[part.Rank], r.split(c.Round, part)...)
			}
		}
		for _, rank := range owing {
			from := r.offset(c.Opened)
			if own := byRank[rank]; len(own) > 0 {
				from = max(from, own[len(own)-1].to)
			}
			byRank[rank] = append(byRank[rank], span{from, r.offset(c.closed), int32(c.Round), none, unreported})
		}
		if c != open && c.Round > 0 {
			notePace(trainers, c, owing)
		}
	}
	for rank, w := range trainers {
		tasks[w.WorkerID] = byRank[rank]
		w.pace.sum()
	}
	evaluator := record.WorkerID{Group: spec.EvaluateGroup}
	for _, entry := range f.journal {
		if record := entry.Round; entry.Kind == "score" && record != nil {
			from := r.offset(record.Opened)
			tasks[evaluator] = append(tasks[evaluator], span{from, from + seconds(record.Seconds), int32(record.Round), none, working})
		}
	}
	return tasks
}

// owing lists the ranks that a round has, or had when it closed, no update from. Where any worker
// may train any client, as in round 0, all may be at work on an open round, and a closed one
// blames nobody.
func owing(s *spec.Spec, c *commit, open bool, count int) (ranks []int) {
	reported := map[int]bool{}
	for _, part := range c.Clients {
		reported[part.Client] = true
	}
	missing := slices.DeleteFunc(clients.Selected(s, c.Round), func(client int) bool { return reported[client] })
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

// split divides a contribution into download, training and upload.
func (r *Report) split(number int, part record.Contribution) []span {
	from, to := r.offset(part.Start), r.offset(part.End)
	start := min(from+seconds(part.Download), to)
	end := max(to-seconds(part.Upload), start)
	n, client := int32(number), int32(part.Client)
	return slices.DeleteFunc([]span{
		{from, start, n, client, transferring}, {start, end, n, client, working}, {end, to, n, client, transferring},
	}, func(s span) bool { return s.to <= s.from })
}

// layOut draws a worker's line from left to right. What overlaps with the line so far is cut off: a
// successor job queues while the last attempt runs, and two hosts' times can differ a little.
func (r *Report) layOut(f facts, w *worker, tasks []span) {
	var drawnTo time.Duration
	add := func(s span) {
		s.from = max(s.from, drawnTo)
		if s.to > s.from {
			w.spans, drawnTo = append(w.spans, s), s.to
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

func (w *worker) totals() (t totals) {
	for _, s := range w.spans {
		t[s.activity] += s.to - s.from
	}
	return t
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
