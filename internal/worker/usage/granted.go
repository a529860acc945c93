package usage

import (
	"strconv"
	"strings"
)

// Granted returns what Slurm has given a batch script on its first node, from the script's variables.
// A script asks in its own directives, of which the spec knows nothing.
func Granted(getenv func(name string) string) Asked {
	number := func(name string) int {
		value, _ := strconv.Atoi(getenv(name)) // A variable that is not set counts as zero.
		return value
	}
	asked := Asked{CPUsAsked: max(number("SLURM_CPUS_ON_NODE"), 1), GPUsAsked: float64(number("SLURM_GPUS_ON_NODE"))}
	if cards := getenv("SLURM_JOB_GPUS"); asked.GPUsAsked == 0 && cards != "" {
		asked.GPUsAsked = float64(strings.Count(cards, ",") + 1)
	}
	switch {
	case number("SLURM_MEM_PER_NODE") > 0:
		asked.MemoryAskedMiB = number("SLURM_MEM_PER_NODE")
	case number("SLURM_MEM_PER_GPU") > 0:
		asked.MemoryAskedMiB = number("SLURM_MEM_PER_GPU") * int(asked.GPUsAsked)
	default:
		asked.MemoryAskedMiB = number("SLURM_MEM_PER_CPU") * asked.CPUsAsked
	}
	return asked
}
