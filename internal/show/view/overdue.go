package view

import (
	"fmt"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
)

// A worker is overdue after so many typical rounds, but never sooner than leastOverdue.
const (
	roundsUntilOverdue = 3
	leastOverdue       = 10 * time.Second
)

// addOverdue names the running workers that the open round has waited far too long for. The time left is then unknown.
func (w *Watcher) addOverdue(status *Status, inbox round.Source, opened, now time.Time) {
	limit := w.overdueAfter(status)
	if limit == 0 || now.Sub(opened) <= limit {
		return
	}
	for _, rank := range inbox.OwingRanks() {
		id := record.WorkerID{Group: w.run.Spec.Federate.Group, Rank: rank}
		if w.hasRunFor(id, limit, now) {
			status.Overdue = append(status.Overdue, id.String())
		}
	}
	if len(status.Overdue) == 0 {
		return
	}
	status.SecondsLeft = 0
	status.OverdueNote = describeOverdue(status.Overdue, status.Round+1, now.Sub(opened), w.history.typicalRound())
	if status.Reason != "" {
		status.Reason = "; " + status.Reason
	}
	status.Reason = status.OverdueNote + status.Reason
}

// hasRunFor is false of a worker that has gone silent, since a tick replaces that one.
func (w *Watcher) hasRunFor(id record.WorkerID, span time.Duration, now time.Time) bool {
	worker := w.workers[id]
	if worker == nil || !worker.Last().Live() {
		return false
	}
	return now.Sub(worker.Last().Start) > span && now.Sub(worker.Last().Beat) < w.run.Config.HeartbeatTimeout.D()
}

// overdueAfter is zero if there is nothing to go by: no round has been timed, and nobody has reported.
func (w *Watcher) overdueAfter(status *Status) time.Duration {
	if len(w.history.seconds) > 0 {
		return max(seconds(roundsUntilOverdue*w.history.typicalRound()), leastOverdue)
	}
	if status.Reported > 0 {
		return w.run.Spec.Federate.IdleTimeout.D()
	}
	return 0
}

func describeOverdue(workers []string, round int, open time.Duration, typicalSeconds float64) string {
	const mostNamed = 3
	names := workers
	if len(workers) > mostNamed {
		names = append(workers[:mostNamed:mostNamed], fmt.Sprint(len(workers)-mostNamed, " more"))
	}
	note := fmt.Sprintf("%s %s overdue: round %d has been open for %s",
		english.WordSeries(names, "and"), english.PluralWord(len(workers), "is", "are"), round, Span(open))
	if typicalSeconds > 0 {
		note += ", and most take " + Span(max(seconds(typicalSeconds), time.Second))
	}
	return note
}
