package salvage

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// The hidden commands that a run's own processes have. Their arguments begin with HOME RUN.
const (
	supervisorCommand = "agent"
	agentCommand      = "worker"
	ferryCommand      = "ferry"
)

// leaveTime is how long a process has for its last records, once its command has ended.
const leaveTime = 5 * time.Second

// MayHaveFerries reports whether a run's spec lets it use machines that a ferry serves, or is lost.
func MayHaveFerries(r *store.Run) bool {
	specLost := len(r.Spec.Groups) == 0
	pinned := r.Spec.Federate != nil && len(r.Spec.Federate.Pin) > 0
	return specLost || r.Kind().Remote || r.Spec.Burst != nil || pinned
}

// EndProcesses returns once this host has no supervisor, agent or ferry of a run. They have until
// patientUntil to leave by themselves. Then they get SIGTERM, grace for their commands, and SIGKILL.
func EndProcesses(ctx context.Context, r *store.Run, patientUntil time.Time, grace time.Duration) error {
	clock := r.Home.Clock
	var toldAt time.Time
	for start := clock.Now(); ; {
		programs, err := processesOf(r)
		if err != nil {
			return fmt.Errorf("look for the run's processes: %w", err)
		}
		if len(programs) == 0 {
			return nil
		}
		now := clock.Now()
		switch {
		case now.Before(patientUntil):
		case toldAt.IsZero():
			toldAt = now
			send(programs, syscall.SIGTERM, syscall.SIGCONT) // one that is frozen must wake to leave
		case now.Sub(toldAt) > grace+leaveTime:
			send(agentsFirst(programs), syscall.SIGKILL)
		}
		if clock.Sleep(ctx, min(sys.Backoff(now.Sub(start), 20*time.Millisecond), time.Second)) != nil {
			return fmt.Errorf("its process %d on %s is still there", programs[0].PID, programs[0].Host)
		}
	}
}

// agentsFirst leaves out the supervisors while there are agents. A supervisor kills the command of
// an agent that is killed, so killing both at once could leave the command running.
func agentsFirst(programs []sys.Program) []sys.Program {
	agents := slices.DeleteFunc(slices.Clone(programs), func(p sys.Program) bool { return p.Args[1] != agentCommand })
	if len(agents) > 0 {
		return agents
	}
	return programs
}

func send(programs []sys.Program, signals ...syscall.Signal) {
	for _, program := range programs {
		for _, signal := range signals {
			_ = syscall.Kill(program.PID, signal) // the next look tells
		}
	}
}

// processesOf goes by arguments, since the records that name the processes may be lost.
func processesOf(r *store.Run) ([]sys.Program, error) {
	home, err := os.Stat(r.Home.Dir)
	if err != nil {
		return nil, err
	}
	return sys.Programs(func(args []string) bool {
		if len(args) < 4 || filepath.Base(args[0]) != "fedsub" || args[3] != r.ID {
			return false
		}
		if !slices.Contains([]string{supervisorCommand, agentCommand, ferryCommand}, args[1]) {
			return false
		}
		// The same home may be reached by several paths.
		theirs, err := os.Stat(args[2])
		return err == nil && os.SameFile(theirs, home)
	})
}
