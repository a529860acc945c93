package launch

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/fedsub/fedsub/internal/backend/array"
	slurmbackend "github.com/fedsub/fedsub/internal/backend/slurm"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/worker/agent"
	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/internal/worker/executor"
	"github.com/fedsub/fedsub/internal/worker/usage"
	"github.com/fedsub/fedsub/templates"
)

// A user's batch script runs under the agent with what Slurm gave the batch step: its environment,
// folder, standard streams and signals.

// scriptStreams adopts three inherited descriptors in a row, and keeps them from other children.
func scriptStreams(first int) (streams []*os.File) {
	for fd := first; fd < first+3; fd++ {
		syscall.CloseOnExec(fd)
		streams = append(streams, os.NewFile(uintptr(fd), "the job's stream "+strconv.Itoa(fd-first)))
	}
	return streams
}

// EquipForScript makes an agent run its group's script. It returns the context for the agent's work,
// which only the end of the whole job cancels: other signals are the script's.
func EquipForScript(ctx context.Context, a *agent.Agent, job *record.Job, guard *Guard) context.Context {
	ctx = routeSignals(ctx, guard)
	a.Host = nodeName(a.Run)
	a.GPUs = visibleGPUs()
	a.Requeued = os.Getenv("SLURM_RESTART_COUNT") != "" && !a.Restarted
	a.Machine = &scriptMachine{
		agent: a, path: a.Run.JobPath(job.RequestNumber(), slurmbackend.ScriptCopy),
		streams: scriptStreams(supervisorSocket + 1), guard: guard, jobEnding: ctx,
	}
	return ctx
}

type scriptMachine struct {
	executor.Attached
	agent   *agent.Agent
	path    string
	streams []*os.File
	guard   *Guard
	// jobEnding is cancelled once Slurm has told all of the job's processes to end.
	jobEnding context.Context
}

// Open implements executor.Machine.
func (m *scriptMachine) Open(attempt *record.Attempt) executor.Executor {
	r, id := m.agent.Run, m.agent.ID
	g := r.Spec.Group(id.Group)
	plan := executor.NewPlan(r, id, attempt, m.agent.Config)
	plan.Command = spec.Command{Argv: append([]string{m.path}, g.Script.Args...)}
	plan.Streams, plan.States, plan.Cards = m.streams, r.Data("state"), 0
	plan.Outputs = outputPaths(r, g)
	addCodeSnapshot(&plan, r, id.Group)
	plan.Asked = usage.Granted(os.Getenv)
	plan.GPUs = plan.Asked.GPUsAsked > 0
	own := asSlurmGave(os.Environ())
	plan.Env = slices.Concat(own, wholeArray(own, g.Script.Indexes()), plan.Env, []string{executor.Announce(r.Scratch(id, attempt.N))})
	var exec executor.Executor = projectExecutor{Executor: executor.NewLocal(plan, m.guard.Watch), run: r, worker: id}
	if attempt.MemoryMiB > 0 {
		exec = watchMemory(exec, "/")
	}
	return scriptExecutor{
		Executor: exec, machine: m, log: r.Log(id, attempt.N), setup: plan.Setup,
		mayRequeue: bytes.Contains(g.Script.Text, []byte("scontrol")),
	}
}

// asSlurmGave undoes what has happened to the batch step's environment on the way to the agent.
func asSlurmGave(own []string) (env []string) {
	changed := templates.KeptVariables()
	for _, entry := range own {
		name, _, _ := strings.Cut(entry, "=")
		if !slices.Contains(changed, name) {
			env = append(env, strings.TrimPrefix(entry, templates.KeptPrefix))
		}
	}
	return env
}

// wholeArray returns the variables that describe a script's whole array, if this job is of a part of it.
func wholeArray(env []string, indexes []int) []string {
	if len(indexes) == 0 || executor.Getenv(env, "SLURM_ARRAY_TASK_COUNT") == strconv.Itoa(len(indexes)) {
		return nil
	}
	return []string{
		fmt.Sprint("SLURM_ARRAY_TASK_COUNT=", len(indexes)),
		fmt.Sprint("SLURM_ARRAY_TASK_MIN=", indexes[0]),
		fmt.Sprint("SLURM_ARRAY_TASK_MAX=", indexes[len(indexes)-1]),
		fmt.Sprint("SLURM_ARRAY_TASK_STEP=", array.Step(indexes)),
	}
}

type scriptExecutor struct {
	executor.Executor
	machine *scriptMachine
	log     string
	setup   command.Setup
	// mayRequeue means that the script may requeue its job as the last thing that it does.
	mayRequeue bool
}

// requeueLag is how long after `scontrol requeue` Slurm may take to signal the job.
const requeueLag = 2 * time.Second

// Run implements executor.Executor.
func (e scriptExecutor) Run(ctx context.Context, task executor.Task) executor.Outcome {
	jobEnding := e.machine.jobEnding
	if ctx.Err() != nil {
		return e.Executor.Run(ctx, task)
	}
	// When Slurm ends the job it has signalled the script itself, and gives it the site's time to exit.
	running, stop := context.WithCancelCause(context.WithoutCancel(ctx))
	defer stop(nil)
	defer context.AfterFunc(ctx, func() {
		if jobEnding.Err() == nil {
			stop(context.Cause(ctx))
		}
	})()
	stopCopying := copyOutput(e.machine.streams[1:], e.log, e.setup)
	outcome := e.Executor.Run(running, task)
	stopCopying()
	if strings.HasPrefix(outcome.Failure, "was killed by") {
		e.machine.guard.reportKilled()
	}
	if e.mayRequeue {
		select {
		case <-ctx.Done():
		case <-time.After(requeueLag):
		}
	}
	return outcome
}

// ScriptExit returns the exit code of the script that ran in a job, so that Slurm records the same.
// If a signal killed the script, it ends this process with that signal instead.
func ScriptExit(r *store.Run, job *record.Job, killed bool) int {
	worker, err := r.Worker(job.FirstWorker()).Read()
	if err != nil || worker.Value.In(job.N) == nil {
		return 0
	}
	attempt := worker.Value.In(job.N)
	if attempt.ExitCode == nil {
		return 1
	}
	code := *attempt.ExitCode
	if signal := code - 128; signal > 0 && killed {
		// Go's runtime would catch most signals.
		_ = syscall.Exec("/bin/sh", []string{"sh", "-c", fmt.Sprintf("ulimit -c 0; kill -%d $$; exit %d", signal, code)}, nil)
	}
	return code
}
