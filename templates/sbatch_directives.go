package templates

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/fedsub/fedsub/multiprog"
)

// directives returns a component's #SBATCH lines. Each component repeats the job's own settings,
// since few of them carry over from the first.
func (job Job) directives(c component, memPerCPU bool) []string {
	s := c[0]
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
	add("time", timeLimit(job.Time))
	add("begin", job.Begin)
	add("deadline", job.Deadline)
	if job.After != "" {
		add("dependency", "afterany:"+job.After.Number())
	}
	add("partition", s.Partition)
	add("account", s.Account)
	add("qos", s.QOS)
	add("constraint", s.Constraint)
	tasks, cpus := s.Tasks, s.CPUs
	if len(c) > 1 { // the steps divide the host's CPUs among themselves
		tasks, cpus = c.cpus(), 1
		add("gres", c.gres())
	} else if s.GPUs > 0 {
		add("gpus-per-task", typedCount(s.GPUType, s.GPUs))
	}
	add("ntasks", strconv.Itoa(tasks))
	add("cpus-per-task", strconv.Itoa(cpus))
	if len(s.hosts) > 0 {
		add("nodelist", multiprog.Compress(s.hosts))
		add("nodes", strconv.Itoa(len(s.hosts)))
		add("ntasks-per-node", strconv.Itoa(tasks/len(s.hosts)))
	} else {
		add("exclude", s.Exclude)
	}
	if !slices.Contains(set, "exclude") && slices.ContainsFunc(job.Parts, Part.excludes) {
		lines = append(lines, "--exclude=") // or it would inherit an earlier component's
	}
	if memory := c.memoryMiB(); memory > 0 && !slices.ContainsFunc(s.options, option.setsMemory) {
		if memPerCPU {
			add("mem-per-cpu", fmt.Sprintf("%dM", (memory-1)/(tasks*cpus)+1))
		} else {
			add("mem", fmt.Sprintf("%dM", memory/max(1, len(s.hosts))))
		}
	}
	// The user's options come last, where one that lacks its value cannot swallow one of ours.
	for _, o := range s.options {
		if o.name == "gres" && len(c) > 1 && slices.Contains(set, o.name) {
			o.value += "," + c.gres()
		} else if o.forStep() || slices.Contains(set, o.name) {
			continue
		}
		lines = append(lines, o.render(directiveValue))
	}
	return lines
}

func (p Part) excludes() bool { return p.Exclude != "" && len(p.Nodes) == 0 }

// guessMiB is the memory per CPU of a task that names none, on a host that it shares with one that does.
const guessMiB = 500

// memoryMiB returns the memory of all tasks, or 0 for the site's default.
func (c component) memoryMiB() (total int) {
	if !slices.ContainsFunc(c, func(s step) bool { return s.MemoryMiB > 0 }) {
		return 0
	}
	for _, s := range c {
		total += s.Tasks * cmp.Or(s.MemoryMiB, guessMiB*s.CPUs)
	}
	return total
}

// gres returns the GPUs of a shared host. If any step names a type, all get that type.
func (c component) gres() string {
	gpuType, gpus := "", 0
	for _, s := range c {
		if s.GPUs > 0 {
			gpuType, gpus = cmp.Or(gpuType, s.GPUType), gpus+s.Tasks*s.GPUs
		}
	}
	if gpus == 0 {
		return ""
	}
	return "gpu:" + typedCount(gpuType, gpus)
}

func typedCount(gpuType string, n int) string {
	return strings.TrimPrefix(gpuType+":"+strconv.Itoa(n), ":")
}

// srunOptions returns a step's options, quoted for the shell.
func (s step) srunOptions(sharesHost bool) []string {
	options := []string{
		fmt.Sprintf("--ntasks=%d", s.Tasks),
		fmt.Sprintf("--cpus-per-task=%d", s.CPUs), // not inherited from 22.05 until 23.11
	}
	// --gpu-bind=none would leave CUDA_VISIBLE_DEVICES unset on 22.05, so an unbound step says nothing.
	if s.GPUs > 0 && !s.Unbound {
		options = append(options, fmt.Sprintf("--gpus-per-task=%d", s.GPUs)) // the type goes on sbatch only
	}
	if len(s.hosts) > 0 {
		options = append(options, "--distribution=arbitrary")
	}
	// By default a step takes all that the job has, and the next one waits for it.
	if sharesHost && s.GPUs > 0 {
		options = append(options, "--exact", "--mem=0", fmt.Sprintf("--gres=gpu:%d", s.Tasks*s.GPUs))
	} else if sharesHost {
		options = append(options, "--overlap", "--mem=0", "--gres=none")
	}
	// These overrule a site's KillOnBadExit, WaitTime and MpiDefault.
	options = append(options, "--kill-on-bad-exit=0", "--wait=0", "--mpi=none", "--export=ALL")
	for _, o := range s.options {
		if o.forStep() {
			options = append(options, o.render(shellWord))
		}
	}
	return options
}

// timeLimit writes a limit for --time, rounded up to seconds. It is empty for none.
func timeLimit(limit time.Duration) string {
	if limit <= 0 {
		return ""
	}
	seconds := int64((limit-1)/time.Second) + 1
	return fmt.Sprintf("%d-%02d:%02d:%02d", seconds/86400, seconds/3600%24, seconds/60%60, seconds%60)
}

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
