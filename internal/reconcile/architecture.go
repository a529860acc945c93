package reconcile

import (
	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/record"
)

const wrongArchitectureAdvice = "Its node is of another architecture: name this version's build for such nodes in the " +
	"configuration, as in `binaries: {linux/arm64: PATH}`, and submit again"

// JobsEndedWithoutAgent lists the jobs on a cluster's nodes that ended by themselves before any agent ran.
func (s Snapshot) JobsEndedWithoutAgent() (jobs []*record.Job) {
	for _, job := range s.State.Jobs {
		neverStarted := job.Kind().Placement == kind.OnNodes && !job.Halted() && !job.HasStarted()
		if neverStarted && s.reportedFate(job).ended {
			jobs = append(jobs, job)
		}
	}
	return jobs
}
