package reconcile

import (
	"fmt"
	"time"

	"github.com/fedsub/fedsub/internal/record"
)

// nextJobSubject is the subject of the trouble that warnOfStall records.
const nextJobSubject = "submitting the next job"

// warnOfStall notes a job that was refused to a run under way. Such a run counts on its own jobs to
// submit the next, which a site that limits a user's jobs may never let them.
func warnOfStall(s *record.State, job *record.Job, answer Answer, now time.Time) {
	if !job.Kind().Successors || s.Started.IsZero() || answer.Refusal == TooMany { // a shorter array is tried next
		return
	}
	s.Trouble(now, nextJobSubject, fmt.Sprintf("the next job was refused (%v), so once its present jobs have ended the run goes on only "+
		"with a tick: keep `fedsub wait` running, or run `fedsub cron install --via crontab`", answer.Failure))
}
