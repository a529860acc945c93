package agent

import (
	"fmt"
	"path/filepath"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// evaluate scores models as they are published, oldest first. With nothing to do for
// idle_timeout it ends, and the next model brings a new job.
func (a *Agent) evaluate(exec executor.Executor) ending {
	idleTimeout := a.Run.Spec.Federate.IdleTimeout.D()
	waitIsOver := func(s *record.State) bool { return s.Rounds.Unscored() != nil || s.Rounds.Complete() }
	for a.awaitState(a.now(), a.now().Add(idleTimeout), waitIsOver) {
		rounds := a.cachedState().Rounds
		model := rounds.Unscored()
		if model == nil {
			return ending{cause: record.Done}
		}
		end, err := a.scoreModel(exec, rounds, model)
		if end != nil {
			return *end
		}
		if err != nil {
			a.Log.WithError(err).Debug("cannot evaluate, and will try again")
			a.sleep(min(a.Config.Beat(), time.Second))
		}
	}
	return a.unlessHalted(ending{})
}

// scoreModel runs the command on one model, and records its scores. It returns an ending if the
// attempt is over, and an error if the model is to be tried again.
func (a *Agent) scoreModel(exec executor.Executor, rounds *record.Rounds, model *record.Model) (*ending, error) {
	dir, err := a.makeTaskDir(model.File)
	if err != nil {
		return nil, err
	}
	defer a.removeTaskDir(dir)
	if err := a.closer().Verify(rounds, model); err != nil {
		return nil, err
	}
	params, err := a.linkModel(model, dir)
	if err != nil {
		return nil, err
	}
	task := executor.Task{
		Key:     model.File,
		Env:     roundVariables(&a.Run.Spec, rounds, model.Round, 0),
		State:   a.ID.String(),
		Params:  params,
		Result:  filepath.Join(dir, "result.json"),
		Timeout: a.taskTimeout(),
	}
	start := a.now()
	outcome := a.runTask(exec, task, neverObsolete)
	if succeeded(outcome) && !a.halted() {
		result, err := a.readResult(task.Result)
		switch {
		case sys.Transient(err):
			return nil, err
		case err != nil:
			outcome.Failure = "wrote a bad " + err.Error()
		case len(result.metrics)+len(result.nan) == 0:
			outcome.Failure = `wrote no metrics to $FEDSUB_RESULT, as in {"metrics": {"accuracy": 0.9}},`
		default:
			scores := record.RoundRecord{Opened: start, Metrics: result.metrics, NaN: result.nan, Seconds: a.since(start).Seconds()}
			if result.stop != "" && a.Run.Format > 1 {
				scores.Stop = "the evaluator " + result.stop
			}
			return nil, a.recordScores(model, scores, outcome.Versions)
		}
	}
	// The agent before this one may have scored the model meanwhile, and removed the task's folder.
	if a.Machine.OutlivesAgent() && outcome.Err == nil && !a.isNextToScore(model) {
		return nil, nil
	}
	return new(a.explainFailure(outcome, fmt.Sprint(" for the model of round ", model.Round))), nil
}

func (a *Agent) recordScores(model *record.Model, scores record.RoundRecord, versions map[string]string) error {
	return a.retry(a.untilHalted, "record the scores", func() error {
		next, err := a.closer().Score(model, scores, nil)
		if err != nil {
			return err
		}
		a.noteProgress(versions)
		_ = round.Tidy(a.Run, next) // if this fails, the next closer does it
		return nil
	})
}

func (a *Agent) isNextToScore(model *record.Model) bool {
	next := a.readState().Rounds.Unscored()
	return next != nil && next.File == model.File
}
