package reconcile

import (
	"testing"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
)

// suspect adds the machines of rentals that ended in doubt a minute ago.
func (w *world) suspect(doubt record.Doubt, machines ...int64) {
	for _, machine := range machines {
		w.State.Suspects = append(w.State.Suspects, record.Suspect{Machine: machine, Doubt: doubt, Reason: "it failed", Rented: ago(6 * time.Minute), Gone: ago(time.Minute)})
	}
}

func TestWhoIsBlamedForARental(t *testing.T) {
	const two = rented + "count: 2\n"
	imageFails := listing.Seen{Stage: listing.Ending, Cause: record.Lost, Detail: "is dead", Fatal: true}
	check(t, []row{
		{"a failed pull bans nothing, and the rental is kept for its log", rented, func(w *world) { w.list(w.job(spec.Vast, "main.0"), imageFails) },
			lines("job 1 stopping: rental 101 is dead", "ban", "cancel")},
		{"but not for long", rented, func(w *world) {
			job := w.list(w.job(spec.Vast, "main.0"), imageFails)
			job.Halt(ago(time.Minute), "it is dead")
			w.Run.DoubtMachine(job, record.ImageFailed)
		}, lines("cancel 1", "ban")},
		{"a run of the first format can note no doubt", rented, func(w *world) {
			w.Run.Format = 1
			w.list(w.job(spec.Vast, "main.0"), imageFails)
		}, lines("ban 7")},
		{"one suspect stops nothing", rented, func(w *world) { w.suspect(record.ImageFailed, 1) }, lines("hold", "ban", "want elsewhere main[0]")},
		{"nor two that failed differently", rented, func(w *world) {
			w.suspect(record.ImageFailed, 1)
			w.suspect(record.SSHFailed, 2)
		}, lines("hold", "ban")},
		{"nor two slow boots, nor lost bids", rented, func(w *world) {
			w.suspect(record.BootTooSlow, 1, 2)
			w.suspect(record.Outbid, 3, 4)
		}, lines("hold", "ban")},
		{"two that failed alike end a run that only rents", rented, func(w *world) { w.suspect(record.ImageFailed, 1, 2) },
			lines("phase errored: renting has stopped, as 2 machines failed alike and none is blamed: it failed. Check burst.image...", "ban")},
		{"unless a third is on its way", two, func(w *world) {
			w.suspect(record.ImageFailed, 1, 2)
			w.queued(spec.Vast, "main.0")
		}, lines("hold vast 1h0m0s final=false: renting has stopped...", "ban")},
		{"once that runs, they were to blame", two, func(w *world) {
			w.suspect(record.ImageFailed, 1, 2)
			w.running(spec.Vast, "main.0")
		}, lines("hold", "ban 1", "ban 2")},
		{"a rental that is still being checked clears no check", two, func(w *world) {
			w.suspect(record.CheckFailed, 1)
			w.running(spec.Vast, "main.0")
		}, lines("ban")},
		{"a lost bid is never held against its machine", two, func(w *world) {
			w.suspect(record.Outbid, 1)
			w.running(spec.Vast, "main.0")
		}, lines("ban")},
		{"a resume tries again", rented, func(w *world) {
			w.suspect(record.ImageFailed, 1, 2)
			w.State.Life++
		}, lines("hold", "ban", "want elsewhere main[0]")},
	})
}

func TestARankRestsUntilItOwesWork(t *testing.T) {
	const trainers = rented + "count: 2\nfederate: {rounds: 3, idle_timeout: 10m}\n"
	restedForLong := func(owesNothing bool, inboxRead string) func(*world) {
		return func(w *world) {
			w.running(spec.Vast, "main.0")
			w.State.Groups["main"].Resting = map[int]record.Rest{1: {Until: ago(time.Hour)}}
			w.State.Rounds.Inbox = "open"
			w.OwesNothing, w.InboxRead = map[int]bool{1: owesNothing}, inboxRead
		}
	}
	const bursting = federated + "burst: {budget: 10, after: 1s}\n"
	const successor = "want slurm main[0] after 1"
	lostItsJobAtHome := func(owesNothing bool, opened time.Duration) func(*world) {
		return func(w *world) {
			w.running(spec.Slurm, "main.0")
			w.ran(record.Limit, "main.1")
			w.queued(spec.Slurm, "main.1")
			w.State.Rounds.Inbox, w.State.Rounds.Opened = "open", ago(opened)
			w.OwesNothing, w.InboxRead = map[int]bool{1: owesNothing}, "open"
		}
	}
	check(t, []row{
		{"it reported at home, and waits behind a hung worker", bursting, lostItsJobAtHome(true, time.Hour), lines("resting main [1]", successor)},
		{"it reported at home in a round that is young", bursting, lostItsJobAtHome(true, time.Minute), lines("resting", "want elsewhere main[1]", successor)},
		{"it lost its job before it reported", bursting, lostItsJobAtHome(false, time.Hour), lines("resting", "want elsewhere main[1]", successor)},
		{"it has reported", trainers, restedForLong(true, "open"), lines("resting main [1]", "want")},
		{"it has not", trainers, restedForLong(false, "open"), lines("resting", "want elsewhere main[1]")},
		{"the inbox could not be read", trainers, restedForLong(false, ""), lines("resting main [1]", "want")},
	})
}
