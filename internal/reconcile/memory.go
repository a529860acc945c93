package reconcile

import (
	"github.com/fedsub/fedsub/internal/backend/kind"
	"github.com/fedsub/fedsub/internal/record"
)

// JobsEndedAbruptly lists the jobs on a cluster's nodes that ended while a worker ran, for no cause
// that the cluster names. Slurm shows a job so if it has killed a whole step for using too much memory,
// and then only the job's log tells.
func (s Snapshot) JobsEndedAbruptly() (jobs []*record.Job) {
	for _, job := range s.State.Jobs {
		if job.Kind().Placement != kind.OnNodes || job.Halted() {
			continue
		}
		fate := s.reportedFate(job)
		unexplained := fate.Cause == "" || fate.Cause == record.Done
		if fate.ended && unexplained && s.attemptsIn(job).live > 0 {
			jobs = append(jobs, job)
		}
	}
	return jobs
}
