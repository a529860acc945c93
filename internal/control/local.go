package control

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/store"
)

// wholeCard is the unit in which shares of a local GPU are counted.
const wholeCard = 1_000_000

// shareOf is how much a task of so many workers takes of each of its cards.
func shareOf(resources spec.Resources, workers int) int {
	return int(min(resources.GPUs, 1)*wholeCard) * workers
}

// planLocal hands out this machine's GPUs. CPUs and memory are shared, as on any laptop, and where
// there are no GPUs at all, workers run without.
func planLocal(demands []*demand, cards func(*store.Run) []string, l *load) {
	inTurn(demands)
	blocked := "" // an earlier demand that waits, and that later ones must not starve
	for _, d := range demands {
		var wanted, each []int
		need := 0
		for i, part := range d.want.Parts {
			wanted = append(wanted, len(part.Tasks(&d.run.Spec)))
			each = append(each, d.run.Spec.Group(part.Group).Resources.WholeGPUs())
			need += wanted[i] * each[i]
		}
		var all []string
		if need > 0 {
			all = cards(d.run)
		}
		if len(d.want.Unfit) > 0 {
			d.refusal = errors.New("this machine failed the GPU check; `fedsub status` has the details")
			continue
		} else if len(all) == 0 {
			d.take(wanted)
			continue
		}
		least := need
		if len(wanted) == 1 {
			least = d.minTasks(false) * each[0]
		}
		tasks, given := d.fitCards(all, l.localGPUs)
		switch {
		case least > len(all):
			d.refusal = fmt.Errorf("it needs %d GPUs at once and this machine has %d; lower `count`, or share with a fraction such as `gpus: 0.25`", least, len(all))
			continue
		case blocked != "":
			d.reason = "its GPUs are promised to " + blocked
			continue
		case len(given) < need:
			free := slices.DeleteFunc(slices.Clone(all), func(card string) bool { return l.localGPUs[card] > 0 })
			d.reason = fmt.Sprintf("it needs %s, and this machine has %d of %d free", english.Plural(need, "GPU", "GPUs"), len(free), len(all))
			if len(given) < least {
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
				job.Parts[i].GPUs, given = slices.Clone(given[:n]), given[n:]
			}
			l.addJob(d.run, job)
		}
	}
}

// fitCards finds cards for the demand's tasks in order, until one has none. It returns how many
// tasks of each part that is, and their cards. The fullest come first, to leave whole ones free.
func (d *demand) fitCards(all []string, taken map[string]int) (tasks []int, given []string) {
	used := map[string]int{}
	maps.Copy(used, taken)
	tasks = make([]int, len(d.want.Parts))
	for i, part := range d.want.Parts {
		resources := d.run.Spec.Group(part.Group).Resources
		for _, ranks := range part.Tasks(&d.run.Spec) {
			share := shareOf(resources, len(ranks))
			roomy := slices.DeleteFunc(slices.Clone(all), func(card string) bool { return used[card]+share > wholeCard })
			if len(roomy) < resources.WholeGPUs() {
				return tasks, given
			}
			slices.SortStableFunc(roomy, func(a, b string) int { return used[b] - used[a] })
			for _, card := range roomy[:resources.WholeGPUs()] {
				used[card] += share
				given = append(given, card)
			}
			tasks[i]++
		}
	}
	return tasks, given
}
