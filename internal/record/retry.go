package record

import (
	"cmp"
	"slices"

	"github.com/fedsub/fedsub/internal/spec"
)

// Needs are what a worker's earlier attempts demand of its next job. The zero value demands nothing.
type Needs struct {
	// MemoryMiB is zero unless it is more than the spec's.
	MemoryMiB int
	// AvoidNode is the node on which the command has used up all its retries but the last.
	AvoidNode string
}

// Needs goes by the worker's attempts in this life.
func (r *Run) Needs(s *State, id WorkerID, w *Worker) Needs {
	// Only a backend with a queue reserves memory, and has other nodes to offer.
	if len(w.Attempts) == 0 || !r.Kind().HasQueue() {
		return Needs{}
	}
	g := r.Spec.Group(id.Group)
	return Needs{MemoryMiB: raisedMemory(g.Resources, s.Life, w), AvoidNode: r.nodeToAvoid(g, s.Life, w)}
}

func raisedMemory(resources spec.Resources, life int, w *Worker) (mib int) {
	for _, a := range w.Attempts {
		if a.Life == life {
			mib = max(mib, a.nextMemory(resources))
		}
	}
	if mib <= resources.MemoryMiB {
		return 0
	}
	return mib
}

// nextMemory is the memory of the attempt that follows this one.
func (a *Attempt) nextMemory(resources spec.Resources) int {
	if a.OutOfMemory {
		return min(2*a.MemoryMiB, resources.MaxMemoryMiB)
	}
	return a.MemoryMiB
}

// earnsMoreMemory reports a failure that spends no retry, because the next attempt gets more memory.
func (a *Attempt) earnsMoreMemory(resources spec.Resources) bool {
	return a.nextMemory(resources) > a.MemoryMiB
}

// NoteOutOfMemory marks a failed attempt as killed for lack of memory, if its memory can be raised at all.
func (a *Attempt) NoteOutOfMemory() {
	if a.MemoryMiB > 0 {
		a.OutOfMemory = true
		a.Reason += ", with " + spec.FormatSize(a.MemoryMiB) + " of memory"
	}
}

// nodeToAvoid names the node of a worker's failures, if they were all on one and only one retry is left.
func (r *Run) nodeToAvoid(g *spec.Group, life int, w *Worker) string {
	var failures []*Attempt
	for _, a := range w.Attempts {
		if a.Life != life {
			continue
		}
		if a.Progress && !r.Batch(g.Name) {
			failures = nil
		}
		if a.Cause == Failed && !a.earnsMoreMemory(g.Resources) {
			failures = append(failures, a)
		}
	}
	if len(failures) == 0 || len(failures) != g.Retries {
		return ""
	}
	node := failures[0].Host
	nodeMayBeInnocent := slices.ContainsFunc(failures, func(a *Attempt) bool {
		return a.Host != node || !a.Kind().ChoosesNodes()
	})
	if nodeMayBeInnocent {
		return ""
	}
	return node
}

// Suits reports whether a job may begin the worker's next attempt. The job in which a worker came
// to need more memory or another node does not, nor does one that was queued behind it by then.
func (r *Run) Suits(s *State, job *Job, id WorkerID, w *Worker) bool {
	needs := r.Needs(s, id, w)
	if needs == (Needs{}) || job == nil || job.Remote != nil {
		return true
	}
	last := w.Last()
	// Only trainers have a successor before their job is over.
	predatesFailure := job.N == last.Job || job.After == last.Job && r.Trains(id.Group)
	mustMove := needs.AvoidNode != "" && last.Cause == Failed && predatesFailure
	return !mustMove && job.part(id.Group).MemoryMiB >= needs.MemoryMiB
}

// MemoryIn is what an attempt records as its memory in a job. It is zero unless that may be raised.
func (r *Run) MemoryIn(job *Job, group string) int {
	resources := job.part(group).Resources(&r.Spec)
	if resources.MaxMemoryMiB == 0 || !job.Kind().HasQueue() {
		return 0
	}
	return resources.MemoryMiB
}

func (j *Job) part(group string) Part {
	if i := slices.IndexFunc(j.Parts, func(p Part) bool { return p.Group == group }); i >= 0 {
		return j.Parts[i]
	}
	return Part{Group: group}
}

// Resources are what each of the part's workers asks for.
func (p Part) Resources(s *spec.Spec) spec.Resources {
	resources := s.Group(p.Group).Resources
	resources.MemoryMiB = cmp.Or(p.MemoryMiB, resources.MemoryMiB)
	return resources
}
