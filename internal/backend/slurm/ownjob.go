package slurm

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/fedsub/fedsub/internal/backend"
	"github.com/fedsub/fedsub/internal/backend/array"
	"github.com/fedsub/fedsub/internal/record"
	"github.com/fedsub/fedsub/internal/spec"
	"github.com/fedsub/fedsub/internal/spec/batchscript"
	"github.com/fedsub/fedsub/internal/store"
	"github.com/fedsub/fedsub/slurm"
	"github.com/fedsub/fedsub/templates"
)

// ScriptCopy is the file, in the folder of its job's request, that a user's script is run from.
const ScriptCopy = "script"

// ownJob describes a job, or an array of jobs, that is not packed.
func ownJob(r *store.Run, job *record.Job) templates.OwnJob {
	g := r.Spec.Group(job.Group())
	own := templates.OwnJob{
		Name: r.Home.JobName(r.ID, job.N), Dir: r.JobPath(job.N), Log: r.JobLog(job.N), Agent: backend.AgentArgv(r, job),
		Time: g.Time.D(), Begin: beginOf(g, job), Deadline: g.Slurm.Deadline, After: slurm.JobID(job.AfterID),
		Part: partOf(r, job, job.Parts[0]), Nodes: g.Resources.Nodes, TasksPerNode: g.Resources.TasksPerNode,
	}
	if job.Array == 0 {
		return own
	}
	own.Array = array.Format(job.Elements())
	if g.Script != nil && len(job.Members) == g.Count {
		own.Array, _, _ = strings.Cut(g.Script.Array, "%") // as it was written, since Slurm tells the script its step
	}
	if g.MaxParallel > 0 {
		own.Array += fmt.Sprint("%", g.MaxParallel)
	}
	return own
}

func renderScript(r *store.Run, job *record.Job) (Request, error) {
	g := r.Spec.Group(job.Group())
	header := batchscript.Header(g.Script.Text)
	wrapper, options, err := templates.WrapScript(ownJob(r, job), filepath.Base(g.Script.Path), header)
	if g.Slurm.Nodelist != "" {
		options = append(options, "--nodelist="+g.Slurm.Nodelist)
	}
	if g.Slurm.Exclude != "" {
		options = append(options, "--exclude="+g.Slurm.Exclude)
	}
	return Request{Files: templates.Files{wrapper, {Name: ScriptCopy, Content: g.Script.Text}}, Options: options}, err
}

// staysOnHold reports a script that asks to be held until its user releases it.
func staysOnHold(g *spec.Group) bool {
	if g.Script == nil {
		return false
	}
	_, held := batchscript.Read(g.Script.Text).Find(batchscript.Hold)
	return held
}

// nameOf returns the name under which a job was requested. A script's job has its user's name, and
// fedsub's is that of the folder from which it was submitted.
func nameOf(home *store.Home, job slurm.Job) (name string, ours bool) {
	if _, _, ours := home.ParseJobName(job.Name); ours {
		return job.Name, true
	}
	for folder := range strings.SplitSeq(filepath.Dir(job.Command), "/") {
		if _, _, ours := home.ParseJobName(folder); ours {
			return folder, true
		}
	}
	return job.Name, false
}
