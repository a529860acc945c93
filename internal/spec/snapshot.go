package spec

import "strings"

// CodeSnapshot is the copy of the spec's folder that a run's commands use.
type CodeSnapshot struct {
	// Root is the code snapshot's own folder, and Dir is the copy in it. Both are empty until submit.
	Root string `json:"root"`
	Dir  string `json:"dir"`
	// OutputFolders are the outputs that were written with a final slash. Submit makes them, so
	// that the copy can link to them.
	OutputFolders []string `json:"output_folders,omitempty"`
}

// CodeDir is the folder that holds the run's code: the spec's own, or its copy.
func (s *Spec) CodeDir() string {
	if s.Snapshot == nil || s.Snapshot.Dir == "" {
		return s.Dir
	}
	return s.Snapshot.Dir
}

func (r *resolver) codeSnapshot() {
	var folders []string
	for _, g := range r.Groups {
		own := r.sources[g.Name]
		if _, inside := r.within(g.Workdir); !inside {
			own.at("workdir").fail(`%s is outside the spec's folder, which is all that snapshot copies; move the spec there, or write "snapshot: false"`, g.Workdir)
		}
		for _, output := range r.projectPaths(own.at("outputs")) {
			if strings.HasSuffix(output.item.text(), "/") {
				folders = append(folders, output.relative)
			}
		}
	}
	r.Snapshot = &CodeSnapshot{OutputFolders: distinct(folders)}
}
