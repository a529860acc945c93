package record

// oversized is the key under which a group's FalseStarts count how often its jobs have been halved,
// because one proved too large for a limit of the site.
const oversized = "oversized"

// HadOversizedJob reports that one of a group's jobs in this life was too large for the site.
func (s *State) HadOversizedJob(group string) bool { return s.Groups[group].FalseStarts[oversized] > 0 }

// MostTasksInJob is the most tasks that a job of the group may have, by what its earlier jobs have shown.
func (r *Run) MostTasksInJob(s *State, group string) int {
	g := r.Spec.Group(group)
	tasks := (g.Count + g.Resources.Sharing() - 1) / g.Resources.Sharing()
	for range s.Groups[group].FalseStarts[oversized] {
		tasks = (tasks + 1) / 2
	}
	return tasks
}

// HalveJobs makes the group's next jobs smaller than one that was too large. It reports false if they cannot be.
func (r *Run) HalveJobs(s *State, job *Job) bool {
	g, tasks := r.Spec.Group(job.Group()), len(job.Parts[0].Tasks(&r.Spec))
	if g.Gang != "" || g.OwnsJob() || tasks == 1 {
		return false
	}
	for r.MostTasksInJob(s, g.Name) >= tasks {
		s.Groups[g.Name].AddFalseStart(oversized)
	}
	return true
}
