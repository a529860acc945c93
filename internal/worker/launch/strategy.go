package launch

import (
	"path/filepath"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/agent"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// OpenStrategyOnThisHost is a ferry's way to run the user's strategy: beside itself, as a local worker would be run.
func OpenStrategyOnThisHost(a *agent.Agent) func(*record.Attempt) (executor.Executor, error) {
	return func(attempt *record.Attempt) (executor.Executor, error) {
		frozen, err := a.Run.Env()
		if err != nil {
			return nil, err
		}
		return (&thisMachine{agent: a, env: frozen}).openStrategy(attempt)
	}
}

// openStrategy gives the strategy all that the trainer's own command has, but for its log.
func (m *thisMachine) openStrategy(attempt *record.Attempt) (executor.Executor, error) {
	r := m.agent.Run
	scratch := filepath.Join(r.Scratch(m.agent.ID, attempt.N), "strategy")
	if err := store.MkdirAll(r.Home.FS, scratch); err != nil {
		return nil, err
	}
	plan := m.plan(attempt, scratch)
	plan.Command, plan.Log, plan.UsageFile = r.Spec.Federate.StrategyCommand, r.StrategyLog(), filepath.Join(scratch, "usage")
	plan.Env = append(plan.Env, "FEDSUB_PROGRAM="+r.Agent())
	return executor.NewLocal(plan, m.watch), nil
}
