package allocate

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// shortfall says why a job of so many tasks will queue.
func (c *cluster) shortfall(shape Shape, tasks int) string {
	r := c.route(&shape)
	if r.unknown != "" {
		return "leaves " + count(tasks, "task") + " to Slurm: " + r.unknown
	}
	var reasons []string
	for i := range r.ways {
		if w := &r.ways[i]; w.allows(&shape) {
			reasons = append(reasons, c.shortfallIn(w, &shape, tasks))
		}
	}
	return strings.Join(reasons, "; or ")
}

func (c *cluster) shortfallIn(w *way, shape *Shape, tasks int) string {
	where := w.where
	if !w.open(shape) {
		return fmt.Sprintf("needs room for %s in %s, which is %s", count(tasks, "task"), where, w.State)
	}
	d := needOf(shape, &w.Partition)
	var free amounts
	memoryKnown := true
	for _, p := range w.pools {
		if d.within(p.total(&d), p.model) > 0 {
			free = amounts{free.gpus + p.freeGPUs(&d), free.cpus + p.free.cpus, free.memory + p.free.memory}
			memoryKnown = memoryKnown && p.model.MemoryMiB > 0
		}
	}
	short := func(needs string, free int) string {
		return "needs " + needs + " in " + where + ", with " + strconv.Itoa(free) + " free"
	}
	switch {
	case tasks*d.gpus > free.gpus:
		return short(count(tasks*d.gpus, d.gpuNoun()), free.gpus)
	case tasks*d.cpus > free.cpus:
		return short(count(tasks*d.cpus, "CPU"), free.cpus)
	case tasks*d.memory > free.memory && memoryKnown:
		return short(strconv.Itoa(tasks*d.memory)+" MiB of memory", free.memory)
	}
	_, room := c.findIn(w, d, tasks, Auto)
	return "needs room for " + count(tasks, "task") + " of " + d.describe() + " in " + where + ", with room for " + strconv.Itoa(room)
}

// freeGPUs counts the pool's free GPUs that meet a need. Only a pool of mixed types is walked.
func (p *pool) freeGPUs(d *need) (free int) {
	if d.gpus == 0 || p.total(d).gpus == p.gpus {
		return p.free.gpus
	}
	p.walk(amounts{gpus: 1}, false, func(n *node) bool {
		free += n.available(d).gpus
		return true
	})
	return free
}

// describe says what narrows a partition down, if anything.
func (f filter) describe() string {
	var all []string
	for _, pair := range [...][2]string{{"constraint ", f.constraint}, {"nodelist ", f.nodelist}, {"exclude ", f.exclude}} {
		if pair[1] != "" {
			all = append(all, pair[0]+pair[1])
		}
	}
	if len(all) == 0 {
		return ""
	}
	return " (" + strings.Join(all, ", ") + ")"
}

func (d *need) gpuNoun() string { return strings.TrimSpace(d.gpuType + " GPU") }

func (d *need) describe() string {
	text := count(d.cpus, "CPU")
	if d.gpus > 0 {
		text = count(d.gpus, d.gpuNoun()) + " + " + text
	}
	if d.memory > 0 {
		text += " + " + strconv.Itoa(d.memory) + " MiB"
	}
	return text
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return strconv.Itoa(n) + " " + noun + "s"
}

// duration writes "4h" for "4h0m0s", and several whole days as "3d".
func duration(d time.Duration) string {
	if day := 24 * time.Hour; d > day && d%day == 0 {
		return fmt.Sprintf("%dd", d/day)
	}
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.String())
}
