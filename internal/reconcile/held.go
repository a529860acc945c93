package reconcile

import (
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

// WithdrawHeldJob drops job n, which its backend refuses to release, so that its workers get another.
// A job that someone else has released meanwhile stays.
func WithdrawHeldJob(s *record.State, n int, refusal error, now time.Time) {
	job := s.Job(n)
	if job == nil || job.Step() != record.JobAccepted {
		return
	}
	for _, member := range s.Requested(job.RequestNumber()) {
		s.Drop(member.N)
	}
	s.Log(now, "job", "%s is withdrawn, and jobs are now submitted without a hold: %v", job, refusal)
}
