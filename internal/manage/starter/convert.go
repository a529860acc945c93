package starter

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/fedsub/fedsub/internal/spec/batchscript"
	"github.com/fedsub/fedsub/slurm"
)

// maxScriptBytes keeps a script within what a spec allows for a command.
const maxScriptBytes = 120 << 10

// converted is the spec that a batch script becomes, in the order in which it is written.
type converted struct {
	Name      string             `yaml:"name,omitempty"`
	Resources convertedResources `yaml:"resources,omitempty"`
	Time      string             `yaml:"time,omitempty"`
	Retries   int                `yaml:"retries"`
	Slurm     map[string]any     `yaml:"slurm,omitempty"`
	Workdir   string             `yaml:"workdir,omitempty"`
	Command   string             `yaml:"command"`
}

type convertedResources struct {
	CPUs    int    `yaml:"cpus,omitempty"`
	Memory  string `yaml:"memory,omitempty"`
	GPUs    int    `yaml:"gpus,omitempty"`
	GPUType string `yaml:"gpu_type,omitempty"`
}

var (
	plainBash = regexp.MustCompile(`^#!\s*(/usr/bin/env\s+|/usr/bin/|/bin/)bash\s*$`)
	// otherDirective matches the lines for other schedulers that sbatch obeys too.
	otherDirective = regexp.MustCompile(`^#(PBS|BSUB|SLURM)`)
	// needsBatchStep matches what works in another way in a worker: starting tasks, asking about the job, taking
	// its signals, and reading the script's own name or arguments. A false match only leaves the script unchanged.
	needsBatchStep = regexp.MustCompile(`\b(srun|mpirun|mpiexec|sbatch|salloc|scontrol|scancel|squeue|sbcast|sstat|trap|getopts|shift|BASH_SOURCE)\b` +
		`|\b(SLURMD?|SBATCH|SRUN)_\w*|\$\{?[#!]?[0-9@*#]`)
)

// convert returns the spec that does exactly what a script does, or the reason why there is none.
func convert(script string) (*converted, error) {
	if len(script) > maxScriptBytes || !utf8.ValidString(script) || strings.ContainsAny(script, "\x00\r") {
		return nil, errors.New("its text does not fit in a spec")
	}
	lines := strings.Split(script, "\n")
	if !plainBash.MatchString(lines[0]) {
		return nil, fmt.Errorf("it starts with %.60s", lines[0])
	}
	header := batchscript.Header([]byte(script))
	var directives batchscript.Directives
	var kept []string
	for _, line := range header {
		text, isDirective := strings.CutPrefix(line, "#SBATCH")
		options, others := batchscript.Options(batchscript.SplitWords(text))
		switch {
		case otherDirective.MatchString(line), isDirective && len(others) > 0:
			return nil, fmt.Errorf("it has the line %.60s", line)
		case isDirective:
			directives = append(directives, options...)
		default:
			kept = append(kept, line)
		}
	}
	commands := lines[1+len(header):]
	if word := needsBatchStep.FindString(strings.Join(commands, "\n")); word != "" {
		return nil, fmt.Errorf("it uses %s", word)
	}
	c := &converted{Slurm: map[string]any{}, Command: strings.Trim(strings.Join(append(kept, commands...), "\n"), "\n") + "\n"}
	return c, c.setKeys(directives)
}

// keys are the options that a spec can say too. Each function reports whether it can say that value.
// They apply in this order.
var keys = []struct {
	option batchscript.Option
	set    func(c *converted, value string) bool
}{
	{batchscript.JobName, func(_ *converted, value string) bool { return specAllows("name", value) }},
	{option("p", "partition", "part"), slurmKey("partition")},
	{option("A", "account", "acco"), slurmKey("account")},
	{option("q", "qos", "qo"), slurmKey("qos")},
	{option("C", "constraint", "const"), slurmKey("constraint")},
	{option("x", "exclude", "exclud"), slurmKey("exclude")},
	{option("b", "begin", "be"), slurmKey("begin")},
	{option("", "deadline", "dea"), slurmKey("deadline")},
	{option("t", "time", "time"), (*converted).setTime},
	{option("D", "chdir", "chd"), (*converted).setWorkdir},
	{option("N", "nodes", "nodes"), isOne},
	{option("n", "ntasks", "ntasks"), isOne},
	{option("", "no-requeue", "no-r"), func(_ *converted, value string) bool { return value == "" }},
	{option("c", "cpus-per-task", "cpus-per-t"), (*converted).setCPUs},
	{option("", "mem", "mem"), func(c *converted, value string) bool { return c.setMemory(value, 1) }},
	{option("", "mem-per-cpu", "mem-per-c"), (*converted).setMemoryPerCPU},
	{option("", "gres", "gres"), (*converted).setGres},
	{option("", "gpus-per-node", "gpus-per-n"), (*converted).setGPUs},
}

func option(letter, long, shortest string) batchscript.Option {
	return batchscript.Option{Letter: letter, Long: long, Shortest: shortest}
}

func (c *converted) setKeys(directives batchscript.Directives) error {
	for _, key := range keys {
		value, found := directives.Find(key.option)
		if found && !key.set(c, value) {
			return fmt.Errorf("it has --%s=%.60s", key.option.Long, value)
		}
		directives = directives.Without(key.option)
	}
	if len(directives) > 0 {
		return fmt.Errorf("it has %.60s", directives[0])
	}
	return nil
}

func isOne(_ *converted, value string) bool { return value == "1" }

func slurmKey(name string) func(*converted, string) bool {
	return func(c *converted, value string) bool {
		c.Slurm[name] = value
		return specAllows("slurm."+name, value)
	}
}

func (c *converted) setTime(value string) bool {
	limit, err := slurm.ParseTime(value)
	c.Time = span(limit)
	return err == nil && specAllows("time", c.Time)
}

func (c *converted) setWorkdir(value string) bool {
	c.Workdir = value
	return value != "" && value[0] != '~' // to sbatch that is plain text
}

func (c *converted) setCPUs(value string) bool {
	cpus, err := strconv.Atoi(value)
	c.Resources.CPUs = cpus
	return err == nil && specAllows("resources.cpus", strconv.Itoa(cpus))
}

var sizeForm = regexp.MustCompile(`^(?i)([1-9]\d{0,5})([MGT]?)B?$`)

// setMemory asks for a multiple of a size. To Slurm a bare number is MiB.
func (c *converted) setMemory(size string, times int) bool {
	match := sizeForm.FindStringSubmatch(size)
	if match == nil || c.Resources.Memory != "" {
		return false
	}
	n, _ := strconv.Atoi(match[1]) // six digits at most
	c.Resources.Memory = fmt.Sprint(n*times, cmp.Or(strings.ToUpper(match[2]), "M"))
	return specAllows("resources.memory", c.Resources.Memory)
}

func (c *converted) setMemoryPerCPU(size string) bool {
	c.Slurm["mem_per_cpu"] = true
	return c.setMemory(size, max(1, c.Resources.CPUs))
}

func (c *converted) setGres(value string) bool {
	name, gpus, _ := strings.Cut(value, ":")
	return name == "gpu" && c.setGPUs(cmp.Or(gpus, "1"))
}

var gpuForm = regexp.MustCompile(`^(?:([^:,\s]+):)?([1-9]\d{0,3})$`)

// setGPUs reads [TYPE:]COUNT.
func (c *converted) setGPUs(value string) bool {
	match := gpuForm.FindStringSubmatch(value)
	if match == nil || c.Resources.GPUs > 0 {
		return false
	}
	c.Resources.GPUType = match[1]
	c.Resources.GPUs, _ = strconv.Atoi(match[2]) // four digits at most
	return specAllows("resources.gpus", match[2]) && (match[1] == "" || specAllows("resources.gpu_type", match[1]))
}
