package agent

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strconv"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round/clients"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// signalLag is how much sooner than its agent a command may get a SIGTERM that is sent to both.
const signalLag = 150 * time.Millisecond

// obsoleteFunc reports that the state has no more use for a piece of work.
type obsoleteFunc func(*record.State) bool

func neverObsolete(*record.State) bool { return false }

// whilePollingState does work, and polls the state beside it. The work's context ends if the agent
// is halted, or if the work becomes obsolete.
func (a *Agent) whilePollingState(obsolete obsoleteFunc, work func(context.Context)) {
	ctx, stopWork := context.WithCancelCause(a.untilHalted)
	stopPolling := a.inBackground(a.untilHalted, func(polling context.Context) {
		start := a.now()
		for a.Run.Home.Clock.Sleep(polling, sys.Backoff(a.since(start), 100*time.Millisecond)) == nil {
			s := a.readState()
			if !obsolete(s) {
				continue
			}
			if a.Run.Trains(a.ID.Group) && a.Run.TrainersAreDone(s.Rounds) {
				a.halt(ending{cause: record.Done, reason: "the last round closed without it"})
			}
			stopWork(command.Stop{Spare: true, Until: a.untilHalted})
		}
	})
	defer stopPolling()
	defer stopWork(nil)
	work(ctx)
}

func (a *Agent) runTask(exec executor.Executor, task executor.Task, obsolete obsoleteFunc) (outcome executor.Outcome) {
	a.whilePollingState(obsolete, func(ctx context.Context) {
		task.Confirm = func() { a.confirmOwner(ctx) }
		task.ConfirmOwner()
		outcome = exec.Run(ctx, task)
	})
	return outcome
}

// explainFailure returns the ending for a task that did not succeed. Before it blames the command
// it waits a moment, for a signal that is on its way, and so that a command which fails at once
// does not spin.
func (a *Agent) explainFailure(outcome executor.Outcome, during string) ending {
	if outcome.Err == nil {
		if a.inGang() {
			a.sleep(time.Second) // when one member of a gang ends, the others often fail for that reason alone
		}
		a.sleep(2 * signalLag)
		a.readState()
	}
	return a.unlessHalted(endingOfFailure(outcome, a.taskTimeout(), during))
}

// taskTimeout is zero if tasks have none.
func (a *Agent) taskTimeout() time.Duration {
	if a.Run.Spec.Federate == nil {
		return 0
	}
	return a.Run.Spec.Federate.Timeout.D()
}

// roundVariables tells a command which round and client its task is for.
func roundVariables(s *spec.Spec, rounds *record.Rounds, round, client int) map[string]string {
	return map[string]string{
		"FEDSUB_ROUNDS":  strconv.Itoa(rounds.Target),
		"FEDSUB_ROUND":   strconv.Itoa(round),
		"FEDSUB_CLIENT":  strconv.Itoa(client),
		"FEDSUB_CLIENTS": strconv.Itoa(clients.Count(s)),
		"FEDSUB_SEED":    strconv.FormatInt(clients.Seed(s, round, client), 10),
	}
}

// makeTaskDir makes the folder for one task's files. An agent that takes up a task finds the same one.
func (a *Agent) makeTaskDir(key string) (string, error) {
	dir := filepath.Join(a.scratch(), fmt.Sprintf("%x", xxh3.HashString(key)))
	err := a.Run.Home.FS.Mkdir(dir, 0o700)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return "", err
	}
	return dir, nil
}

// removeTaskDir removes a task's folder, unless another agent is taking the task up.
func (a *Agent) removeTaskDir(dir string) {
	halt := a.haltReason()
	detaching := halt != nil && halt.detach
	if !detaching {
		_ = a.Run.Home.FS.Remove(dir)
	}
}
