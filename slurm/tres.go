package slurm

import (
	"strconv"
	"strings"
)

// The names of trackable resources (TRES). GPUs of one type are TRESGPUs, a colon and the type.
const (
	TRESCPUs   = "cpu"
	TRESMemory = "mem" // in MiB
	TRESNodes  = "node"
	TRESGPUs   = "gres/gpu"
	// TRESJobs is no TRES of Slurm's. It stands for jobs that are queued or running.
	TRESJobs = "jobs"
)

// parseTRES reads a list such as "cpu=4,mem=1.50G". It adds up the amounts of a name that comes again.
func parseTRES(list string) map[string]int {
	amounts := map[string]int{}
	for item := range strings.SplitSeq(list, ",") {
		name, text, _ := strings.Cut(item, "=")
		if amount, ok := parseAmount(text, name == TRESMemory); ok {
			amounts[name] += amount
		}
	}
	return amounts
}

// parseAmount reads a number, which may end in a letter for a power of 1,024. Memory counts from M.
func parseAmount(text string, isMemory bool) (int, bool) {
	digits := strings.TrimRight(text, "KMGTP")
	amount, err := strconv.ParseFloat(digits, 64)
	if err != nil || amount < 0 {
		return 0, false
	}
	if unit := text[len(digits):]; unit != "" {
		for range strings.Index("KMGTP", unit) + 1 {
			amount *= 1024
		}
		if isMemory {
			amount /= 1024 * 1024
		}
	}
	return int(amount), true
}
