package reconcile

import (
	"fmt"
	"slices"
	"time"

	"github.com/fedsub/fedsub/internal/backend/array"
	"github.com/fedsub/fedsub/internal/record"
)

// pollsUnderCeiling is for how many poll intervals a group keeps to the number of jobs that a backend took.
const pollsUnderCeiling = 10

// halveArray gives up the later half of a request that was too large. The rest is requested again at once.
func halveArray(s *record.State, jobs []*record.Job, poll time.Duration, now time.Time) {
	kept := jobs[:len(jobs)/2]
	for _, job := range jobs[len(kept):] {
		s.Drop(job.N)
	}
	if len(kept) == 1 {
		kept[0].Array, kept[0].Element = 0, 0 // some sites allow no arrays at all
	}
	group, held := jobs[0].Group(), 0
	for _, job := range s.Jobs {
		if job.Group() == group && job.Remote == nil && !job.Spent {
			held++
		}
	}
	s.Groups[group].Ceiling = record.Ceiling{Jobs: held, Until: now.Add(pollsUnderCeiling * poll)}
}

// MayBeHalved reports whether a request that the backend finds too large can be made smaller. A script's
// array is the user's own, and goes in whole or not at all.
func MayBeHalved(r *record.Run, request *record.Job) bool {
	return len(request.Members) > 1 && r.Spec.Group(request.Group()).Script == nil
}

// describeRequest names the jobs of one request, and their workers.
func describeRequest(jobs []*record.Job) (what, workers string) {
	if len(jobs) == 1 {
		return jobs[0].String(), jobs[0].DescribeWorkers()
	}
	whole := *jobs[0]
	whole.ID = array.WholeID(whole.ID)
	return fmt.Sprintf("%s, an array of %d,", &whole, len(jobs)), record.DescribeWorkersOf(jobs)
}

// speaksForRequest keeps what befalls a whole array from filling the journal.
func speaksForRequest(job *record.Job) bool { return job.N == job.RequestNumber() }

// cancelActions ends the jobs, with one action for all those of an array.
func cancelActions(jobs []*record.Job) (actions []Action) {
	position := map[int]int{}
	for _, job := range jobs {
		at, known := position[job.RequestNumber()]
		if !known {
			position[job.RequestNumber()] = len(actions)
			actions = append(actions, CancelJob{Job: job})
			continue
		}
		action := actions[at].(CancelJob)
		action.Others = append(action.Others, job)
		actions[at] = action
	}
	return actions
}

// cancelsOneElement reports that a user's cancel of the job leaves the rest of its group running, as under sbatch.
func (d *draft) cancelsOneElement(job *record.Job) bool {
	return job.Array != 0 && d.Run.Spec.Group(job.Group()).Script != nil
}

func noteCancelledElement(d *draft, job *record.Job) {
	group, rank := d.State.Groups[job.Group()], job.FirstWorker().Rank
	if at, known := slices.BinarySearch(group.Cancelled, rank); !known {
		group.Cancelled = slices.Insert(group.Cancelled, at, rank)
	}
}
