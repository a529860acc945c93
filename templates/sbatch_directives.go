package templates

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fedsub/fedsub/multiprog"
)

// maxWarnSeconds is the most that --signal takes.
const maxWarnSeconds = 65535

// directives returns a component's #SBATCH lines. Each component repeats the job's own settings,
// since few of them carry over from the first.
func (job Job) directives(c component) []string {
	var lines []string
	var set []string
	add := func(name, value string) {
		if value != "" {
			lines, set = append(lines, "--"+name+"="+directiveValue(value)), append(set, name)
		}
	}
	add("job-name", job.Name)
	add("chdir", job.Dir)
	add("output", outputPattern(job.Log))
	add("open-mode", "append")
	lines = append(lines, "--no-requeue")
	if job.Time > 0 {
		seconds := wholeSeconds(job.Time)
		add("time", fmt.Sprintf("%d-%02d:%02d:%02d", seconds/86400, seconds/3600%24, seconds/60%60, seconds%60))
	}
	if job.Warn > 0 {
		add("signal", fmt.Sprintf("USR1@%d", min(wholeSeconds(job.Warn), maxWarnSeconds)))
	}
	add("begin", job.Begin)
	add("deadline", job.Deadline)
	if job.After != "" {
		add("dependency", "afterany:"+job.After.Number())
	}
	add("partition", c.Partition)
	add("account", c.Account)
	add("qos", c.QOS)
	add("constraint", c.Constraint)
	add("exclude", c.Exclude)
	add("ntasks", strconv.Itoa(c.Tasks))
	add("cpus-per-task", strconv.Itoa(max(1, c.CPUs)))
	if len(c.hosts) > 0 {
		add("nodelist", multiprog.Compress(c.hosts))
		add("nodes", strconv.Itoa(len(c.hosts)))
		add("ntasks-per-node", strconv.Itoa(c.Tasks/len(c.hosts)))
	} else {
		add("nodelist", c.Nodelist)
	}
	add(c.memory())
	if c.GPUs > 0 {
		add("gpus-per-task", strings.TrimPrefix(fmt.Sprintf("%s:%d", c.GPUType, c.GPUs), ":"))
	}
	// The user's options come last, where one that lacks its value cannot swallow one of ours.
	for _, o := range c.options {
		if !o.forStep() && !slices.Contains(set, o.name) {
			lines = append(lines, o.render(directiveValue))
		}
	}
	return lines
}

// memory returns the directive for a component's memory, if it needs one.
func (c component) memory() (name, value string) {
	switch {
	case c.MemoryMiB == 0 || slices.ContainsFunc(c.options, option.setsMemory):
		return "", ""
	case !c.MemPerCPU && (c.Tasks == 1 || len(c.hosts) > 0):
		return "mem", fmt.Sprintf("%dM", c.MemoryMiB*c.Tasks/max(1, len(c.hosts)))
	}
	cpus := max(1, c.CPUs)
	return "mem-per-cpu", fmt.Sprintf("%dM", (c.MemoryMiB+cpus-1)/cpus)
}

// stepOptions returns srun's options, quoted for the shell.
func (c component) stepOptions() []string {
	options := []string{
		fmt.Sprintf("--ntasks=%d", c.Tasks),
		fmt.Sprintf("--cpus-per-task=%d", max(1, c.CPUs)), // not inherited from 22.05 until 23.11
	}
	if c.GPUs > 0 {
		options = append(options, fmt.Sprintf("--gpus-per-task=%d", c.GPUs)) // the type goes on sbatch only
	}
	if len(c.hosts) > 0 {
		options = append(options, "--distribution=arbitrary")
	}
	// These overrule a site's KillOnBadExit, WaitTime and MpiDefault.
	options = append(options, "--kill-on-bad-exit=0", "--wait=0", "--mpi=none", "--export=ALL")
	for _, o := range c.options {
		if o.forStep() {
			options = append(options, o.render(shellWord))
		}
	}
	return options
}

func wholeSeconds(d time.Duration) int64 { return int64((d-1)/time.Second) + 1 }

// outputPattern keeps Slurm from expanding a path. A backslash anywhere turns expansion off, and
// is then itself the escape character.
func outputPattern(path string) string {
	if strings.Contains(path, `\`) {
		return strings.ReplaceAll(path, `\`, `\\`)
	}
	return strings.ReplaceAll(path, "%", "%%")
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// directiveValue quotes for sbatch, which expands nothing but ends a bare value at a space or "#".
func directiveValue(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"`
}

func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}
