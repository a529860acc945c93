package agent

import (
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// runBatch runs the command once.
func (a *Agent) runBatch(exec executor.Executor) ending {
	task := executor.Task{Key: "batch", State: a.ID.String()}
	if a.inGang() {
		env, err := a.awaitGang()
		if err != nil {
			return a.unlessHalted(lostTo(err))
		}
		task.Env = env
	}
	if followsTraining(&a.Run.Run, a.ID.Group) {
		model, err := a.lendFinishedModel()
		if err != nil {
			return a.unlessHalted(ending{cause: record.Failed, reason: "the model is damaged: " + err.Error(), final: true})
		}
		task.Params, task.Finished = model, true
	}
	if a.halted() {
		return a.unlessHalted(ending{})
	}
	outcome := a.runTask(exec, task, neverObsolete)
	a.mu.Lock()
	a.attempt.Progress = outcome.Saved
	warned := a.warned
	a.mu.Unlock()
	switch {
	case warned && outcome.Err == nil:
		// A command that saves its state and exits 0 looks the same as one that has finished.
		return a.unlessHalted(ending{cause: record.Limit, reason: "its job reached its time limit", exitCode: outcome.ExitCode})
	case !succeeded(outcome):
		return a.excuseIfDiskFull(a.explainFailure(outcome, ""))
	}
	if a.slot != nil {
		return ending{cause: record.Done, exitCode: outcome.ExitCode, unconfirmed: true}
	}
	return a.confirmSuccess(outcome.ExitCode)
}

// excuseIfDiskFull keeps a command that failed for lack of room from spending a retry. It runs
// again once there is room. A remote command does not write to the disk in question.
func (a *Agent) excuseIfDiskFull(end ending) ending {
	noRoom := a.Run.Room(0)
	if noRoom != nil && end.cause == record.Failed && !a.Machine.Remote() {
		end.cause = record.Lost
		end.reason += ", with " + noRoom.Error()
	}
	return end
}
