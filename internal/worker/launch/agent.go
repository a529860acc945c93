package launch

import (
	"cmp"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/backend/local"
	"github.com/fedsub/fedsub/internal/backend/ray"
	slurmbackend "github.com/fedsub/fedsub/internal/backend/slurm"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
	"github.com/fedsub/fedsub/internal/worker/agent"
	"github.com/fedsub/fedsub/internal/worker/executor"
	"github.com/fedsub/fedsub/slurm"
)

var gpuVariables = []string{"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"}

// scriptVariables are set on the way to a task, by sbatch's caller or the job's shell, and not by the site.
var scriptVariables = []string{slurmbackend.FrozenMark, "PWD", "OLDPWD", "SHLVL", "_"}

// Equip makes an agent run its commands on this machine. frozen is the environment of submit.
func Equip(a *agent.Agent, frozen []string, watch func(pgid int)) {
	r, g := a.Run, a.Run.Spec.Group(a.ID.Group)
	a.Host, a.FreePort = nodeName(r), freePort
	if r.Kind().BoundToHost {
		supervisor, _ := sys.Find(os.Getppid())
		a.Host, a.JobID = r.Home.Self.Host, local.JobID(supervisor)
	}
	base := slices.Concat(frozen, granted(r, g))
	// Pyxis starts the command with Slurm's srun, which sets the variables of a step of its own.
	usesPyxis := g.Container != nil && g.Container.Runtime == "pyxis"
	onSlurm, hasWholeJob := r.Kind().Placement == kind.OnNodes, g.OwnsJob() && g.Resources.Sharing() == 1
	if onSlurm && g.OwnsJob() {
		base = asOwnJob(base, g, a.Host)
	}
	inSlurmStep := onSlurm && !usesPyxis && !hasWholeJob
	if inSlurmStep {
		base = reshape(base, g)
	}
	if r.Spec.Backend == spec.Ray {
		a.Host, a.JobID = r.Home.Self.Host, r.Home.JobName(r.ID, a.Job)
		base = ray.Environment(os.Environ(), frozen)
	}
	if g.Resources.GPUs > 0 {
		a.GPUs = visibleGPUs()
	}
	machine := &thisMachine{agent: a, env: base, watch: watch, inSlurmStep: inSlurmStep}
	a.Machine, a.OpenStrategy = machine, machine.openStrategy
}

func nodeName(r *store.Run) string { return cmp.Or(os.Getenv("SLURMD_NODENAME"), r.Home.Self.Host) }

func visibleGPUs() []string {
	for _, name := range gpuVariables {
		if cards := os.Getenv(name); cards != "" {
			return strings.Split(cards, ",")
		}
	}
	return nil
}

func outputPaths(r *store.Run, g *spec.Group) (paths []string) {
	for _, output := range g.Outputs {
		paths = append(paths, filepath.Join(r.Spec.Dir, output))
	}
	return paths
}

// thisMachine runs commands as children of the agent.
type thisMachine struct {
	executor.Attached
	agent *agent.Agent
	// env is the environment under the worker's own variables.
	env   []string
	watch func(pgid int)
	// inSlurmStep means that the command would share the agent's own step, or its job with other workers.
	inSlurmStep bool
}

// Open implements executor.Machine.
func (m *thisMachine) Open(attempt *record.Attempt) executor.Executor {
	if attempt.MemoryMiB > 0 {
		return watchMemory(m.open(attempt), "/")
	}
	return m.open(attempt)
}

func (m *thisMachine) open(attempt *record.Attempt) executor.Executor {
	r, id := m.agent.Run, m.agent.ID
	g := r.Spec.Group(id.Group)
	exec := m.executorOf(m.plan(attempt, r.Scratch(id, attempt.N)))
	if m.inSlurmStep && g.Gang != "" {
		return gangMember{exec, g.Env}
	}
	return exec
}

func (m *thisMachine) plan(attempt *record.Attempt, scratch string) executor.Plan {
	r, id := m.agent.Run, m.agent.ID
	g := r.Spec.Group(id.Group)
	plan := executor.NewPlan(r, id, attempt, m.agent.Config)
	plan.Workdir, plan.Log, plan.States, plan.Unchecked = g.Workdir, r.Log(id, attempt.N), r.Data("state"), true
	if m.agent.GPUs == nil && r.Kind().Placement == kind.OnLocalGPUs {
		plan.Cards, plan.GPUs = 0, false // this machine has none
	}
	plan.Outputs = outputPaths(r, g)
	build := filepath.Dir(r.Agent())
	plan.Mounts = []string{r.Data(), build}
	for _, data := range g.Data {
		plan.Mounts = append(plan.Mounts, data.From)
	}
	addCodeSnapshot(&plan, r, id.Group)
	plan.Settle(withRaisedMemory(m.env, g, attempt), filepath.Join(build, "python"), scratch)
	if !m.inSlurmStep {
		return plan
	}
	srunFolder := filepath.Join(build, "slurm")
	if err := installSrun(srunFolder); err != nil {
		m.agent.Log.WithError(err).Warn("srun will fail in the command")
	}
	plan.Env = append(plan.Env, srunVariables(plan.Env, srunFolder)...)
	return plan
}

func (m *thisMachine) executorOf(plan executor.Plan) executor.Executor {
	return projectExecutor{Executor: executor.NewLocal(plan, m.watch), run: m.agent.Run, worker: m.agent.ID}
}

// granted returns the variables in which the backend tells a task what it has been given.
// On Slurm they include what the site's prologs and plugins have set.
func granted(r *store.Run, g *spec.Group) []string {
	own := os.Environ()
	if r.Spec.Backend == spec.Local {
		return slices.DeleteFunc(own, func(entry string) bool {
			variable, _, _ := strings.Cut(entry, "=")
			return g.Resources.GPUs == 0 || !slices.Contains(gpuVariables, variable)
		})
	}
	if os.Getenv(slurmbackend.FrozenMark) == r.ID {
		return slices.DeleteFunc(own, func(entry string) bool {
			variable, _, _ := strings.Cut(entry, "=")
			return slices.Contains(scriptVariables, variable)
		})
	}
	inherited := slurm.CleanEnv(own)
	return slices.DeleteFunc(own, func(entry string) bool {
		variable, _, _ := strings.Cut(entry, "=")
		return slices.Contains(inherited, entry) && !slices.Contains([]string{"TMPDIR", "HOSTNAME", "SLURMD_NODENAME"}, variable)
	})
}

// freePort asks the kernel for a port that nothing listens on at present.
func freePort() int {
	const torchDefault = 29500
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return torchDefault
	}
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr).Port
}
