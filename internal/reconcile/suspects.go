package reconcile

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
)

// A rental that fails in a way that the spec could explain makes its machine a suspect. If another rental
// gets further, the machine was to blame, and is banned. If another fails alike, the run stops renting.

const (
	triesBeforeStopping = 2
	// avoidedFor is how long a run keeps away from a suspect that can no longer be judged.
	avoidedFor = time.Hour
	// timeForBootLog is how long a rental that has failed to boot is kept, for its ferry to fetch the provider's log.
	timeForBootLog = 45 * time.Second

	rentingSubject = "renting"
	rentingStopped = "renting has stopped"
)

// likelyMistakes say what to look at when two machines fail alike. Two slow boots are too common to mean anything.
var likelyMistakes = map[record.Doubt]string{
	record.ImageFailed: "Check burst.image, its burst.login if it is private, and that burst.disk has room for it",
	record.SSHFailed:   "Check that this machine may connect to high ports, or else set `ssh_options: [-J, gateway]` in the configuration",
	record.CheckFailed: "Check precheck, and that burst.image suits the GPUs that burst.gpu allows",
}

// blameDeadRental draws the consequences for the machine of a rental that its provider lists as dead.
func blameDeadRental(d *draft, job *record.Job, seen listing.Seen) {
	switch {
	case seen.Cause == record.Preempted:
		d.Run.DoubtMachine(job, record.Outbid)
	case seen.Fatal:
		d.Run.DoubtMachine(job, record.ImageFailed)
	default:
		job.BlameMachine()
	}
}

// blameLateMachine does so for a machine that was not ready within boot_timeout.
func blameLateMachine(d *draft, job *record.Job) {
	if strings.HasPrefix(job.Remote.Doing, record.AwaitingSSH) {
		job.Stop += "; it was " + job.Remote.Doing
		d.Run.DoubtMachine(job, record.SSHFailed)
		return
	}
	d.Run.DoubtMachine(job, record.BootTooSlow)
}

// blameForAttempt does so for a machine whose worker has left it.
func blameForAttempt(d *draft, job *record.Job, last *record.Attempt) {
	checkIsUsers := !d.Run.Spec.Group(job.Group()).Precheck.IsZero() || strings.Contains(last.Reason, record.KernelFailure)
	switch {
	case last.Cause == record.Unfit && checkIsUsers:
		d.Run.DoubtMachine(job, record.CheckFailed)
	case last.Cause == record.Lost && job.Remote.Bid > 0: // the listing may have yet to show the lost bid
		d.Run.DoubtMachine(job, record.Outbid)
	case last.Cause == record.Unfit || last.Cause == record.Lost:
		job.BlameMachine()
	}
}

// noteSuspect remembers the machine of a dropped job, if that ended in doubt.
func noteSuspect(d *draft, job *record.Job) {
	if job.Remote == nil || job.Remote.Doubt == "" {
		return
	}
	if job.Remote.Doubt == record.Outbid && job.HasStarted() {
		return // a new bid on the same machine is as good as any
	}
	d.State.Suspects = append(d.State.Suspects, record.Suspect{
		Machine: job.Remote.Machine, Doubt: job.Remote.Doubt, Reason: job.Stop, Life: d.State.Life, Rented: job.Created, Gone: d.now,
	})
}

// judgeSuspects bans the suspects that were to blame, and stops renting while the spec seems to be.
func judgeSuspects(d *draft) {
	var kept []record.Suspect
	alike := map[record.Doubt]int{}
	mistake := ""
	for _, suspect := range d.State.Suspects {
		switch {
		case suspect.Doubt == record.Outbid || suspect.Life != d.State.Life:
			if d.now.Sub(suspect.Gone) < avoidedFor {
				kept = append(kept, suspect)
			}
		case d.anotherGotFurther(suspect):
			d.guilty = append(d.guilty, suspect)
		default:
			kept = append(kept, suspect)
			alike[suspect.Doubt]++
			if alike[suspect.Doubt] == triesBeforeStopping && likelyMistakes[suspect.Doubt] != "" {
				mistake = describeMistake(suspect)
			}
		}
	}
	d.State.Suspects = kept
	holdForMistake(d, mistake)
}

func describeMistake(last record.Suspect) string {
	return fmt.Sprintf("%s, as %d machines failed alike and none is blamed: %s. %s; `fedsub resume` continues an ended run, and its --set changes keys such as burst.image",
		rentingStopped, triesBeforeStopping, last.Reason, likelyMistakes[last.Doubt])
}

// holdForMistake keeps a hold on renting for as long as there is a mistake.
func holdForMistake(d *draft, mistake string) {
	rentals, hold := kind.Rentals().Name, d.State.RentalHold()
	heldForMistake := strings.HasPrefix(hold.Reason, rentingStopped)
	if mistake == "" || d.State.Phase.Ended() {
		if heldForMistake {
			delete(d.State.Holds, rentals)
		}
		delete(d.State.Troubles, rentingSubject)
		return
	}
	// A rental that is still on its way may yet show that the spec is sound.
	mayBeRefuted := slices.ContainsFunc(d.State.Jobs, func(job *record.Job) bool { return job.Kind().Billed && !job.Halted() })
	next := record.FinalHold(d.now, mistake)
	next.Final = !mayBeRefuted
	halfOver := hold.Until.Sub(d.now) < next.Until.Sub(d.now)/2
	if !heldForMistake || hold.Final != next.Final || halfOver {
		d.State.Pause(d.now, rentals, next)
	}
	if !d.Run.Kind().Billed { // a run that can only rent errors with this reason
		d.State.Trouble(d.now, rentingSubject, mistake)
	}
}

// anotherGotFurther reports that some rental has lately passed the step at which the suspect failed.
func (d *draft) anotherGotFurther(suspect record.Suspect) bool {
	for _, worker := range d.Workers {
		for _, a := range worker.Attempts {
			sinceSuspect := a.Live() || a.End.After(suspect.Rented)
			if a.Kind().Billed && sinceSuspect && d.gotPast(a, suspect) {
				return true
			}
		}
	}
	return false
}

// gotPast reports that an attempt on a rental clears the spec of the suspect's failure.
func (d *draft) gotPast(a *record.Attempt, suspect record.Suspect) bool {
	switch suspect.Doubt {
	case record.ImageFailed: // a tag or a token may have gone since an older rental pulled it
		return a.Start.After(suspect.Rented.Add(-d.Run.Burst().BootTimeout.D()))
	case record.CheckFailed:
		job := d.State.Job(a.Job)
		runsItsCommand := a.Live() && job != nil && job.Remote.Doing == string(record.Running)
		return runsItsCommand || a.Progress || a.Cause == record.Done || a.Cause == record.Failed
	}
	return true
}

// awaitsBootLog reports a rental that has failed to boot, and whose ferry has yet to fetch the log of that.
func (d *draft) awaitsBootLog(job *record.Job) bool {
	if !job.Kind().Billed || !job.Faulty() || job.HasStarted() || job.Remote.Over {
		return false
	}
	sighting := d.sight(job)
	failedToBoot := sighting.Stage == listing.Ending || job.Remote.Doubt != ""
	return sighting.listed && failedToBoot && d.now.Sub(job.Stopped) < timeForBootLog && !d.leaseIsEnding(job)
}
