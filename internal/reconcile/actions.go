package reconcile

import (
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/listing"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
)

// Action is an effect that a plan asks for. Each is safe to repeat, and to skip until the next tick.
type Action interface{ isAction() }

type (
	// BanMachine keeps the machine of a faulty rental from being rented again.
	BanMachine struct {
		Machine int64
		Since   time.Time
		Reason  string
	}
	// CancelJob asks a job's backend to end it.
	CancelJob struct {
		Job *record.Job
		// Others are further elements of its array, which the same call ends.
		Others []*record.Job
		// Unrecorded means that there is no room on the disk to note the cancel.
		Unrecorded bool
	}
	// RemoveJobFiles removes the folder of a job that never started.
	RemoveJobFiles struct{ Job *record.Job }
	// StartJob releases a job that is on hold, with the rest of its array, or sees to it that a remote one has a ferry.
	StartJob struct{ Job *record.Job }
	// TendRound does for the open round what the agents normally have done already: it closes the
	// round if that is due, and removes files that are no longer needed.
	TendRound struct {
		// FreeClients lets others train the clients of attempts that have ended.
		FreeClients bool
	}
	// WriteOutput writes the last model to federate.output, unless another process is at that.
	WriteOutput struct{}
	// CloseAccounts closes the accounts of the run's rentals that are gone. See CloseAccounts.In.
	CloseAccounts struct {
		Run   string
		State *record.State
		// BilledUntil has, by job number, the time of the cancel that ended the billing.
		BilledUntil map[int]time.Time
		// Dropped are the jobs that this plan has found gone.
		Dropped []*record.Job
	}
	// CleanUp removes what killed processes left of an ended run, and marks it as clean.
	// It must not be applied unless CloseAccounts has succeeded, since no tick comes after it.
	CleanUp struct{}
)

func (BanMachine) isAction()     {}
func (CancelJob) isAction()      {}
func (RemoveJobFiles) isAction() {}
func (StartJob) isAction()       {}
func (TendRound) isAction()      {}
func (CloseAccounts) isAction()  {}
func (WriteOutput) isAction()    {}
func (CleanUp) isAction()        {}

func (d *draft) actions() []Action {
	actions := d.bans()
	var toCancel []*record.Job
	for _, job := range d.State.Jobs {
		if d.cancelIsDue(job) && !d.backendWouldBlock(job) {
			toCancel = append(toCancel, job)
		}
	}
	actions = append(actions, cancelActions(toCancel)...)
	for _, job := range d.dropped {
		if declined(job) {
			actions = append(actions, RemoveJobFiles{job})
		}
	}
	started := map[int]bool{}
	for _, job := range d.State.Jobs {
		if d.startIsDue(job) && !started[job.RequestNumber()] {
			started[job.RequestNumber()] = true
			actions = append(actions, StartJob{job})
		}
	}
	if d.roundIsUnderWay() {
		actions = append(actions, TendRound{FreeClients: clients.AreTaken(&d.Run.Spec, d.State.Rounds.Open())})
	}
	if d.outputIsDue() {
		actions = append(actions, WriteOutput{})
	}
	if d.Run.Rents() {
		actions = append(actions, d.closeAccounts())
	}
	if d.nothingIsLeft() {
		actions = append(actions, CleanUp{})
	}
	return actions
}

func (d *draft) actionsIfUnrecorded() []Action {
	actions := d.bans()
	for _, job := range d.State.Jobs {
		if job.Kind().Billed && job.Halted() && job.HasID() {
			actions = append(actions, CancelJob{Job: job, Unrecorded: true})
		}
	}
	return actions
}

func (d *draft) bans() (actions []Action) {
	for _, job := range d.State.Jobs {
		if job.Kind().Billed && job.Faulty() && job.Remote.Doubt == "" && job.Step() != record.JobCancelling {
			actions = append(actions, BanMachine{Machine: job.Remote.Machine, Since: d.now, Reason: job.Stop})
		}
	}
	for _, suspect := range d.guilty {
		actions = append(actions, BanMachine{Machine: suspect.Machine, Since: d.now, Reason: suspect.Reason})
	}
	return actions
}

// timeToExit is how long an agent's process may take to exit after its attempt has ended.
const timeToExit = 5 * time.Second

// cancelIsDue reports whether to ask the backend to end a job now.
func (d *draft) cancelIsDue(job *record.Job) bool {
	switch job.Step() {
	case record.JobStopping:
		return d.hadTimeToStop(job) && !d.awaitsBootLog(job)
	case record.JobCancelling:
		return d.outlivedItsCancel(job)
	}
	return false
}

// hadTimeToStop lets agents stop by themselves first, so that commands get the signal that the user chose.
func (d *draft) hadTimeToStop(job *record.Job) bool {
	patience := d.Config.StopGrace.D() + timeToExit
	if job.Remote != nil && !job.Faulty() {
		patience += d.Run.FetchTime(job.Group())
	}
	if !job.HasStarted() || d.now.Sub(job.Stopped) > patience {
		return true
	}
	attempts := d.attemptsIn(job)
	if job.Kind().Billed {
		leaseNearlyOver := job.Remote.Lease.Sub(d.now) < d.leaseMargin()*2/3
		return attempts.live == 0 || leaseNearlyOver
	}
	willNotEndByItself := attempts.anyEnded(record.Lost) || d.now.Sub(attempts.lastEnd) > timeToExit
	return attempts.live == 0 && willNotEndByItself
}

// outlivedItsCancel reports a job that is still listed when it should be gone. One that is ending is
// left to that, unless it bills meanwhile.
func (d *draft) outlivedItsCancel(job *record.Job) bool {
	sighting := d.sight(job)
	if !sighting.listed {
		return false
	}
	if job.Kind().Billed {
		return d.listedAt(job).After(job.Cancelled.Add(record.ClockSlack))
	}
	patience := d.Config.StopGrace.D() + 2*record.ClockSlack
	return sighting.Stage != listing.Ending && d.listedAt(job).After(job.Cancelled.Add(patience))
}

// backendWouldBlock reports that each call to the job's backend would hang until it timed out.
func (d *draft) backendWouldBlock(job *record.Job) bool {
	l := d.Listings[job.Backend]
	return job.Kind().BlocksWhenDown && l != nil && l.Trouble != ""
}

func (d *draft) startIsDue(job *record.Job) bool {
	switch {
	case !job.HasID():
		return false
	case job.Step() == record.JobCancelling:
		return job.Kind().NamedHosts // it takes a ferry to clean up there
	case job.Remote != nil:
		return true // its ferry may have died
	}
	l := d.Listings[job.Backend]
	reachable := l != nil && l.Trouble == ""
	return !job.Released && !job.Halted() && reachable
}

func (d *draft) roundIsUnderWay() bool {
	s := d.State
	return s.Rounds != nil && !d.Run.TrainersAreDone(s.Rounds) && !s.Started.IsZero() && !s.Phase.Ended()
}

// nothingIsLeft reports that the run has ended, and has no job and no live attempt.
func (d *draft) nothingIsLeft() bool {
	return d.State.Phase.Ended() && len(d.State.Jobs) == 0 && !slices.ContainsFunc(d.Run.Workers(), d.isLive)
}
