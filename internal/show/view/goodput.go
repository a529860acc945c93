package view

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

const (
	// lowGoodput is where advice begins, once there are enough rounds and seconds for the figure to mean anything.
	lowGoodput      = 0.7
	roundsForAdvice = 3
	timeForAdvice   = 10 * time.Second
	// dropsForAdvice is how many of a worker's updates in a row must have gone unused.
	dropsForAdvice = 3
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
	if model == nil || model.Trained == 0 {
		return
	}
	var uses []timeUse
	var all timeUse
	for _, id := range record.Members(w.run.Spec.Group(f.Group)) {
		use := timeUseOf(id, w.workers[id], rounds)
		uses = append(uses, use)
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
		status.GoodputAdvice = fmt.Sprintf("only %.0f%% of the workers' time is training that is used: %s", 100*goodput, causeOfLowGoodput(f, onRecord))
	}
}

// adviseOnDrops names the worker whose updates have gone unused for longest, if any keep doing so.
func adviseOnDrops(f *spec.Federate, uses []timeUse) string {
	worst := slices.MaxFunc(uses, func(a, b timeUse) int { return cmp.Compare(a.MissedInARow, b.MissedInARow) })
	if worst.MissedInARow < dropsForAdvice {
		return ""
	}
	fact := fmt.Sprintf("the last %d tasks of %s were not used", worst.MissedInARow, worst.id)
	switch {
	case f.Async != nil:
		return fact + ", since they were too stale; raise federate.async.max_staleness or federate.async.buffer"
	case worst.Transfer > worst.Training:
		return fact + ", since rounds close while its model is on the way; " + cureForTransfers(f)
	case f.Pace > 0:
		return fact + ", since rounds close without it; have its script stop at task.due(), or raise federate.grace"
	}
	return fact + ", since rounds close without it; federate.pace gives every worker the same time, and federate.async uses late updates"
}

// causeOfLowGoodput names the largest loss. A round lasts as long as its slowest worker takes, so that
// is the one whose time tells.
func causeOfLowGoodput(f *spec.Federate, uses []timeUse) string {
	busy := func(u timeUse) float64 { return (u.Training + u.Transfer + u.Scoring) / u.Elapsed }
	slowest := slices.MaxFunc(uses, func(a, b timeUse) int { return cmp.Compare(busy(a), busy(b)) })
	meanTraining := 0.0
	for _, u := range uses {
		meanTraining += u.Training / u.Elapsed / float64(len(uses))
	}
	type loss struct {
		share float64
		cause string
	}
	transfer := slowest.Transfer / slowest.Elapsed
	losses := []loss{
		{transfer, fmt.Sprintf("%s spends %.0f%% of its time moving models; %s", slowest.id, 100*transfer, cureForTransfers(f))},
		{slowest.Training/slowest.Elapsed - meanTraining, fmt.Sprintf("the others wait for %s; %s", slowest.id, cureForWaiting(f))},
		{slowest.Scoring / slowest.Elapsed, "much goes on scoring; raise federate.evaluate.every, or lower federate.evaluate.clients"},
		{1 - busy(slowest), "most of the rest goes on starting up and on closing rounds; train for longer in each round, as with a longer federate.pace"},
	}
	return slices.MaxFunc(losses, func(a, b loss) int { return cmp.Compare(a.share, b.share) }).cause
}

func cureForTransfers(f *spec.Federate) string {
	if f.Compress != spec.CompressInt4 {
		return "federate.compress: int4 moves up to 8 times fewer bytes"
	}
	return "a longer federate.pace would move them less often"
}

func cureForWaiting(f *spec.Federate) string {
	if f.Pace > 0 {
		return "have the script stop at task.due(), or after $FEDSUB_PACE seconds"
	}
	return "federate.pace gives every worker the same time, and with federate.async nobody waits"
}
