package templates

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fedsub/fedsub/slurm"
)

// OwnJob is a Slurm job whose agent is its batch step, so that all it has is one task's. It may be an array of such jobs.
type OwnJob struct {
	// Name, Dir, Time, Begin, Deadline and After are as for Job.
	Name, Dir       string
	Time            time.Duration
	Begin, Deadline string
	After           slurm.JobID
	// Log is the file for the job's output. In an array, "." and the element's index are added to it.
	Log string
	// Agent is the program that the job runs, with its arguments. An array's index is appended.
	Agent []string
	// Array is the value of --array, or empty.
	Array string
	// Part says what the job needs on each of its nodes. Its Tasks are not used.
	Part Part
	// Nodes of 0 means one node, and no number of tasks. TasksPerNode of 0 means 1.
	Nodes, TasksPerNode int
}

// OwnSbatch renders the script of a job that is not packed. Slurm never requeues it.
func OwnSbatch(job OwnJob) (Files, error) {
	options, err := job.options()
	if err != nil {
		return nil, fmt.Errorf("render job %q: %w", job.Name, err)
	}
	var script strings.Builder
	script.WriteString("#!/bin/sh\n")
	for _, o := range options {
		script.WriteString("#SBATCH " + o.render(directiveValue) + "\n")
	}
	script.WriteString("\nexec " + job.agentCall() + "\n")
	return Files{{Name: job.Name + ".sbatch", Content: []byte(script.String())}}, nil
}

func (job OwnJob) options() ([]option, error) {
	users, err := job.check()
	if err != nil {
		return nil, err
	}
	output := outputPattern(job.Log)
	if job.Array != "" && !strings.Contains(job.Log, `\`) { // a backslash turns patterns off
		output += ".%a"
	}
	all := []option{{"job-name", job.Name}, {"chdir", job.Dir}, {"output", output}, {"open-mode", "append"}, {"no-requeue", ""}}
	job.Nodes = max(job.Nodes, 1)
	return withUsers(append(all, job.request(users)...), users), nil
}

// check returns the user's own options.
func (job OwnJob) check() ([]option, error) {
	users, err := parseOptions(job.Part.Options)
	job.Part.Tasks = 1
	packed := Job{Name: job.Name, Dir: job.Dir, Log: job.Log, Agent: job.Agent, Time: job.Time, Begin: job.Begin, Deadline: job.Deadline, After: job.After, Parts: []Part{job.Part}}
	return users, errors.Join(err, packed.check(), job.Part.check(), noControls(job.Array))
}

// request returns an option for each thing that is set.
func (job OwnJob) request(users []option) (options []option) {
	add := func(name, value string) {
		if value != "" {
			options = append(options, option{name, value})
		}
	}
	addCount := func(name string, count int) {
		if count > 0 {
			add(name, strconv.Itoa(count))
		}
	}
	p := job.Part
	add("array", job.Array)
	add("time", timeLimit(job.Time))
	add("begin", job.Begin)
	add("deadline", job.Deadline)
	if job.After != "" {
		add("dependency", "afterany:"+job.After.Number())
	}
	add("partition", p.Partition)
	add("account", p.Account)
	add("qos", p.QOS)
	add("constraint", p.Constraint)
	add("nodelist", strings.Join(p.Nodes, ","))
	if len(p.Nodes) == 0 {
		add("exclude", p.Exclude)
	}
	addCount("nodes", job.Nodes)
	// Where a job names its tasks, Lightning leaves it to srun to start a process for each device.
	if job.Nodes > 1 || job.TasksPerNode > 0 {
		addCount("ntasks-per-node", max(job.TasksPerNode, 1))
	}
	addCount("cpus-per-task", p.CPUs/max(job.TasksPerNode, 1))
	if p.GPUs > 0 {
		add("gres", "gpu:"+typedCount(p.GPUType, p.GPUs))
	}
	switch {
	case p.MemoryMiB == 0 || slices.ContainsFunc(users, option.setsMemory):
	case p.MemPerCPU:
		add("mem-per-cpu", fmt.Sprintf("%dM", (p.MemoryMiB-1)/max(p.CPUs, 1)+1))
	default:
		add("mem", fmt.Sprintf("%dM", p.MemoryMiB))
	}
	return options
}

// withUsers appends the user's options, where one that lacks its value cannot swallow one of ours.
func withUsers(ours, users []option) []option {
	all := slices.Clone(ours)
	for _, o := range users {
		same := slices.IndexFunc(ours, func(our option) bool { return our.name == o.name })
		switch {
		case o.name == "gres" && same >= 0:
			all[same].value += "," + o.value
		case same < 0:
			all = append(all, o)
		}
	}
	return all
}

func (job OwnJob) agentCall() string {
	var words []string
	for _, word := range job.Agent {
		words = append(words, shellWord(word))
	}
	if job.Array != "" {
		words = append(words, `"$SLURM_ARRAY_TASK_ID"`)
	}
	return strings.Join(words, " ")
}

// The agent of a user's script finds the job's own standard input, output and error under these descriptors.
const (
	ScriptInput  = 7
	ScriptOutput = 8
	ScriptError  = 9
)

// KeptPrefix starts the name of a variable that holds what Slurm gave a script's job for one of KeptVariables.
const KeptPrefix = "FEDSUB_KEPT_"

// KeptVariables returns those that bash, or the agent, changes on the way to a user's script.
func KeptVariables() []string {
	return strings.Fields("_ BASHOPTS HOME IFS OLDPWD OPTIND PATH PS1 PS2 PS4 PWD SHELLOPTS SHLVL")
}

// keepVariables is bash that saves KeptVariables. Only /proc still has them as they were.
func keepVariables() string {
	return fmt.Sprintf(`while LC_ALL=C IFS= read -rd '' fedsub_entry; do
	case $fedsub_entry in %s=*) export "%s$fedsub_entry" ;; esac
done </proc/$$/environ`, strings.Join(KeptVariables(), "=* | "), KeptPrefix)
}

// WrapScript renders the job of a user's batch script. header is the comments before that script's first
// command, which hold its directives, and fileName the name of its file. The result has those
// directives, and runs the agent. It comes with options for sbatch's command line, which beat the
// directives: one for each thing that is set in job.
//
// The job keeps the name that it would have had. job.Name is the folder of the file instead.
func WrapScript(job OwnJob, fileName string, header []string) (script File, options []string, err error) {
	users, err := job.check()
	for _, line := range header {
		if text := strings.TrimLeft(line, " \t"); text != "" && text[0] != '#' || strings.Contains(line, "\n") {
			err = cmp.Or(err, fmt.Errorf("%q is not a comment", line))
		}
	}
	if err != nil {
		return File{}, nil, fmt.Errorf("render job %q: %w", job.Name, err)
	}
	for _, o := range withUsers(job.request(users), users) {
		options = append(options, o.render(func(value string) string { return value }))
	}
	log := shellWord(job.Log)
	if job.Array != "" {
		log += `."$SLURM_ARRAY_TASK_ID"`
	}
	// Other shells drop the functions that a user has exported, such as module. With -p bash reads no file of the user's.
	text := fmt.Sprintf("#!/bin/bash -p\n%s\n%s\nexec %s %d<&0 %d>&1 %d>&2 </dev/null >>%s 2>&1\n",
		strings.Join(header, "\n"), keepVariables(), job.agentCall(), ScriptInput, ScriptOutput, ScriptError, log)
	return File{Name: path.Join(job.Name, fileName), Content: []byte(text)}, options, nil
}
