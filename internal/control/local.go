package control

import (
	"errors"
	"fmt"
	"slices"

	"github.com/fedsub/fedsub/internal/store"
)

// planLocal hands out this machine's GPUs. CPUs and memory are shared, as on any laptop, and where
// there are no GPUs at all, workers run without.
func planLocal(demands []*demand, cards func(*store.Run) []string, l *load) {
	inTurn(demands)
	blocked := "" // an earlier demand that waits, and that later ones must not starve
	for _, d := range demands {
		var tasks, each []int
		need := 0
		for _, part := range d.want.Parts {
			tasks = append(tasks, len(part.Tasks(&d.run.Spec)))
			each = append(each, d.run.Spec.Group(part.Group).Resources.WholeGPUs())
			need += tasks[len(tasks)-1] * each[len(each)-1]
		}
		var all []string
		if need > 0 {
			all = cards(d.run)
		}
		if len(d.want.Unfit) > 0 {
			d.refusal = errors.New("this machine failed the GPU check; `fedsub status` has the details")
			continue
		} else if len(all) == 0 {
			d.take(tasks)
			continue
		}
		free := slices.DeleteFunc(slices.Clone(all), func(card string) bool { return slices.Contains(l.localGPUs, card) })
		least := need
		if len(tasks) == 1 {
			least, tasks[0] = d.minTasks(false)*each[0], min(tasks[0], len(free)/each[0])
		}
		switch {
		case least > len(all):
			d.refusal = fmt.Errorf("it needs %d GPUs at once and this machine has %d; lower `count`, or share with a fraction such as `gpus: 0.25`", least, len(all))
			continue
		case blocked != "":
			d.reason = "its GPUs are promised to " + blocked
			continue
		case need > len(free):
			d.reason = fmt.Sprintf("it needs %d GPUs and %d of this machine's %d are free", need, len(free), len(all))
			if least > len(free) {
				blocked = d.run.ID
				continue
			}
		}
		// Batch workers get a job each, so that each frees its GPU when it is done.
		pieces := [][]int{tasks}
		if d.want.Min == 1 && d.run.Batch(d.want.Parts[0].Group) {
			pieces = slices.Repeat([][]int{{1}}, tasks[0])
		}
		for _, piece := range pieces {
			job := d.take(piece)
			for i := range job.Parts {
				n := piece[i] * each[i]
				job.Parts[i].GPUs, free = slices.Clone(free[:n]), free[n:]
			}
			l.addJob(d.run, job)
		}
	}
}
