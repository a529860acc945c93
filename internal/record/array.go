package record

import (
	"cmp"
	"reflect"
	"slices"

	"github.com/fedsub/fedsub/internal/backend/array"
)

// Each element of an array is a job of its own, with its own life cycle. Only the request is shared.

// RequestNumber is the number in the name under which the job was requested.
func (j *Job) RequestNumber() int { return cmp.Or(j.Array, j.N) }

// OwnID turns the id that a backend gave to the job's request into the job's own.
func (j *Job) OwnID(requestID string) string {
	if j.Array == 0 {
		return requestID
	}
	return array.ElementID(requestID, j.Element)
}

// AllHaveLeft reports that each of the agents of a job that is not packed has said that it has left.
func (j *Job) AllHaveLeft() bool { return len(j.Left) == len(j.Parts[0].Ranks) }

// Requested lists the live jobs that were requested under the name of job n.
func (s *State) Requested(n int) (jobs []*Job) {
	for _, job := range s.Jobs {
		if job.RequestNumber() == n {
			jobs = append(jobs, job)
		}
	}
	return jobs
}

// Request returns what a backend is given to submit jobs that were requested together: the first of
// them, with all as its Members if they are an array.
func Request(jobs []*Job) *Job {
	if jobs[0].Array == 0 {
		return jobs[0]
	}
	request := *jobs[0]
	request.Members = jobs
	return &request
}

// Together returns a job whose id stands for all these elements of one array.
func Together(jobs []*Job) *Job {
	if len(jobs) == 1 {
		return jobs[0]
	}
	all := Request(jobs)
	all.ID = array.ElementID(array.WholeID(all.ID), all.Elements()...)
	return all
}

// Elements lists the indexes of an array's request.
func (j *Job) Elements() (indexes []int) {
	for _, member := range j.Members {
		indexes = append(indexes, member.Element)
	}
	return indexes
}

// DescribeWorkersOf is DescribeWorkers for all the jobs of an array.
func DescribeWorkersOf(jobs []*Job) string {
	part := Part{Group: jobs[0].Group()}
	for _, job := range jobs {
		part.Ranks = append(part.Ranks, job.Parts[0].Ranks...)
	}
	all := Job{Parts: []Part{part}}
	return all.DescribeWorkers()
}

// Folded returns the state as it is stored. Of like elements in a row it has only the first, so that
// a thousand queued ones cost readers and writers no more than one.
func (s *State) Folded() *State {
	if !slices.ContainsFunc(s.Jobs, func(job *Job) bool { return job.Array != 0 }) {
		return s
	}
	folded := *s
	folded.Jobs = nil
	for rest := s.Jobs; len(rest) > 0; {
		first := *rest[0]
		for first.Repeats+1 < len(rest) && rest[first.Repeats+1].follows(rest[first.Repeats]) {
			first.Repeats++
		}
		folded.Jobs = append(folded.Jobs, &first)
		rest = rest[first.Repeats+1:]
	}
	return &folded
}

// Unfold undoes Folded.
func (s *State) Unfold() {
	if !slices.ContainsFunc(s.Jobs, func(job *Job) bool { return job.Repeats > 0 }) {
		return
	}
	folded := s.Jobs
	s.Jobs = nil
	for _, job := range folded {
		repeats := job.Repeats
		job.Repeats = 0
		s.Jobs = append(s.Jobs, job)
		for range repeats {
			job = job.nextElement()
			s.Jobs = append(s.Jobs, job)
		}
	}
}

// follows reports that a job is just what nextElement makes of the one before it.
func (j *Job) follows(before *Job) bool {
	mayFollow := j.Array != 0 && j.N == before.N+1 && j.Element == before.Element+1 && !j.HasStarted()
	return mayFollow && reflect.DeepEqual(j, before.nextElement())
}

// nextElement returns a job like j for the next index of its array, and the next ranks.
func (j *Job) nextElement() *Job {
	next := j.clone()
	next.N++
	next.Element++
	if j.HasID() {
		next.ID = array.ElementID(array.WholeID(j.ID), next.Element)
	}
	ranks := next.Parts[0].Ranks
	for i := range ranks {
		ranks[i] += len(ranks)
	}
	return next
}
