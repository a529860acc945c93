package launch

import (
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// Slot is a worker that a supervisor starts an agent for.
type Slot struct {
	ID record.WorkerID
	// GPUs are the local cards that it may see. On Slurm they are in the environment already.
	GPUs []string
}

// Slots lists the workers of a job's task, or with a negative task those of all its tasks.
func Slots(r *store.Run, job *record.Job, task int) []Slot {
	var slots []Slot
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
					slots = append(slots, Slot{record.WorkerID{Group: part.Group, Rank: rank}, cards})
				}
			}
			index++
		}
	}
	return slots
}
