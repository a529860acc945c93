package spec

// NeedsItsJobsGPUs reports that a worker can be given GPUs only by giving it all that its job has. Pyxis
// starts the command as a step of its own, and Slurm hands every such step the job's first GPUs.
func (g *Group) NeedsItsJobsGPUs() bool {
	return g.Container != nil && g.Container.Runtime == "pyxis" && g.Resources.GPUs > 0
}

// checkPyxis refuses a gang, which is one job, whose members would get each other's GPUs.
func (r *resolver) checkPyxis() {
	workersWithGPUs := map[string]int{}
	for _, g := range r.Groups {
		if g.Gang != "" && g.Resources.GPUs > 0 {
			workersWithGPUs[g.Gang] += g.Count
		}
	}
	for _, g := range r.Groups {
		if g.NeedsItsJobsGPUs() && workersWithGPUs[g.Gang] > 1 {
			r.sources[g.Name].at("container").at("runtime").fail(
				"under pyxis every member of a gang would get the same GPUs; use apptainer, or one worker that has all the GPUs")
		}
	}
}
