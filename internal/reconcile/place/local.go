package place

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/fedsub/fedsub/internal/backend/kind"
)

// NeedsLocalGPUs reports whether placing a demand takes a list of this machine's cards.
func (d Demand) NeedsLocalGPUs() bool {
	return d.Kind().Placement == kind.OnLocalGPUs && d.allGPUs() > 0
}

func (d Demand) gpusPerTask(part int) int {
	return d.Run.Spec.Group(d.Want.Parts[part].Group).Resources.WholeGPUs()
}

func (d Demand) allGPUs() (total int) {
	for part, tasks := range d.tasks() {
		total += tasks * d.gpusPerTask(part)
	}
	return total
}

// fewestGPUs is how many the smallest useful job needs.
func (d Demand) fewestGPUs() int {
	if len(d.Want.Parts) > 1 {
		return d.allGPUs()
	}
	return d.fewestTasks() * d.gpusPerTask(0)
}

// placeOnLocalGPUs hands out this machine's GPUs. CPUs and memory are shared, as on any laptop, and
// where there are no GPUs at all, workers run without.
func placeOnLocalGPUs(outcomes []*Outcome, cardsByRun map[string][]string, load *Load) {
	inTurn(outcomes)
	promisedTo := "" // an earlier run that waits, and that later ones must not starve
	for _, o := range outcomes {
		cards := cardsByRun[o.Run.ID]
		switch {
		case len(o.Want.Unfit) > 0:
			o.Refusal = errors.New("this machine failed the GPU check; `fedsub status` has the details")
		case (o.allGPUs() == 0 || len(cards) == 0) && o.group().Slots:
			for task := range o.allTasks() {
				o.addOwnJob(task)
			}
		case o.allGPUs() == 0 || len(cards) == 0:
			o.addJob(o.tasks())
		case o.fewestGPUs() > len(cards):
			o.Refusal = fmt.Errorf("it needs %d GPUs at once and this machine has %d; lower `count`, or share with a fraction such as `gpus: 0.25`", o.fewestGPUs(), len(cards))
		case promisedTo != "":
			o.Reason = "its GPUs are promised to " + promisedTo
		default:
			placeOnFreeCards(o, cards, load)
			if len(o.Jobs) == 0 {
				promisedTo = o.Run.ID
			}
		}
	}
}

func placeOnFreeCards(o *Outcome, cards []string, load *Load) {
	tasks, given := o.fitOnCards(cards, load.localGPUs)
	if len(given) < o.allGPUs() {
		free := pickCards(cards, load.localGPUs, wholeCard, len(cards))
		o.Reason = fmt.Sprintf("it needs %s, and this machine has %d of %d free", english.Plural(o.allGPUs(), "GPU", "GPUs"), len(free), len(cards))
	}
	if len(given) < o.fewestGPUs() {
		return
	}
	jobs := [][]int{tasks}
	independent := o.Want.Min == 1 && o.Run.Batch(o.Want.Group())
	if independent {
		// Each task gets a job, so that it frees its GPU when it is done.
		jobs = slices.Repeat([][]int{{1}}, tasks[0])
	}
	for _, tasks := range jobs {
		job := o.addJob(tasks)
		for part := range job.Parts {
			count := tasks[part] * o.gpusPerTask(part)
			job.Parts[part].GPUs = slices.Clone(given[:count])
			given = given[count:]
		}
		load.addJob(o.Run, job)
	}
}

// fitOnCards finds cards for the demand's tasks in order, until one has none. It returns how many
// tasks of each part that is, and their cards.
func (d Demand) fitOnCards(cards []string, taken map[string]share) (tasks []int, given []string) {
	used := map[string]share{}
	maps.Copy(used, taken)
	tasks = make([]int, len(d.Want.Parts))
	for i, part := range d.Want.Parts {
		resources := d.Run.Spec.Group(part.Group).Resources
		for _, ranks := range part.Tasks(&d.Run.Spec) {
			each := shareOf(resources.GPUs, len(ranks))
			picked := pickCards(cards, used, each, resources.WholeGPUs())
			if len(picked) < resources.WholeGPUs() {
				return tasks, given
			}
			for _, card := range picked {
				used[card] += each
			}
			given = append(given, picked...)
			tasks[i]++
		}
	}
	return tasks, given
}
