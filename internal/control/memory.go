package control

import (
	"regexp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// memoryKill matches what slurmstepd prints when it has enforced a memory limit, by polling or with cgroups.
var memoryKill = regexp.MustCompile(`StepId=\S+ exceeded memory limit|Detected \d+ oom.kill event`)

// killedForMemory reads the logs of jobs, and returns the numbers of those that tell of such a kill.
func killedForMemory(r *store.Run, jobs []*record.Job) map[int]bool {
	return logsMatching(r, jobs, memoryKill)
}
