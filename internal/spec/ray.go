package spec

// checkRay refuses what Ray cannot do. The site's defaults for Slurm are passed over, as they are on
// every other backend.
func (r *resolver) checkRay() {
	if r.Backend != Ray {
		return
	}
	for _, g := range r.Groups {
		c := r.sources[g.Name]
		if g.Gang != "" {
			c.at("gang").fail("Ray cannot start several jobs together; use the backend slurm or local, or leave the key out")
		}
		if g.Container != nil && g.Container.Runtime == "pyxis" {
			c.at("container").at("runtime").fail("pyxis needs Slurm; on Ray use apptainer, or the cluster's own image and no container")
		}
		for _, name := range c.at("slurm").names() {
			if option := c.at("slurm").at(name); option.own() {
				option.fail("Ray takes no options for Slurm; leave the key out, or use the backend slurm")
			}
		}
	}
}
