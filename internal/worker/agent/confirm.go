package agent

import "slices"

// A batch command may exit with 0 on a SIGTERM that has not reached its agent yet, so its success is
// recorded only after signalLag. A slot starts its next rank meanwhile, or short ranks would mostly wait.

// maxUnconfirmed bounds the ranks of a slot that have succeeded and are not on record as such.
// They are what runs again if the agent is killed.
const maxUnconfirmed = 4

// confirmSuccess waits for a signal that may be on its way, and returns how a command that exited with 0 has ended.
func (a *Agent) confirmSuccess(exitCode *int) ending {
	a.sleep(signalLag)
	return endingOfSuccess(exitCode, a.haltReason())
}

// confirmInBackground ends the current attempt, whose command has exited with 0, while the slot goes on.
func (a *Agent) confirmInBackground(exitCode *int) {
	id, mine, scratch := a.ID, a.currentAttempt(), a.scratch()
	work := new(backgroundWork)
	work.startUnlessBusy(a.Run.Home.Clock, func() {
		end := a.confirmSuccess(exitCode)
		if end.cause != "" {
			a.recordEnd(a.cachedState(), id, mine, end)
		}
		_ = a.Run.Home.FS.Remove(scratch)
	})
	unfinished := slices.DeleteFunc(a.slot.confirming, func(earlier *backgroundWork) bool { return !earlier.busy.Load() })
	a.slot.confirming = append(unfinished, work)
	// A disk that takes no records must not let the unrecorded ranks pile up.
	if len(a.slot.confirming) > maxUnconfirmed {
		a.slot.confirming[0].wait()
	}
}

// awaitConfirmations returns once every success of the slot is on record, with the last rank's ending as it then stands.
func (a *Agent) awaitConfirmations(last ending) ending {
	for _, work := range a.slot.confirming {
		work.wait()
	}
	if last.unconfirmed {
		return endingOfSuccess(last.exitCode, a.haltReason())
	}
	return last
}
