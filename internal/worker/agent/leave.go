package agent

import (
	"context"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys"
)

// leave ticks if this agent's going gives the run something to do that nobody else would see to.
func (a *Agent) leave(end ending) {
	s := a.readState()
	if s == nil {
		return
	}
	if a.Run.Batch(a.ID.Group) && a.group().OwnsJob() && !a.Machine.Remote() {
		if !a.leaveOwnJob(end) {
			a.startTick(false)
			a.ticking.wait()
			a.awaitEndOfUselessSlots()
			return
		}
	} else if !a.leavingPackedJobNeedsTick(s, end) {
		return
	}
	a.tickThroughFaults(a.untilGone)
	if end.cause == record.Signalled && a.Run.Kind().ForgetsEndedJobs {
		a.explainSignal(a.untilGone, s)
	}
}

func (a *Agent) leavingPackedJobNeedsTick(s *record.State, end ending) bool {
	wentWrong := end.cause == record.Failed || end.cause == record.Unfit || end.cause == record.Lost
	return wentWrong || a.group().Leader || a.mayBeLastOfJob(s)
}

// tickThroughFaults repeats, for a while, a tick that the filesystem fails. No other may ever come.
func (a *Agent) tickThroughFaults(ctx context.Context) {
	start := a.now()
	for pause := 100 * time.Millisecond; ; pause = min(2*pause, 5*time.Second) {
		err := a.Tick(ctx, false)
		if !sys.Transient(err) || a.since(start) > a.Config.HeartbeatTimeout.D() {
			return
		}
		if a.Run.Home.Clock.Sleep(ctx, pause) != nil {
			return
		}
	}
}

// explainSignal has ticks find out whether the job was preempted or cancelled, while the backend
// still remembers it.
func (a *Agent) explainSignal(ctx context.Context, s *record.State) {
	const tries = 2
	for range tries {
		if !a.mayBeLastOfJob(s) {
			return
		}
		_ = a.Run.Home.Clock.Sleep(ctx, 550*time.Millisecond)
		_ = a.Tick(ctx, true)
		if a.signalIsExplained() {
			return
		}
	}
}

// signalIsExplained reports that the attempt's record could be read, and has a better cause than the signal.
func (a *Agent) signalIsExplained() bool {
	w, err := a.Run.Worker(a.ID).Read()
	if err != nil {
		return false
	}
	attempt := w.Value.In(a.Job)
	return attempt != nil && !attempt.Live() && attempt.Cause != record.Signalled
}

// mayBeLastOfJob reports that no other worker of the job is known to be live. One whose record
// cannot be read may have left, and a tick too many does no harm where one too few strands the run.
//
// Each agent records its own end before it asks, so at least one is told yes. Each starts at the
// worker after its own, and so seldom reads more than a few.
func (a *Agent) mayBeLastOfJob(s *record.State) bool {
	job := s.Job(a.Job)
	if job == nil || job.Slot {
		return true
	}
	ids := job.Workers()
	own := slices.Index(ids, a.ID)
	for _, id := range slices.Concat(ids[own+1:], ids[:own]) {
		w, err := a.Run.Worker(id).Read()
		if err == nil && w.Value.In(a.Job).Live() {
			return false
		}
	}
	return true
}
