package templates

import (
	"errors"
	"fmt"
	"slices"
)

// maxComponents is Slurm's limit for a heterogeneous job.
const maxComponents = 128

// step is a part, or as much of one as a single srun can start.
type step struct {
	Part
	options []option
	offset  int      // the index in the job of its first task
	hosts   []string // if pinned; each runs the same number of tasks
}

// component is what Slurm allocates as a unit: one step, or several that share one host.
type component []step

// components checks the job and cuts it up.
func (job Job) components() ([]component, error) {
	if err := job.check(); err != nil {
		return nil, err
	}
	partsOn := map[string]int{}
	for _, part := range job.Parts {
		for _, host := range slices.Compact(slices.Clone(part.Nodes)) {
			partsOn[host]++
		}
	}
	var all []component
	shared := map[string]int{} // index in all
	offset := 0
	for i, part := range job.Parts {
		options, err := parseOptions(part.Options)
		err = errors.Join(err, part.check())
		if err != nil {
			return nil, fmt.Errorf("part %d: %w", i+1, err)
		}
		part.CPUs = max(1, part.CPUs)
		for _, s := range (step{Part: part, options: options, offset: offset}).cut(partsOn) {
			if len(s.hosts) == 1 {
				if at, seen := shared[s.hosts[0]]; seen {
					if slices.ContainsFunc(all[at], s.clashes) {
						return nil, fmt.Errorf("parts with different GPU types cannot share the node %s; pin them apart", s.hosts[0])
					}
					all[at] = append(all[at], s)
					continue
				}
				shared[s.hosts[0]] = len(all)
			}
			all = append(all, component{s})
		}
		offset += part.Tasks
	}
	if len(all) > maxComponents {
		return nil, fmt.Errorf("needs %d components, and Slurm allows %d; use fewer groups, or let Slurm choose the nodes", len(all), maxComponents)
	}
	// Slurm finds nodes for one component after another and does not go back, so those with the
	// least choice come first: a CPU leader must not take the node that the workers need.
	slices.SortStableFunc(all, func(a, b component) int {
		if pinned := min(1, len(b[0].hosts)) - min(1, len(a[0].hosts)); pinned != 0 {
			return pinned
		}
		if len(a[0].hosts) > 0 { // any order will do, so spare those without memory from inheriting it
			return min(1, a.memoryMiB()) - min(1, b.memoryMiB())
		}
		return b[0].Tasks*b[0].GPUs - a[0].Tasks*a[0].GPUs
	})
	return all, nil
}

// cut divides a pinned step wherever the number of tasks per host changes: given an uneven
// hostfile, Slurm before 23.11 allocates some other split. A host of several parts stands alone.
func (s step) cut(partsOn map[string]int) []step {
	if len(s.Nodes) == 0 {
		return []step{s}
	}
	var steps []step
	for start, previous := 0, 0; start < len(s.Nodes); {
		host, n := s.Nodes[start], 1
		for start+n < len(s.Nodes) && s.Nodes[start+n] == host {
			n++
		}
		if n != previous || partsOn[host] > 1 {
			steps = append(steps, step{Part: s.Part, options: s.options, offset: s.offset + start})
		}
		last := &steps[len(steps)-1]
		last.hosts = append(last.hosts, host)
		last.Nodes = s.Nodes[last.offset-s.offset : start+n]
		last.Tasks = len(last.Nodes)
		start, previous = start+n, n
		if partsOn[host] > 1 {
			previous = 0
		}
	}
	return steps
}

// clashes reports whether two steps on one host could get each other's GPUs: srun names no type.
func (s step) clashes(other step) bool {
	return s.GPUs > 0 && other.GPUs > 0 && s.GPUType != "" && other.GPUType != "" && s.GPUType != other.GPUType
}

// needsMemPerCPU is true if the site asks for it, or if --mem, which counts per node, will not do.
func (c component) needsMemPerCPU() bool {
	return slices.ContainsFunc(c, func(s step) bool {
		return s.MemoryMiB > 0 && (s.MemPerCPU || s.Tasks > 1 && len(s.hosts) == 0)
	})
}

// cpus returns what a shared host needs. Steps with GPUs cannot share a core, which has two CPUs
// on many nodes; the others overlap them.
func (c component) cpus() int {
	all, exclusive, padding := 0, 0, 0
	for _, s := range c {
		n := s.Tasks * s.CPUs
		all += n
		if s.GPUs > 0 {
			exclusive, padding = exclusive+padding+n, n%2
		}
	}
	return max(all, exclusive)
}
