package place

import (
	"errors"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/sys/identity"
)

// ErrOutdated means that a want was served or withdrawn by another process.
var ErrOutdated = errors.New("no longer wanted")

// Record writes an outcome into s, which may be newer than the state that it was decided on. Its jobs
// leave the want in the same change, so of two processes that plan at once only one goes on.
func (o *Outcome) Record(s *record.State, load Load, by identity.Process, now time.Time) error {
	i := slices.IndexFunc(s.Wants, o.Want.Same)
	if i < 0 {
		return ErrOutdated
	}
	want := s.Wants[i]
	want.Reason, want.Planned, want.Load = o.Reason, now, load.Mark()
	if o.Postponed {
		want.Planned = time.Time{} // the next tick plans it again, and nothing is rented for it before that
	}
	o.AddJobs(s, by, now)
	if o.Refusal != nil {
		s.Enter(now, record.Errored, o.NeverRuns().Error())
	}
	return nil
}

// AddJobs puts the outcome's jobs on record in s.
func (o *Outcome) AddJobs(s *record.State, by identity.Process, now time.Time) {
	for _, job := range o.Jobs {
		AddJob(s, job, by, now)
		if o.Run.Spec.Group(job.Group()).Gang != "" {
			succeedEndingJob(s, job)
		}
	}
	o.formArray()
}

// succeedEndingJob makes a gang's new job the successor of the one that its members have just left, as at
// a time limit, so that a cancel by the user in that job's last moments is not undone. For other groups
// the want says so. A gang's cannot, since builds of format 1 fail on such a want with several parts.
func succeedEndingJob(s *record.State, job *record.Job) {
	for _, other := range s.Jobs {
		ending := other != job && other.Group() == job.Group() && other.HasStarted() && !other.Halted()
		if ending && job.Kind().Successors {
			job.After, job.AfterID = other.N, other.ID
		}
	}
}

// AddJob puts a job on record in s, and takes its workers off the want that it serves. by is the
// process that will request it.
func AddJob(s *record.State, job *record.Job, by identity.Process, now time.Time) {
	job.By = by
	s.Add(job, now)
	for _, want := range s.Wants {
		if !serves(job, want) {
			continue
		}
		part := &want.Parts[0]
		part.Ranks = without(part.Ranks, job.Parts[0].Ranks)
		if job.Remote != nil {
			want.Min = max(want.Min-1, 1)
		}
	}
	s.Wants = slices.DeleteFunc(s.Wants, func(want *record.Want) bool { return serves(job, want) && len(want.Parts[0].Ranks) == 0 })
}

func serves(job *record.Job, want *record.Want) bool {
	samePlace := (want.Backend == record.Elsewhere) == (job.Remote != nil)
	return samePlace && want.After == job.After && want.Slot == job.Slot && want.Group() == job.Group()
}

// without returns the ranks that are not taken, and changes neither list. Both ascend.
func without(ranks, taken []int) []int {
	// Each of an array's many jobs takes the first of the ranks that are left.
	if len(taken) <= len(ranks) && slices.Equal(ranks[:len(taken)], taken) {
		return ranks[len(taken):]
	}
	return slices.DeleteFunc(slices.Clone(ranks), func(rank int) bool {
		_, isTaken := slices.BinarySearch(taken, rank)
		return isTaken
	})
}
