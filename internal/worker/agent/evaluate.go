package agent

import (
	"path/filepath"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/round"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// evaluate scores models as they are published, oldest first. With nothing to do for
// idle_timeout it gives its place back; the next model brings a new job.
func (a *Agent) evaluate(exec executor.Executor) ending {
	home := a.Run.Home
	work := func(s *record.State) bool { return s.Rounds.Unscored() != nil || s.Rounds.Complete() }
	for a.await(home.Now(), home.Now().Add(a.Run.Spec.Federate.IdleTimeout.D()), work) {
		s := a.known()
		model := s.Rounds.Unscored()
		if model == nil {
			return ending{cause: record.Done}
		}
		end, err := a.score(exec, s, model)
		if end != nil {
			return *end
		} else if err != nil {
			a.Log.WithError(err).Debug("cannot evaluate, and will try again")
			a.pause(min(a.Config.Beat(), time.Second))
		}
	}
	return a.or(ending{})
}

func (a *Agent) score(exec executor.Executor, s *record.State, model *record.Model) (*ending, error) {
	home := a.Run.Home
	task := executor.Task{Key: model.File, State: a.ID.String(), Env: roundEnv(&a.Run.Spec, model.Round, 0), Timeout: a.Run.Spec.Federate.Timeout.D()}
	dir, err := a.taskDir(task.Key)
	if err != nil {
		return nil, err
	}
	defer a.clear(dir)
	if err := a.closer().Verify(s.Rounds, model); err != nil {
		return nil, err
	}
	task.Params, err = a.lend(model, dir)
	if err != nil {
		return nil, err
	}
	task.Result = filepath.Join(dir, "result.json")
	summary := record.RoundRecord{Opened: home.Now()}
	outcome := a.run(exec, task, nil)
	if outcome.Failure == "" && outcome.Err == nil && a.stopped.Err() == nil {
		result, err := a.readResult(task.Result)
		switch {
		case sys.Transient(err):
			return nil, err
		case err != nil:
			outcome.Failure = "wrote a bad " + err.Error()
		case len(result.metrics) == 0:
			outcome.Failure = `wrote no metrics to $FEDSUB_RESULT, as in {"metrics": {"accuracy": 0.9}},`
		default:
			summary.Metrics, summary.Seconds = result.metrics, home.Now().Sub(summary.Opened).Seconds()
			return nil, a.persist(a.stopped, "record the scores", func() error {
				next, err := a.closer().Score(model, summary, nil)
				if err == nil {
					a.progressed(outcome.Versions)
					_ = round.Tidy(a.Run, next) // or the next closer does
				}
				return err
			})
		}
	}
	// The ferry before this one may have scored the model meanwhile, and cleared the task's folder.
	if a.Machine.OutlivesAgent() && outcome.Err == nil {
		if next := a.look().Rounds.Unscored(); next == nil || next.File != model.File {
			return nil, nil
		}
	}
	return new(a.failed(outcome, " for the model of round "+task.Env["FEDSUB_ROUND"])), nil
}
