package reconcile

import (
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/internal/record"
)

// A false start is a job that ends before any of its workers has started. These are how many a group
// may have in a row. Rentals get more, as a bad machine says little about the next.
const (
	maxFalseStarts       = 3
	maxRentalFalseStarts = 8
)

// dropEndedJob takes an ended job off the state, and draws the consequences for the run.
func dropEndedJob(d *draft, job *record.Job, fate fate) {
	d.State.Drop(job.N)
	d.dropped = append(d.dropped, job)
	delete(d.State.Troubles, job.String())
	noteSuspect(d, job)
	switch {
	case declined(job):
	case job.Halted() && !job.HasStarted() && !speaksForRequest(job):
	case job.Halted():
		d.State.Log(d.now, "job", "%s is gone: %s", job, job.Stop)
	default:
		d.State.Log(d.now, "job", "%s %s", job, fate.Detail)
	}
	unexpected := !job.Halted() && d.workIsLeftFor(job)
	phase, reason := d.runEndedBy(job, fate, unexpected)
	if phase == record.Aborted && d.cancelsOneElement(job) {
		noteCancelledElement(d, job)
	} else if phase != "" {
		d.State.Enter(d.now, phase, reason)
	}
	countFalseStarts(d, job, fate, unexpected)
}

// declined reports a job that only found its host busy or away. That can go on for weeks, so such
// a job leaves no trace but the reason in the host's record.
func declined(job *record.Job) bool { return job.Kind().NamedHosts && !job.HasStarted() }

// runEndedBy returns the phase in which a job's end leaves the run, or nothing if the run goes on.
// unexpected means that fedsub did not stop the job, and that some of its workers have work left.
func (d *draft) runEndedBy(job *record.Job, fate fate, unexpected bool) (record.Phase, string) {
	cancelled := d.attemptsIn(job).ended[record.Cancelled]
	switch {
	case cancelled != nil:
		return record.Aborted, cancelled.Reason
	case !unexpected:
		return "", ""
	case fate.Cause == record.Cancelled:
		return record.Aborted, fmt.Sprintf("%s was cancelled outside fedsub", job)
	case fate.vanished && job.Kind().ForgetsEndedJobs && !job.HasStarted():
		return record.Aborted, fmt.Sprintf("%s left the queue without starting, most likely by scancel; `fedsub resume` submits it again", job)
	case fate.Fatal:
		return record.Errored, fmt.Sprintf("%s %s: it could not be run before slurm.deadline", job, fate.Detail)
	}
	return "", ""
}

func countFalseStarts(d *draft, job *record.Job, fate fate, unexpected bool) {
	group, attempts := d.State.Groups[job.Group()], d.attemptsIn(job)
	workerStarted := attempts.count > 0 && !attempts.anyEnded(record.Unfit)
	badRental := job.Kind().Billed && job.Faulty()
	diedEarly := attempts.count == 0 && unexpected && job.Remote == nil && fate.Cause != record.Preempted
	switch {
	case workerStarted:
		delete(group.FalseStarts, job.Backend)
	case badRental:
		if group.AddFalseStart(job.Backend) >= maxRentalFalseStarts {
			reason := fmt.Sprintf("%d rentals in a row were of no use; the last because %s", maxRentalFalseStarts, job.Stop)
			d.State.Pause(d.now, job.Backend, record.FinalHold(d.now, reason))
		}
	case diedEarly && job.Array != 0 && !d.failsAsAWhole(job):
	case diedEarly && fate.Cause == record.Limit && d.hasDroppedSibling(job): // one hung filesystem stalls them all
	case diedEarly && (job.Slot || slices.ContainsFunc(job.Workers(), d.isPending)):
		if group.AddFalseStart(job.Backend) >= maxFalseStarts {
			d.State.Enter(d.now, record.Errored, fmt.Sprintf(
				"%d jobs in a row ended before a worker started; the last, %s, %s. %s",
				maxFalseStarts, job, fate.Detail, d.falseStartAdvice(job)))
		}
	}
}

func (d *draft) falseStartAdvice(job *record.Job) string {
	const doctor = "`fedsub doctor --submit` tests the nodes"
	if d.WrongArchitecture[job.N] {
		return wrongArchitectureAdvice
	}
	if d.Run.Spec.Group(job.Group()).Script != nil {
		return "Slurm ends a script so if it cannot open the file of its --output, --error or --input; " + doctor
	}
	return fmt.Sprintf("Its output is in %s, and %s", d.JobLog(job), doctor)
}

// failsAsAWhole reports that an element which died early counts against its group. One bad node can
// swallow many elements in a moment, so only one counts in a tick, and none while others run.
func (d *draft) failsAsAWhole(job *record.Job) bool {
	othersRun := slices.ContainsFunc(d.State.Jobs, func(other *record.Job) bool { return areSiblings(job, other) && other.HasStarted() })
	return !othersRun && !d.hasDroppedSibling(job)
}

// hasDroppedSibling reports that this tick has already found another of the group's jobs ended.
func (d *draft) hasDroppedSibling(job *record.Job) bool {
	return slices.ContainsFunc(d.dropped, func(other *record.Job) bool { return areSiblings(job, other) })
}

func areSiblings(a, b *record.Job) bool {
	return a != b && a.Group() == b.Group()
}
