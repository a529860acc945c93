package starter

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// These bound what a script may ask for. They are a spec's limits too.
const (
	maxCount = 100_000
	maxRuns  = 1000
)

// count takes an option whose value is a number, or a range of which the least counts. Without
// one it returns 0.
func (c *conversion) count(name string) int {
	d, ok := c.take(name)
	if !ok {
		return 0
	}
	least, _, _ := strings.Cut(d.value, "-")
	n, err := strconv.Atoi(least)
	if err != nil || n < 1 || n > maxCount {
		c.note(d.line, "%s is left out: want a number from 1 to %d", d, maxCount)
		return 0
	}
	return n
}

var sizeForm = regexp.MustCompile(`^(?i)(\d{1,9})([KMGT]?)B?$`)

// mebibytes takes a memory option. To Slurm a bare number is MiB.
func (c *conversion) mebibytes(name string) int {
	d, ok := c.take(name)
	if !ok {
		return 0
	}
	match := sizeForm.FindStringSubmatch(d.value)
	if match == nil {
		c.note(d.line, "%s is left out: want a size such as 16G", d)
		return 0
	}
	n, _ := strconv.Atoi(match[1]) // nine digits at most
	if n == 0 {
		c.note(d.line, "%s, a node's whole memory, is left out; set resources.memory", d)
	}
	kib := min(n, 1<<30) << (10 * strings.Index("KMGT", cmp.Or(strings.ToUpper(match[2]), "M")))
	return min(ceilDiv(kib, 1024), 1<<30)
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }

var gpuForm = regexp.MustCompile(`^(?:([^:,\s]+):)??(\d{1,4})$|^([^:,\s]+)$`)

// gpuCount reads [TYPE:]COUNT, or TYPE for one.
func (c *conversion) gpuCount(d directive, text string) int {
	match := gpuForm.FindStringSubmatch(text)
	if match == nil {
		c.note(d.line, "%s is left out: a worker takes GPUs of one type; set resources.gpus", d)
		return 0
	}
	c.Resources.GPUType = cmp.Or(match[1], match[3], c.Resources.GPUType)
	n, _ := strconv.Atoi(cmp.Or(match[2], "1")) // four digits at most
	return n
}

func (c *conversion) gpuOption(name string) int {
	if d, ok := c.take(name); ok {
		return c.gpuCount(d, d.value)
	}
	return 0
}

// gresGPUs takes the GPUs out of --gres, and leaves the rest to be passed on.
func (c *conversion) gresGPUs() (perNode int) {
	d, ok := c.take("gres")
	if !ok {
		return 0
	}
	var others []string
	for item := range strings.SplitSeq(d.value, ",") {
		switch name, rest, _ := strings.Cut(item, ":"); {
		case name != "gpu":
			others = append(others, item)
		case perNode > 0:
			c.note(d.line, "%s is left out of --gres: a worker takes GPUs of one type", item)
		default:
			perNode = c.gpuCount(d, cmp.Or(rest, "1"))
		}
	}
	if len(others) > 0 {
		c.directives = append(c.directives, directive{d.line, d.name, strings.Join(others, ",")})
	}
	return perNode
}

// convertResources turns what sbatch counts by job, node and task into what one worker needs. A
// worker is a task if srun started the command, and otherwise the first node, where the script ran.
func (c *conversion) convertResources(perTask bool) {
	nodes, tasks, onNode := c.count("nodes"), c.count("ntasks"), c.count("ntasks-per-node")
	nodesKnown := nodes > 0 || onNode > 0
	if onNode > 0 {
		nodes = cmp.Or(nodes, ceilDiv(tasks, onNode))
	}
	nodes = max(nodes, 1)
	tasks = min(cmp.Or(tasks, nodes*max(onNode, 1)), maxCount)
	onNode = ceilDiv(tasks, nodes)

	workersOnNode, tasksInWorker := 1, onNode
	if perTask {
		workersOnNode, tasksInWorker = onNode, 1
	}
	switch {
	case perTask && tasks > 1:
		c.Count, c.Gang = tasks, "tasks"
		if nodesKnown {
			c.note(0, "the %d tasks are a gang of workers, and Slurm chooses how many share a node; slurm.placement can pack or spread them", tasks)
		}
	case nodes > 1:
		c.note(0, "the spec asks for one of the %d nodes, since the script ran on the first only; count starts it on more", nodes)
	}

	// GPUs are counted per node, so that the division by its workers is exact.
	gpusOnNode := cmp.Or(c.gpuOption("gpus-per-task")*onNode, c.gpuOption("gpus-per-node"), c.gresGPUs(), ceilDiv(c.gpuOption("gpus"), nodes))
	gpus := ceilDiv(gpusOnNode, workersOnNode)
	if gpusOnNode > 0 && gpusOnNode*2 <= workersOnNode {
		c.setResource(&c.Resources.GPUs, "gpus", fmt.Sprintf("1/%d", workersOnNode/gpusOnNode))
	} else if gpus > 0 {
		c.setResource(&c.Resources.GPUs, "gpus", gpus)
	}
	if c.Resources.GPUs == nil || refusal("resources.gpu_type", c.Resources.GPUType) != "" {
		c.Resources.GPUType = ""
	}

	cpus := cmp.Or(c.count("cpus-per-task")*tasksInWorker, c.count("cpus-per-gpu")*gpus, tasksInWorker)
	if cpus > 1 && c.fits("cpus", cpus) {
		c.Resources.CPUs = cpus
	}

	perCPU := c.mebibytes("mem-per-cpu")
	mib := cmp.Or(ceilDiv(c.mebibytes("mem"), workersOnNode), perCPU*max(1, c.Resources.CPUs), c.mebibytes("mem-per-gpu")*gpus)
	memory := fmt.Sprintf("%dM", mib)
	if mib%1024 == 0 {
		memory = fmt.Sprintf("%dG", mib/1024)
	}
	if mib > 0 && c.fits("memory", memory) {
		c.Resources.Memory = memory
		if perCPU > 0 {
			c.Slurm["mem_per_cpu"] = true
		}
	}
}

func (c *conversion) setResource(field *any, name string, value any) {
	if c.fits(name, value) {
		*field = value
	}
}

// fits reports whether a spec may ask for so much, and notes it if not.
func (c *conversion) fits(resource string, value any) bool {
	why := refusal("resources."+resource, fmt.Sprint(value))
	if why != "" {
		c.note(0, "resources.%s is left out: %s", resource, why)
	}
	return why == ""
}
