package launch

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/worker/command"
	"github.com/fedsub/fedsub/internal/worker/executor"
	"github.com/fedsub/fedsub/multiprog"
)

// Workers are packed into the steps of a job, and Slurm's variables describe those steps. Libraries
// such as Lightning and Open MPI act on them, so they are rewritten here to describe the worker.

var (
	// layoutVariable matches what tells how tasks were packed. SLURM_NTASKS is among them, as in a
	// job without --ntasks: where it is set, Lightning starts no processes for its other devices.
	layoutVariable = regexp.MustCompile(`^SLURM_(NTASKS\w*|NPROCS|DISTRIBUTION|OPEN_MODE|HOSTFILE|ARBITRARY_NODELIST|HET_\w+|PACK_\w+|\w+_(HET|PACK)_GROUP_\d+)=`)
	// shareVariable matches what newer versions of Slurm say of a task's share. An srun in a job that the
	// command submits would take these for options, so only the CPUs are told, as a batch script has them.
	shareVariable = regexp.MustCompile(`^SLURMD?_TRES_(PER_TASK|BIND)=`)
	// cpuShare matches the start of the CPUs in such a variable, which Slurm 23.11 writes with a colon.
	cpuShare = regexp.MustCompile(`\bcpu[=:]`)
	// memoryVariables matches those of which srun accepts only one at a time.
	memoryVariables = regexp.MustCompile(`^SLURM_MEM_PER_(CPU|GPU|NODE)=`)
	// stepVariable matches what a batch script lacks. Open MPI takes it to mean that srun will supply PMI.
	stepVariable = regexp.MustCompile(`^(SRUN_\w+|SLURM_(STEP\w+|SRUN_\w+|LAUNCH_NODE_IPADDR|(CPU|MEM)_BIND\w*))=`)
)

// reshape returns a task's environment as a worker of that group is to see it. A member of a gang
// stays in a step, so that MPI_Init fails and does not quietly make a world of one.
func reshape(env []string, g *spec.Group) []string {
	shaped := slices.DeleteFunc(slices.Clone(env), layoutVariable.MatchString)
	shaped = append(shaped, fmt.Sprint("SLURM_CPUS_PER_TASK=", max(1, g.Resources.CPUs)))
	if g.Gang != "" {
		return shaped
	}
	shaped = slices.DeleteFunc(shaped, stepVariable.MatchString)
	shaped = slices.DeleteFunc(shaped, shareVariable.MatchString)
	if start := cpuShare.FindString(executor.Getenv(env, "SLURM_TRES_PER_TASK")); start != "" {
		shaped = append(shaped, fmt.Sprint("SLURM_TRES_PER_TASK=", start, max(1, g.Resources.CPUs)))
	}
	if g.Resources.MemoryMiB > 0 {
		shaped = slices.DeleteFunc(shaped, memoryVariables.MatchString)
		shaped = append(shaped, memoryVariable(g))
	}
	for name, value := range taskLayout([]string{executor.Getenv(env, "SLURMD_NODENAME")}, 0) {
		shaped = append(shaped, name+"="+value)
	}
	severalTasks := executor.Getenv(env, "SLURM_NTASKS") != "1" || executor.Getenv(env, "SLURM_HET_SIZE") != ""
	if severalTasks || g.Resources.Sharing() > 1 {
		return withOwnShare(shaped, g.Resources)
	}
	return shaped // all that the job has is this worker's, which under --exclusive is more than it asked for
}

// arrayVariable matches what tells of the array of slots that a worker runs in, and says nothing of the worker.
var arrayVariable = regexp.MustCompile(`^SLURM_(ARRAY_\w+|OPEN_MODE)=`)

// asOwnJob returns the environment of a batch step on host as the worker that has that job is to see it.
func asOwnJob(env []string, g *spec.Group, host string) []string {
	env = slices.DeleteFunc(slices.Clone(env), arrayVariable.MatchString)
	if g.Resources.Nodes == 0 {
		return env
	}
	// From 22.05 until 23.11 srun does not inherit the job's CPUs for each task, and would bind each to one.
	cpus := g.Resources.CPUs / max(g.Resources.TasksPerNode, 1)
	return append(env, fmt.Sprint("SRUN_CPUS_PER_TASK=", cpus), "FEDSUB_FIRST_NODE="+host,
		"MASTER_ADDR="+host, fmt.Sprint("MASTER_PORT=", freePort()))
}

// memoryVariable tells a worker's memory as sbatch would. The job's script has unset Slurm's own.
func memoryVariable(g *spec.Group) string {
	if g.Slurm.MemPerCPU {
		return fmt.Sprint("SLURM_MEM_PER_CPU=", g.Resources.MemoryMiB/max(1, g.Resources.CPUs))
	}
	return fmt.Sprint("SLURM_MEM_PER_NODE=", g.Resources.MemoryMiB)
}

// withOwnShare replaces the job's amounts with those of one worker.
func withOwnShare(env []string, own spec.Resources) []string {
	cpus := max(1, own.CPUs)
	env = append(env, fmt.Sprint("SLURM_CPUS_ON_NODE=", cpus), fmt.Sprint("SLURM_JOB_CPUS_PER_NODE=", cpus))
	if own.GPUs > 0 {
		env = append(env, fmt.Sprint("SLURM_GPUS_ON_NODE=", own.WholeGPUs()))
	}
	// This lists all the job's GPUs on its first node.
	return slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, "SLURM_JOB_GPUS=") })
}

// taskLayout returns the variables that place one task among others. hosts has each task's host.
func taskLayout(hosts []string, task int) map[string]string {
	var nodes, counts, neighbours []string
	tasksOn := map[string]int{}
	for i, host := range hosts {
		if tasksOn[host] == 0 {
			nodes = append(nodes, host)
		}
		tasksOn[host]++
		if host == hosts[task] {
			neighbours = append(neighbours, strconv.Itoa(i))
		}
	}
	for _, node := range nodes {
		counts = append(counts, strconv.Itoa(tasksOn[node]))
	}
	return map[string]string{
		"SLURM_PROCID":         strconv.Itoa(task),
		"SLURM_LOCALID":        strconv.Itoa(slices.Index(neighbours, strconv.Itoa(task))),
		"SLURM_GTIDS":          strings.Join(neighbours, ","),
		"SLURM_NODEID":         strconv.Itoa(slices.Index(nodes, hosts[task])),
		"SLURM_NNODES":         strconv.Itoa(len(nodes)),
		"SLURM_JOB_NUM_NODES":  strconv.Itoa(len(nodes)),
		"SLURM_NODELIST":       multiprog.Compress(nodes),
		"SLURM_JOB_NODELIST":   multiprog.Compress(nodes),
		"SLURM_TASKS_PER_NODE": compressCounts(counts),
	}
}

// compressCounts writes 2, 2, 1 as Slurm does: "2(x2),1".
func compressCounts(counts []string) string {
	var items []string
	for len(counts) > 0 {
		n := 1
		for n < len(counts) && counts[n] == counts[0] {
			n++
		}
		item := counts[0]
		if n > 1 {
			item += fmt.Sprintf("(x%d)", n)
		}
		items, counts = append(items, item), counts[n:]
	}
	return strings.Join(items, ",")
}

// gangLayout returns the variables of a member as if one srun had started the whole gang.
func gangLayout(hosts []string, rank int) map[string]string {
	env := taskLayout(hosts, rank)
	size := strconv.Itoa(len(hosts))
	env["SLURM_NTASKS"], env["SLURM_NPROCS"], env["SLURM_STEP_NUM_TASKS"] = size, size, size
	env["SLURM_STEP_NUM_NODES"] = env["SLURM_NNODES"]
	env["SLURM_STEP_NODELIST"] = env["SLURM_NODELIST"]
	env["SLURM_STEP_TASKS_PER_NODE"] = env["SLURM_TASKS_PER_NODE"]
	if even := !strings.Contains(env["SLURM_TASKS_PER_NODE"], ","); even {
		env["SLURM_NTASKS_PER_NODE"], _, _ = strings.Cut(env["SLURM_TASKS_PER_NODE"], "(")
	}
	return env
}

// gangMember is the executor of a gang's member on Slurm. Its shape is known only once all have started.
type gangMember struct {
	executor.Executor
	// specEnv is the spec's env, which beats Slurm's variables.
	specEnv map[string]string
}

// Run implements executor.Executor.
func (m gangMember) Run(ctx context.Context, task executor.Task) executor.Outcome {
	var hosts []string
	err := command.WaitOutDisk(ctx, func() (err error) {
		hosts, err = readHosts(task.Env["FEDSUB_PEERS"])
		return err
	})
	if err != nil {
		return executor.Outcome{Err: fmt.Errorf("read the list of peers: %w", err)}
	}
	rank, _ := strconv.Atoi(task.Env["RANK"])
	if rank >= len(hosts) {
		return executor.Outcome{Err: fmt.Errorf("the list of peers lacks rank %d", rank)}
	}
	env := gangLayout(hosts, rank)
	for name := range m.specEnv {
		delete(env, name)
	}
	maps.Copy(env, task.Env)
	task.Env = env
	return m.Executor.Run(ctx, task)
}

func readHosts(peersFile string) (hosts []string, err error) {
	data, err := os.ReadFile(peersFile)
	if err != nil {
		return nil, err
	}
	var peers []struct {
		Host string `json:"host"`
	}
	err = json.Unmarshal(data, &peers)
	for _, peer := range peers {
		hosts = append(hosts, peer.Host)
	}
	return hosts, err
}
