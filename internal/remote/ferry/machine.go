package ferry

import (
	"strconv"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/worker/executor"
)

// giveAgentItsMachine tells the agent where its commands run.
func (f *Ferry) giveAgentItsMachine() {
	agent, job := f.Agent, f.Job()
	agent.Machine = farMachine{f}
	agent.Host = job.Remote.Host
	if job.Kind().Billed {
		agent.Host = job.Backend + "-" + job.ID
		agent.GPUs = []string{job.Remote.Model}
	}
	for _, card := range job.Remote.Cards {
		agent.GPUs = append(agent.GPUs, strconv.Itoa(card))
	}
}

// farMachine is the executor.Machine at the far end of a ferry's link.
type farMachine struct{ ferry *Ferry }

func (farMachine) OutlivesAgent() bool { return true }
func (farMachine) Remote() bool        { return true }

func (m farMachine) Reachable() bool {
	f := m.ferry
	heard, _ := f.link.Contact()
	silence := f.clock.Now().Sub(heard)
	return silence < max(2*f.config.Beat(), 3*f.Pace())
}

func (m farMachine) Open(attempt *record.Attempt) executor.Executor {
	exec := m.ferry.link.Open(attempt)
	m.ferry.occupiesSlot.Store(true)
	return exec
}
