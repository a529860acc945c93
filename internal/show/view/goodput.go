package view

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

const (
	// lowGoodput is where advice begins, once there are enough rounds and seconds for the figure to mean anything.
	lowGoodput      = 0.7
	roundsForAdvice = 3
	timeForAdvice   = 10 * time.Second
)

// timeUse is where one trainer's time went, in seconds.
type timeUse struct {
	id record.WorkerID
	// held is all the time that its attempts ran, up to the last commit.
	held float64
	record.Effort
}

// timeUseOf adds up a trainer's attempts.
func timeUseOf(id record.WorkerID, w *record.Worker, rounds *record.Rounds) timeUse {
	use := timeUse{id: id}
	for _, a := range w.Attempts {
		end := rounds.Opened
		if !a.Live() && a.End.Before(end) {
			end = a.End
		}
		use.held += max(end.Sub(a.Start).Seconds(), 0)
		use.add(a.Effort)
		if a.Effort.Training > 0 {
			use.MissedInARow = a.Effort.MissedInARow
		}
	}
	taken := rounds.Taken[id.Rank]
	use.Missed += taken.Dropped
	use.MissedInARow = max(use.MissedInARow, taken.InARow)
	return use
}

func (u *timeUse) add(e record.Effort) {
	u.Training += e.Training
	u.Scoring += e.Scoring
	u.Elapsed += e.Elapsed
	u.Transfer += e.Transfer
	u.Sent += e.Sent
	u.Received += e.Received
	u.Missed += e.Missed
}

// addGoodput says how much of the trainers' time has gone into the model, and what would raise that.
func (w *Watcher) addGoodput(status *Status, rounds *record.Rounds) {
	f, model := w.run.Spec.Federate, rounds.Newest()
	if model == nil || model.Trained == 0 || w.dropped == nil {
		return
	}
	var uses []timeUse
	var all timeUse
	for _, id := range record.Members(w.run.Spec.Group(f.Group)) {
		uses = append(uses, timeUseOf(id, w.workers[id], rounds))
	}
	for _, use := range slices.Concat(uses, w.timeUseOfDropped(rounds)) {
		all.held += use.held
		all.add(use.Effort)
	}
	if all.held == 0 {
		return
	}
	goodput := min(model.Trained/all.held, 1)
	status.Goodput, status.Sent, status.Received, status.Dropped = &goodput, all.Sent, all.Received, all.Missed
	status.GoodputAdvice = adviseOnDrops(f, uses)
	longEnough := rounds.Committed() >= roundsForAdvice && all.held/float64(len(uses)) >= timeForAdvice.Seconds()
	// An effort is as old as its heartbeat, so a young worker has none on record.
	onRecord := slices.DeleteFunc(slices.Clone(uses), func(u timeUse) bool { return u.Elapsed == 0 })
	if status.GoodputAdvice == "" && goodput < lowGoodput && longEnough && len(onRecord) > 0 {
		status.GoodputAdvice = fmt.Sprintf("only %.0f%% of the workers' time is training that is used: %s", 100*goodput, causeOfLowGoodput(&w.run.Spec, onRecord, goodput))
	}
}

// timeUseOfDropped is for the trainers that a resume has dropped, whose training is still in the model.
func (w *Watcher) timeUseOfDropped(rounds *record.Rounds) (uses []timeUse) {
	for _, id := range slices.SortedFunc(maps.Keys(w.dropped), func(a, b record.WorkerID) int { return a.Rank - b.Rank }) {
		uses = append(uses, timeUseOf(id, w.dropped[id], rounds))
	}
	return uses
}
