package launch

import (
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// Assignment is a worker that a supervisor starts an agent for.
type Assignment struct {
	ID record.WorkerID
	// GPUs are the local cards that it may see. On Slurm they are in the environment already.
	GPUs []string
}

// Assignments lists the workers of a job's task, or with a negative task those of all its tasks.
func Assignments(r *store.Run, job *record.Job, task int) []Assignment {
	var assignments []Assignment
	index := 0
	for _, part := range job.Parts {
		g := r.Spec.Group(part.Group)
		each := g.Resources.WholeGPUs()
		for i, ranks := range part.Tasks(&r.Spec) {
			cards := part.GPUs
			if len(cards) > 0 && !g.Unbound() {
				cards = cards[i*each : (i+1)*each]
			}
			for _, rank := range ranks {
				if task < 0 || task == index {
					assignments = append(assignments, Assignment{record.WorkerID{Group: part.Group, Rank: rank}, cards})
				}
			}
			index++
		}
	}
	return assignments
}
