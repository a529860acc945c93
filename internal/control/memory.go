package control

import (
	"bufio"
	"regexp"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/internal/sys"
)

// memoryKill matches what slurmstepd prints when it has enforced a memory limit, by polling or with cgroups.
var memoryKill = regexp.MustCompile(`StepId=\S+ exceeded memory limit|Detected \d+ oom.kill event`)

// killedForMemory reads the logs of jobs, and returns the numbers of those that tell of such a kill.
func killedForMemory(r *store.Run, jobs []*record.Job) map[int]bool {
	killed := map[int]bool{}
	for _, job := range jobs {
		log, err := sys.OpenFile(r.Home.FS, r.LogOf(job))
		if err != nil {
			continue // its workers then count as lost, which spends no retry
		}
		killed[job.N] = memoryKill.MatchReader(bufio.NewReader(log))
		_ = log.Close()
	}
	return killed
}
