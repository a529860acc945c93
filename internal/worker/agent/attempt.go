package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// runAttempt runs the current attempt, and returns how it ended.
func (a *Agent) runAttempt() ending {
	a.readState() // the claim may have been decided on a state that is old by now
	attempt := a.currentAttempt()
	err := a.retry(a.untilHalted, "make a scratch folder", a.makeScratch)
	if err != nil {
		return a.unlessHalted(lostTo(err))
	}
	exec := a.Machine.Open(&attempt)
	a.setExecutor(exec, false)
	end := a.runTasks(exec)
	a.setExecutor(exec, true)
	return a.closeExecutor(exec, end)
}

// scratch is the current attempt's folder.
func (a *Agent) scratch() string { return a.Run.Scratch(a.ID, a.currentAttempt().N) }

// makeScratch makes the scratch folder. It makes missing parents too, but not those of a deleted run.
func (a *Agent) makeScratch() error {
	err := a.Run.Home.FS.Mkdir(a.scratch(), 0o700)
	switch {
	case errors.Is(err, fs.ErrExist):
		return nil
	case errors.Is(err, fs.ErrNotExist) && !a.Run.Missing():
		return store.MkdirAll(a.Run.Home.FS, a.scratch())
	}
	return err
}

func (a *Agent) setExecutor(exec executor.Executor, tasksOver bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.exec, a.tasksOver = exec, tasksOver
}

// runTasks checks the machine, and then does the work of the worker's group.
func (a *Agent) runTasks(exec executor.Executor) ending {
	var err error
	a.whilePollingState(neverObsolete, func(ctx context.Context) { err = exec.Check(ctx) })
	switch {
	case err != nil:
		return a.unlessHalted(endingOfError(err, record.Unfit, fmt.Sprintf("%s failed the GPU check: ", a.Host)))
	case a.Run.Trains(a.ID.Group):
		return a.train(exec)
	case a.Run.Evaluates(a.ID.Group):
		return a.evaluate(exec)
	}
	return a.runBatch(exec)
}

// closeExecutor ends the command and fetches its outputs. It returns end, unless that fetch spoils a success.
func (a *Agent) closeExecutor(exec executor.Executor, end ending) ending {
	ctx, stopCommand := context.WithCancelCause(a.untilHalted)
	defer stopCommand(nil)
	// A resident program gets time to end by itself only if it has done all its tasks.
	didAllTasks := end.cause == record.Done || end.cause == record.Moved
	if !didAllTasks && !end.detach {
		stopCommand(command.Stop{Signal: end.signal})
	}
	err := exec.Close(ctx)
	if err == nil || end.cause != record.Done {
		return end
	}
	end = a.unlessHalted(endingOfError(err, record.Failed, "its outputs could not be fetched: "))
	end.final = end.cause == record.Failed && a.Run.Batch(a.ID.Group)
	return end
}

// noteProgress notes that the attempt has delivered something, and with which versions.
func (a *Agent) noteProgress(versions map[string]string) {
	note := func(attempt *record.Attempt) { attempt.Progress, attempt.Versions = true, versions }
	a.mu.Lock()
	first := !a.attempt.Progress
	note(a.attempt)
	a.mu.Unlock()
	if first {
		_ = a.changeAttempt(note) // if this fails, finish records it
	}
}
