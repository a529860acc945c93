package control

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/store"
)

// demand is one run's want, and what is decided for it.
type demand struct {
	run   *store.Run
	state *record.State
	want  *record.Want

	jobs []*record.Job
	// reason says why the workers that got no job wait, and refusal why they never could run.
	reason  string
	refusal error
}

func (d *demand) neverRuns() error {
	if len(d.run.Spec.Groups) == 1 {
		return fmt.Errorf("this can never run: %w", d.refusal)
	}
	return fmt.Errorf("group %s can never run: %w", d.want.Parts[0].Group, d.refusal)
}

// minTasks is the want's Min in tasks.
func (d *demand) minTasks(whole bool) int {
	tasks := 0
	for _, part := range d.want.Parts {
		tasks += len(part.Tasks(&d.run.Spec))
	}
	if sharing := d.run.Spec.Group(d.want.Parts[0].Group).Resources.Sharing(); d.want.Min > 0 && !whole {
		return min((d.want.Min+sharing-1)/sharing, tasks)
	}
	return tasks
}

// take makes a job of the first tasks of each part that have none yet.
func (d *demand) take(tasks []int) *record.Job {
	job := &record.Job{Backend: d.want.Backend, After: d.want.After}
	for i, part := range d.want.Parts {
		taken := 0
		for _, earlier := range d.jobs {
			taken += len(earlier.Parts[i].Ranks)
		}
		rest := part.Ranks[taken:]
		n := min(tasks[i]*d.run.Spec.Group(part.Group).Resources.Sharing(), len(rest))
		job.Parts = append(job.Parts, record.Part{Group: part.Group, Ranks: slices.Clone(rest[:n])})
	}
	d.jobs = append(d.jobs, job)
	return job
}

// inTurn sorts demands by priority, then by age.
func inTurn(demands []*demand) {
	slices.SortStableFunc(demands, func(a, b *demand) int {
		return cmp.Or(cmp.Compare(b.run.Spec.Priority, a.run.Spec.Priority), a.state.Since.Compare(b.state.Since))
	})
}
