package allocate

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Refuse returns an error that names the limit, if even the request's smallest job could never run.
// Nodes that are busy, drained or down count as if they were idle. Whatever the snapshot does not
// show is left for Slurm to judge.
func Refuse(snapshot Snapshot, request Request) error {
	snapshot.Claims, snapshot.Requests = nil, []Request{request}
	return newCluster(snapshot).refuse(request.smallest(), snapshot.Limits)
}

func (c *cluster) refuse(parts []Part, limits Limits) error {
	if len(parts) == 0 {
		return errors.New("asks for no tasks")
	}
	for i := range parts {
		if err := c.refusePart(&parts[i]); err != nil {
			return err
		}
	}
	if gpus := gpusOf(parts); limits.MaxGPUs > 0 && gpus > limits.MaxGPUs {
		return fmt.Errorf("needs %s at once, and max_gpus is %d; ask for fewer, or raise the limit", count(gpus, "GPU"), limits.MaxGPUs)
	}
	if len(parts) > 1 {
		return c.refuseGang(parts)
	}
	return nil
}

func (c *cluster) refusePart(part *Part) error {
	shape := &part.Shape
	if part.Tasks < 1 || !shape.valid() {
		return errors.New("needs at least one task, and no negative amount")
	}
	r := c.route(shape)
	if r.err != nil {
		return r.err
	}
	for i := range r.ways {
		w := &r.ways[i]
		if _, whole := w.capacity(shape); w.allows(shape) && (whole >= part.Tasks || r.unknown != "" && len(w.pools) == 0) {
			return nil
		}
	}
	if len(r.ways) <= strings.Count(shape.Partition, ",") { // a partition of which nothing is known
		return nil
	}
	var reasons []string
	for i := range r.ways {
		reasons = append(reasons, r.ways[i].limit(part))
	}
	return errors.New(strings.Join(reasons, "; ") + c.elsewhere(*part))
}

// elsewhere points to a partition that could run the part.
func (c *cluster) elsewhere(part Part) string {
	for _, partition := range c.partitions {
		part.Shape.Partition = partition.Name
		for _, w := range c.route(&part.Shape).ways {
			if _, whole := w.capacity(&part.Shape); w.allows(&part.Shape) && whole >= part.Tasks {
				return "; partition " + partition.Name + " could run it"
			}
		}
	}
	return ""
}

// limit says what keeps a part out of a partition for ever.
func (w *way) limit(part *Part) string {
	shape := &part.Shape
	if !w.allows(shape) {
		return fmt.Sprintf("a time of %s is above the limit of partition %s, %s", duration(shape.Time), w.Name, duration(w.MaxTime))
	}
	where := w.where
	if len(w.pools) == 0 {
		return "there is no node in " + where
	}
	d := needOf(shape, &w.Partition)
	var largest amounts
	var types []string
	for _, p := range w.pools {
		total := p.total(&d)
		largest = amounts{max(largest.gpus, total.gpus), max(largest.cpus, total.cpus), max(largest.memory, total.memory)}
		for _, gpu := range p.model.GPUs {
			types = append(types, cmp.Or(gpu.Type, "GPUs of no type"))
		}
	}
	tooLarge := func(needs, has string) string {
		return fmt.Sprintf("each task needs %s on one node, and the most in %s is %s", needs, where, has)
	}
	perNode, whole := w.capacity(shape)
	switch {
	case d.gpus > 0 && len(types) == 0:
		return "there are no GPUs in " + where
	case d.gpus > 0 && largest.gpus == 0:
		slices.Sort(types)
		return fmt.Sprintf("there is no %s in %s, only %s", d.gpuNoun(), where, strings.Join(slices.Compact(types), ", "))
	case d.gpus > largest.gpus:
		return tooLarge(count(d.gpus, d.gpuNoun()), fmt.Sprint(largest.gpus))
	case d.cpus > largest.cpus:
		return tooLarge(count(d.cpus, "CPU"), fmt.Sprint(largest.cpus))
	case d.memory > largest.memory && largest.memory > 0:
		return tooLarge(fmt.Sprintf("%d MiB of memory", d.memory), fmt.Sprintf("%d MiB", largest.memory))
	case perNode == 0:
		return fmt.Sprintf("no one node in %s has %s", where, d.describe())
	case w.MaxNodes > 0:
		where += ", which allows a job " + count(w.MaxNodes, "node") + ","
	}
	return fmt.Sprintf("%d tasks must start together, each with %s, and %s holds at most %d", part.Tasks, d.describe(), where, whole)
}

// refuseGang checks the parts' sum against all the nodes that any of them may use.
func (c *cluster) refuseGang(parts []Part) error {
	var pools []*pool
	var needed amounts
	for i := range parts {
		shape, tasks := &parts[i].Shape, parts[i].Tasks
		r := c.route(shape)
		if r.unknown != "" {
			return nil
		}
		for _, w := range r.ways {
			for _, p := range w.pools {
				if d := needOf(shape, &w.Partition); d.within(p.total(&d), p.model) > 0 && !slices.Contains(pools, p) {
					pools = append(pools, p)
				}
			}
		}
		needed = amounts{needed.gpus + tasks*shape.GPUs, needed.cpus + tasks*shape.cpus(), needed.memory + tasks*shape.MemoryMiB}
	}
	var have amounts
	for _, p := range pools {
		have = amounts{have.gpus + p.size*p.gpus, have.cpus + p.size*p.model.CPUs, have.memory + p.size*p.model.MemoryMiB}
		if p.model.MemoryMiB == 0 {
			have.memory += needed.memory
		}
	}
	const format = "the gang needs %s at once, and the nodes that it may use have %d"
	switch {
	case needed.gpus > have.gpus:
		return fmt.Errorf(format, count(needed.gpus, "GPU"), have.gpus)
	case needed.cpus > have.cpus:
		return fmt.Errorf(format, count(needed.cpus, "CPU"), have.cpus)
	case needed.memory > have.memory:
		return fmt.Errorf(format, fmt.Sprintf("%d MiB of memory", needed.memory), have.memory)
	}
	return nil
}
