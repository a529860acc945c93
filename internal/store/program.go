package store

// AnyArchitecture names a script beside a build's copies, which runs the one for the machine that it is on.
const AnyArchitecture = "any"

// Program is the path of a build's copy of fedsub for an architecture, or with "" of the build itself.
func (h *Home) Program(build, architecture string) string {
	if architecture == "" {
		return h.Path("bin", build, "fedsub")
	}
	return h.Path("bin", build, "fedsub-"+architecture)
}

// ProgramForNodes is what to run of a build on a cluster's node, which may be of any architecture.
func (h *Home) ProgramForNodes(build string) string {
	script := h.Program(build, AnyArchitecture)
	if _, err := h.FS.ReadFile(script); err != nil {
		return h.Program(build, "")
	}
	return script
}

// AgentForNodes is the program that a job on a cluster starts.
func (r *Run) AgentForNodes() string {
	if len(r.Config.Binaries) == 0 {
		return r.Home.Program(r.Build, "")
	}
	return r.Home.ProgramForNodes(r.Build)
}
