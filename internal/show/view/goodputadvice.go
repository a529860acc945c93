package view

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
)

const (
	// dropsForAdvice is how many of a worker's updates in a row must have gone unused.
	dropsForAdvice = 3
	// unevenShare is the share of a round that workers must sit out, for want of a client, before that is named.
	unevenShare = 0.15
)

// adviseOnDrops names the worker whose updates have gone unused for longest, if any keep doing so.
func adviseOnDrops(f *spec.Federate, uses []timeUse) string {
	worst := slices.MaxFunc(uses, func(a, b timeUse) int { return cmp.Compare(a.MissedInARow, b.MissedInARow) })
	if worst.MissedInARow < dropsForAdvice {
		return ""
	}
	return fmt.Sprintf("the last %d tasks of %s were not used, %s", worst.MissedInARow, worst.id, causeOfDrops(f, worst))
}

func causeOfDrops(f *spec.Federate, worker timeUse) string {
	switch {
	case f.Async != nil:
		return "since they were too stale; raise federate.async.max_staleness or federate.async.buffer"
	case worker.Transfer > worker.Training:
		return "since rounds close while its model is on the way; " + cureForTransfers(f)
	case f.Pace > 0:
		return "since rounds close without it; have its script stop at task.due(), or raise federate.grace"
	}
	return "since rounds close without it; federate.pace gives every worker the same time, and federate.async uses late updates"
}

// loss is a share of the workers' time that did not go into the model.
type loss struct {
	share float64
	cause string
}

func (u timeUse) trainingShare() float64 { return u.Training / u.Elapsed }
func (u timeUse) transferShare() float64 { return u.Transfer / u.Elapsed }
func (u timeUse) busyShare() float64     { return (u.Training + u.Transfer + u.Scoring) / u.Elapsed }

func meanShare(uses []timeUse, share func(timeUse) float64) (mean float64) {
	for _, u := range uses {
		mean += share(u) / float64(len(uses))
	}
	return mean
}

func withLargestShare(uses []timeUse, share func(timeUse) float64) timeUse {
	return slices.MaxFunc(uses, func(a, b timeUse) int { return cmp.Compare(share(a), share(b)) })
}

// causeOfLowGoodput names the largest loss.
func causeOfLowGoodput(s *spec.Spec, uses []timeUse, goodput float64) string {
	losses := lossesInStep(s, uses)
	if s.Federate.Async != nil {
		losses = lossesWithAsync(s.Federate, uses)
	}
	if worst := slices.MaxFunc(uses, func(a, b timeUse) int { return a.Missed - b.Missed }); worst.Missed > 0 {
		unused := meanShare(uses, timeUse.trainingShare) - goodput
		losses = append(losses, loss{unused, fmt.Sprintf("%s of %s went unused, %s", Count(worst.Missed, "task"), worst.id, causeOfDrops(s.Federate, worst))})
	}
	return slices.MaxFunc(losses, func(a, b loss) int { return cmp.Compare(a.share, b.share) }).cause
}

// lossesInStep goes by the slowest worker, since a round lasts as long as that one takes.
func lossesInStep(s *spec.Spec, uses []timeUse) []loss {
	slowest := withLargestShare(uses, timeUse.busyShare)
	return []loss{
		{slowest.transferShare(), causeOfTransfers(s.Federate, slowest)},
		{slowest.trainingShare() - meanShare(uses, timeUse.trainingShare), causeOfWaiting(s, slowest)},
		{slowest.Scoring / slowest.Elapsed, "much goes on scoring; raise federate.evaluate.every, or lower federate.evaluate.clients"},
		{1 - slowest.busyShare(), "most of the rest goes on starting up and on closing rounds; train for longer in each round, as with a longer federate.pace"},
	}
}

// lossesWithAsync goes by all workers, since none waits for another.
func lossesWithAsync(f *spec.Federate, uses []timeUse) []loss {
	return []loss{
		{meanShare(uses, timeUse.transferShare), causeOfTransfers(f, withLargestShare(uses, timeUse.transferShare))},
		{1 - meanShare(uses, timeUse.busyShare), "most of the rest goes on starting up and on closing rounds; train for longer in each task, or raise federate.async.buffer"},
	}
}

func causeOfTransfers(f *spec.Federate, worker timeUse) string {
	return fmt.Sprintf("%s spends %.0f%% of its time moving models; %s", worker.id, 100*worker.transferShare(), cureForTransfers(f))
}

func cureForTransfers(f *spec.Federate) string {
	switch {
	case f.Compress != spec.CompressInt4:
		return "federate.compress: int4 moves up to 8 times fewer bytes"
	case f.Async != nil && f.Pace == 0:
		return "longer tasks would move them less often"
	}
	return "a longer federate.pace would move them less often"
}

func causeOfWaiting(s *spec.Spec, slowest timeUse) string {
	workers, perRound := s.Group(s.Federate.Group).Count, len(clients.Selected(s, 1))
	turns := (perRound + workers - 1) / workers
	sitOut := 1 - float64(perRound)/float64(turns*workers)
	switch {
	case sitOut >= unevenShare && clients.Pooled(s):
		return fmt.Sprintf("%s cannot share a round's %s evenly; set count to a number that divides %d", Count(workers, "worker"), Count(perRound, "client"), perRound)
	case sitOut >= unevenShare:
		return fmt.Sprintf("a round draws only %d of the %d workers; with federate.clients: %[2]d, a count of %[1]d could train them all", perRound, workers)
	case s.Federate.Pace > 0:
		return fmt.Sprintf("the others wait for %s; have the script stop at task.due(), or after $FEDSUB_PACE seconds", slowest.id)
	}
	return fmt.Sprintf("the others wait for %s; federate.pace gives every worker the same time, and with federate.async nobody waits", slowest.id)
}
